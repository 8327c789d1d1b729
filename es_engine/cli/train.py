"""es-train: train a policy, or resume a run."""

import textwrap
from typing import NoReturn

from es_engine.cli.command import Parser, is_first_rank, run_command
from es_engine.cli.flags import add_training_flags, start_logging, training_keywords
from es_engine.search.stopping import RESUMABLE, StopRequests
from es_engine.training.presets import list_presets
from es_engine.training.train import execute

_EXAMPLES = """\
examples:
  es-train                                      CartPole-v1, with its preset
  es-train Hopper-v5 --workers 8                on eight cores of this machine
  mpirun -n 64 es-train Humanoid-v5 --preset wide --out runs/h --max-time 3h50m
  es-train my_envs:make --policy gru:32         your own environment
  es-train experiment.toml --set optimizer.sigma=0.05

The same command again resumes the run. It imports any module of yours that the run's settings name.
Exit status: 0 finished, 75 stopped early and resumable, 2 bad usage or settings, 1 failed."""


def main() -> NoReturn:
    run_command(_train)


def _train() -> int:
    with StopRequests() as stop_requests:
        parser = add_training_flags(Parser("es-train", "Train a policy with evolution strategies.", _EXAMPLES))
        parser.add_argument("--list-presets", action="store_true", help="show the presets and exit")
        arguments = parser.parse()
        if arguments.list_presets:
            if is_first_rank():
                _print_presets()
            return 0
        start_logging(arguments)
        run = execute(arguments.target, training_keywords(arguments), stop_requests)
        stop_requests.keep_handlers()
    return 0 if run.finished else RESUMABLE


def _print_presets() -> None:
    wrapper = textwrap.TextWrapper(100, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False)
    for preset in list_presets():
        print(preset.name)
        print(wrapper.fill(preset.description))
        print(wrapper.fill(f"For {', '.join(preset.environments)}."))
