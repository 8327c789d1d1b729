"""es-eval: measure a saved policy."""

import contextlib
import json
import os
import sys
from typing import NoReturn, TextIO

from es_engine.cli.command import FAILED, Parser, is_first_rank, run_command
from es_engine.cli.flags import add_rank_flags, assignments, start_logging
from es_engine.errors import UsageError
from es_engine.experiments.evaluate import EvaluationRequest, execute
from es_engine.quantities import count

_DESCRIPTION = """\
Measure a saved policy in Gymnasium's own environment.
This imports any module of yours that the run's settings name."""


def main() -> NoReturn:
    run_command(_evaluate)


def _evaluate() -> int:
    arguments = _parser().parse()
    start_logging(arguments)
    if len(arguments.sweep) > 1:
        raise UsageError("--sweep takes one argument of the environment at a time; fix the others with --env-arg")
    request = EvaluationRequest(
        run=arguments.run,
        episodes=arguments.episodes,
        seed=arguments.seed,
        env=arguments.env,
        env_args=assignments("--env-arg", arguments.env_arg),
        info=arguments.info,
        sweep=arguments.sweep[0] if arguments.sweep else None,
        plot=arguments.plot,
        video=arguments.video,
        shows_progress=True,
    )
    json_output = _take_stdout() if arguments.json else None
    report = execute(request, arguments.workers)
    if is_first_rank():
        if json_output is not None:
            with contextlib.suppress(BrokenPipeError), json_output:
                print(json.dumps(report.tree(), allow_nan=False), file=json_output)
        else:
            print(report)
            if arguments.video is not None:
                print(f"Wrote {arguments.video}: the episode with seed {arguments.seed}")
            if arguments.plot is not None:
                print(f"Wrote {arguments.plot}")
    return 0 if report.has_returns else FAILED


def _take_stdout() -> TextIO:
    """Return standard output, and send all else that is printed to standard error: by Python, C code or a child.

    This lasts until the process ends, because C may write out its buffer only then.
    """
    taken = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return taken


def _parser() -> Parser:
    parser = Parser("es-eval", _DESCRIPTION)
    add = parser.add_argument
    add("run", metavar="RUN", help="a run folder, its policy.h5, or its checkpoint.h5 for the latest centre")
    add("--episodes", type=count, default=100, metavar="N", help="default: 100")
    add("--seed", type=count, default=0, metavar="N", help="the episodes have seeds N, N + 1 and so on (default: 0)")
    add("--video", metavar="FILE", help="an .mp4 or .gif of the first episode; needs no display")
    add("--env", metavar="ENV", help="another environment with the same spaces")
    add("--env-arg", action="append", default=[], metavar="KEY=VALUE", help="an argument for the environment")
    add("--info", action="append", metavar="NAME", help="a number in each step's info to report (default: the run's)")
    sweep_help = "measure at several values of an argument of the environment: KEY=1,2,3 or KEY=LOW:HIGH:COUNT"
    add("--sweep", action="append", default=[], metavar="KEY=VALUES", help=sweep_help)
    add("--plot", metavar="FILE", help="draw the sweep into a .png, .pdf, .svg or .jpg")
    add_rank_flags(add)
    add("--json", action="store_true", help="print one JSON object")
    return parser
