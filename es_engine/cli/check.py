"""es-check"""

import contextlib
import itertools
from typing import NoReturn

from es_engine.cli.command import FAILED, Parser, run_command
from es_engine.cli.train import add_training_flags, training_keywords
from es_engine.cluster import current_launch, open_pool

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
    keywords = training_keywords(add_training_flags(Parser("es-check", _DESCRIPTION, _EXAMPLES)).parse())
    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(open_pool(keywords["workers"])) if current_launch() else None
        if pool and not pool.is_master:
            pool.serve()
            return 0
        from es_engine.experiments.check import check_machine, check_run
        from es_engine.training.config.parse import read_request

        request = read_request(keywords.pop("target"), keywords)
        pool = pool or stack.enter_context(open_pool(request.workers))
        failed = False
        for finding in itertools.chain(check_machine(pool), check_run(pool, request)):
            failed |= finding.status == "FAILED"
            if finding.status != "ok" or not request.quiet:
                print(finding, flush=True)
    return FAILED if failed else 0
