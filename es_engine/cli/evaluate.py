"""es-eval"""

import json
from typing import NoReturn

from es_engine.cli.command import FAILED, Parser, run_command
from es_engine.cluster import open_pool
from es_engine.training.quantities import assignment, count

_DESCRIPTION = """\
Measure a saved policy in Gymnasium's own environment.
This imports any module of yours that the run's settings name."""


def main() -> NoReturn:
    run_command(_evaluate)


def _evaluate() -> int:
    parser = Parser("es-eval", _DESCRIPTION)
    add = parser.add_argument
    add("run", metavar="RUN", help="a run folder, its policy.h5, or its checkpoint.h5 for the latest centre")
    add("--episodes", type=count, default=100, metavar="N", help="default: 100")
    add("--seed", type=count, default=0, metavar="N", help="the episodes have seeds N, N + 1 and so on (default: 0)")
    add("--env", metavar="ENV", help="another environment with the same spaces")
    add("--env-arg", action="append", default=[], metavar="KEY=VALUE", help="an argument for the environment")
    add("--workers", type=count, metavar="N", help="ranks to start on this machine")
    add("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse()
    with open_pool(arguments.workers) as pool:
        if not pool.is_master:
            pool.serve()
            return 0
        from es_engine.experiments.saved import evaluate_saved, load_problem

        changes = dict(assignment("--env-arg", text) for text in arguments.env_arg)
        problem = load_problem(arguments.run, arguments.env, changes)
        report = evaluate_saved(pool, problem, arguments.episodes, arguments.seed)
    print(json.dumps(report.tree(), allow_nan=False) if arguments.json else report)
    return 0 if report.evaluation.returns else FAILED
