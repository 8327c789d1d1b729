"""es-tune: search for better settings."""

from typing import NoReturn

from es_engine.cli.command import Parser, run_command
from es_engine.cli.flags import add_training_flags, start_logging, training_keywords
from es_engine.experiments.tuning.tune import execute
from es_engine.search.stopping import RESUMABLE, StopRequests

_DESCRIPTION = """\
Search for better settings. Those that you give are the first trial, and the start of every other.
--timesteps or --generations is the budget of each run. --out (default: under studies/), --max-time and --workers
belong to the whole study."""
_EXAMPLES = """\
examples:
  es-tune Pendulum-v1 --trials 30 --timesteps 5e6 --workers 4
  mpirun -n 64 es-tune Hopper-v5 --trials 200 --space space.toml --out studies/h

a search space:
  sigma = {low = 0.01, high = 1.0, log = true}
  policy = ["linear", "mlp:32"]

The same command again resumes the study. It imports any module of yours that the settings name.
Exit status: 0 finished, 75 stopped early and resumable, 2 bad usage or settings, 1 failed."""


def main() -> NoReturn:
    run_command(_tune)


def _tune() -> int:
    with StopRequests() as stop_requests:
        arguments = _parser().parse()
        start_logging(arguments)
        study = execute(arguments.target, training_keywords(arguments), stop_requests)
        stop_requests.keep_handlers()
    return 0 if study.finished else RESUMABLE


def _parser() -> Parser:
    parser = Parser("es-tune", _DESCRIPTION, _EXAMPLES)
    add = parser.add_argument_group("what to search").add_argument
    add("--space", metavar="FILE", help="ranges and choices in TOML (default: the algorithm's own)")
    add("--trials", metavar="N", help="in the whole study (default: 30)")
    add("--seeds", metavar="N", help="runs in each trial (default: 3)")
    add("--finalists", metavar="N", help="best trials to run again on new seeds (default: a fifth of them, up to 4)")
    add("--no-prune", dest="prune", action="store_false", default=None, help="train poor trials to the end too")
    return add_training_flags(parser)
