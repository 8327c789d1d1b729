"""es-check: try a run's settings and this machine, without training."""

import itertools
from typing import TYPE_CHECKING, Any, NoReturn

from es_engine.cli.command import FAILED, Parser, run_command
from es_engine.cli.flags import add_training_flags, start_logging, training_keywords
from es_engine.cluster import Pool, current_launch, open_pool

if TYPE_CHECKING:
    from es_engine.training.config.parse import Request

_DESCRIPTION = """\
Try what es-train would do with the same arguments, in a few seconds and without writing a run.
This imports any module of yours that the settings name."""
_EXAMPLES = """\
examples:
  es-check                              this machine, and CartPole-v1
  es-check my_envs:make --policy gru:32
  mpirun -n 4 es-check experiment.toml  also the launcher, and the environment on other ranks

Exit status: 0 no check failed, 1 one did, 2 bad usage or settings."""


def main() -> NoReturn:
    run_command(_check)


def _check() -> int:
    arguments = add_training_flags(Parser("es-check", _DESCRIPTION, _EXAMPLES)).parse()
    start_logging(arguments)
    keywords = training_keywords(arguments)
    # Under a launcher the pool opens first, so that only the master reads the settings and reports a mistake.
    # Otherwise the settings come first, because a file may give the number of workers.
    request = None if current_launch() else _read_request(arguments.target, keywords)
    workers = arguments.workers if request is None else request.workers
    with open_pool(workers, isolate=True) as pool:
        if not pool.is_master:
            pool.serve()
            return 0
        if request is None:
            request = _read_request(arguments.target, keywords)
        return _print_findings(pool, request)


def _read_request(target: str | None, keywords: dict[str, Any]) -> "Request":
    from es_engine.training.config.parse import read_request  # It is slow to import, and only the master needs it.

    return read_request(target, keywords)


def _print_findings(pool: Pool, request: "Request") -> int:
    """Print each finding as soon as it is made, and return the exit status."""
    from es_engine.experiments.check import check_machine, check_run

    status = 0
    for finding in itertools.chain(check_machine(pool), check_run(pool, request)):
        if finding.status == "FAILED":
            status = FAILED
        if finding.status != "ok" or not request.quiet:
            print(finding, flush=True)
    return status
