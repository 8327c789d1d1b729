"""es-train"""

import argparse
import textwrap
from typing import Any, NoReturn

from es_engine.cli.command import Parser, run_command
from es_engine.cluster import launcher_rank
from es_engine.quantities import assignment, count
from es_engine.search.stopping import RESUMABLE, StopRequests
from es_engine.training.presets import list_presets
from es_engine.training.train import execute

_ALGORITHMS = (
    "openai, ars, pgpe, snes, cma, sep-cma, ns-es, nsr-es, or module:Class; "
    "with TensorFlow, the gradient learners ppo, ddpg, td3, apex-ddpg and cem-rl"
)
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
        keywords = training_keywords(parser.parse())
        if keywords.pop("list_presets"):
            _print_presets()
            return 0
        run = execute(keywords.pop("target"), keywords, stop_requests)
        stop_requests.outlast()
    return 0 if run.finished else RESUMABLE


def training_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """The flags as `es.train` takes them."""
    keywords = vars(arguments)
    keywords["env_args"] = dict(assignment("--env-arg", text) for text in keywords.pop("env_arg"))
    keywords["set"] = dict(assignment("--set", text) for text in keywords["set"])
    return keywords


def add_training_flags(parser: Parser) -> Parser:
    parser.add_argument(
        "target", nargs="?", metavar="ENV", help="a Gymnasium id, module:factory, a TOML file or a run folder"
    )
    add = parser.add_argument_group("what to train").add_argument
    add("--algorithm", metavar="NAME", help=_ALGORITHMS)
    add("--policy", metavar="NAME", help="linear, mlp:64,64, gru:32, lstm:32, cnn, keras:FILE or keras:module:factory")
    add("--warm-start", metavar="RUN", help="begin from the policy saved in a run folder or file")
    add("--preset", metavar="NAME", help="a named set of settings")
    add("--env-arg", action="append", default=[], metavar="KEY=VALUE", help="an argument for the environment")
    add("--population", type=count, metavar="N", help="candidates a generation; a mirrored pair counts as two")
    add("--sigma", type=_number, metavar="X", help="the size of the perturbations")
    add("--learning-rate", type=_number, metavar="X", help="the size of the steps")
    add("--seed", metavar="N", help="default: 0")
    add("--no-compile", action="store_true", help="step Gymnasium's environment even where a compiled task exists")
    add("--physics", metavar="NAME", help="for MuJoCo tasks: simd, mujoco, or auto (default) for simd where it can")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="any setting of docs/configuration.md")
    add = parser.add_argument_group(
        "when to stop (the first one reached; any of these drops the preset's)"
    ).add_argument
    add("--generations", metavar="N", help="in the whole run")
    add("--timesteps", metavar="N", help="training steps in the whole run, such as 5e7")
    add("--target-return", metavar="X", help="the evaluation's mean return")
    add = parser.add_argument_group("how to run").add_argument
    add("--max-time", metavar="TIME", help="save and exit 75 after this long: 90, 45s, 3h50m, 03:50:00")
    add("--eval-every", metavar="N", help="in generations; 0 for never (default: within a tenth of the steps)")
    add("--eval-episodes", metavar="N", help="in each evaluation (default: 10)")
    add("--checkpoint-every", metavar="TIME", help="default: 60s; there is always one at the end")
    add("--tensorboard", action="store_true", default=None, help="also write the metrics for TensorBoard")
    add("--out", metavar="FOLDER", help="the run folder (default: under runs/, named from the settings)")
    add("--workers", type=count, metavar="N", help="ranks to start on this machine")
    add("--quiet", action="store_true", default=None, help="print only warnings and errors")
    return parser


def _number(text: str) -> Any:
    """Text that is no number is left for the check that can name the setting."""
    try:
        return float(text)
    except ValueError:
        return text


def _print_presets() -> None:
    for name, description, environments in list_presets() if not launcher_rank() else []:
        print(name)
        for text in (description, f"For {', '.join(environments)}."):
            print(textwrap.fill(text, 100, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False))
