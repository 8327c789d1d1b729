"""es-compare: train a grid of tasks, algorithms, policies and seeds."""

from typing import NoReturn

from es_engine.cli.command import FAILED, Parser, run_command
from es_engine.cli.flags import POLICY_HELP, add_setting_flags, algorithm_help, start_logging, training_keywords
from es_engine.experiments.comparing.compare import execute
from es_engine.search.stopping import RESUMABLE, StopRequests

_DESCRIPTION = """\
Train each algorithm with each policy on each task, for several seeds, and compare the results.
A task's runs share every setting but the algorithm's own options. --seed is the first seed.
--out (default: under comparisons/), --max-time and --workers belong to the whole comparison."""
_EXAMPLES = """\
examples:
  es-compare Hopper-v5 Walker2d-v5 --algorithm ars,snes --timesteps 5e6 --workers 4
  mpirun -n 64 es-compare Ant-v5 --policy linear --policy mlp:64,64 --seeds 32 --out grid

The same command again resumes the comparison. It imports any module of yours that the settings name.
Exit status: 0 finished, 75 stopped early and resumable, 2 bad usage or settings, 1 a run failed."""


def main() -> NoReturn:
    run_command(_compare)


def _compare() -> int:
    with StopRequests() as stop_requests:
        arguments = _parser().parse()
        start_logging(arguments)
        comparison = execute(arguments.target, training_keywords(arguments), stop_requests)
        stop_requests.keep_handlers()
    if not comparison.finished:
        return RESUMABLE
    return FAILED if any(result["status"] == "failed" for result in comparison.results) else 0


def _parser() -> Parser:
    parser = Parser("es-compare", _DESCRIPTION, _EXAMPLES)
    parser.add_argument(
        "target", nargs="*", metavar="ENV", help="Gymnasium ids, module:factory or TOML files; or a comparison's folder"
    )
    add = parser.add_argument_group("what to compare (repeat a flag, or put commas between its names)").add_argument
    algorithm = add("--algorithm", action="append", metavar="NAME")
    parser.help_on_demand(algorithm, algorithm_help)
    add("--policy", action="append", metavar="NAME", help=POLICY_HELP)
    add("--seeds", metavar="N", help="runs of each kind (default: 5)")
    add("--episodes", metavar="N", help="measure each saved policy as es-eval does (default: the final evaluation)")
    return add_setting_flags(parser, parser.add_argument_group("what all runs share").add_argument)
