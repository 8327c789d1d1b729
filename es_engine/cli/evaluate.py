"""es-eval"""

import contextlib
import json
import sys
from typing import NoReturn

from es_engine.cli.command import FAILED, Parser, run_command
from es_engine.cluster import launcher_rank
from es_engine.experiments.evaluate import execute
from es_engine.quantities import assignment, count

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
    add("--video", metavar="FILE", help="an .mp4 or .gif of the first episode; needs no display")
    add("--env", metavar="ENV", help="another environment with the same spaces")
    add("--env-arg", action="append", default=[], metavar="KEY=VALUE", help="an argument for the environment")
    add("--workers", type=count, metavar="N", help="ranks to start on this machine")
    add("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse()
    changes = dict(assignment("--env-arg", text) for text in arguments.env_arg)
    with contextlib.redirect_stdout(sys.stderr if arguments.json else sys.stdout):  # an environment may print
        report = execute(
            arguments.run,
            arguments.episodes,
            arguments.seed,
            arguments.video,
            arguments.env,
            changes,
            arguments.workers,
        )
    if not launcher_rank():
        filmed = f"\nWrote {arguments.video}: the episode with seed {report.seed}" * (arguments.video is not None)
        print(json.dumps(report.tree(), allow_nan=False) if arguments.json else f"{report}{filmed}")
    return 0 if report.evaluation.returns else FAILED
