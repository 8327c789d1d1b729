"""es-check: try a run's settings and this machine, without training."""

import itertools
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from es_engine.cli.command import FAILED, Parser, is_first_rank, run_command
from es_engine.cli.flags import add_training_flags, start_logging, training_keywords
from es_engine.cluster import Pool, current_launch, open_pool
from es_engine.errors import UsageError, require
from es_engine.experiments.findings import Finding

if TYPE_CHECKING:
    from es_engine.training.config.parse import Request

_DESCRIPTION = """\
Try what es-train would do with the same arguments, in a few seconds and without writing a run.
This imports any module of yours that the settings name.
Given a MuJoCo model file, say whether the SIMD simulator can run it, and if not, why."""
_EXAMPLES = """\
examples:
  es-check                              this machine, and CartPole-v1
  es-check my_envs:make --policy gru:32
  es-check robot.xml                    only the model
  mpirun -n 4 es-check experiment.toml  also the launcher, and the environment on other ranks

Exit status: 0 no check failed, 1 one did, 2 bad usage or settings."""
_MODEL_SUFFIXES = (".xml", ".mjcf", ".urdf")


def main() -> NoReturn:
    run_command(_check)


def _check() -> int:
    arguments = add_training_flags(Parser("es-check", _DESCRIPTION, _EXAMPLES)).parse()
    start_logging(arguments)
    keywords = training_keywords(arguments)
    if _is_model_file(arguments.target):
        return _check_model_file(arguments.target, keywords)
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
        return _check_run(pool, request)


def _is_model_file(target: str | None) -> bool:
    """A run folder may have any name."""
    return target is not None and target.lower().endswith(_MODEL_SUFFIXES) and not Path(target).is_dir()


def _read_request(target: str | None, keywords: dict[str, Any]) -> "Request":
    from es_engine.training.config.parse import read_request  # It is slow to import, and only the master needs it.

    return read_request(target, keywords)


def _check_run(pool: Pool, request: "Request") -> int:
    from es_engine.experiments.check import check_machine, check_run

    warnings.filterwarnings("ignore", "the model caps MuJoCo's solver")  # It has a line in the report.
    return _print_findings(itertools.chain(check_machine(pool), check_run(pool, request)), request.quiet)


def _check_model_file(path: str, keywords: dict[str, Any]) -> int:
    if any(value for name, value in keywords.items() if name != "quiet"):
        raise UsageError(f"{path} is a model and not an environment, so it takes no flags of es-train but --quiet")
    if not is_first_rank():
        return 0
    require("mujoco", "mujoco")
    from es_engine.experiments.check_model import check_model_file

    return _print_findings(check_model_file(path), bool(keywords["quiet"]))


def _print_findings(findings: Iterable[Finding], quiet: bool) -> int:
    """Print each finding as soon as it is made, and return the exit status."""
    status = 0
    for finding in findings:
        if finding.status == "FAILED":
            status = FAILED
        if finding.status != "ok" or not quiet:
            print(finding, flush=True)
    return status
