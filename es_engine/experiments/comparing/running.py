"""Running a comparison on the master, from its config to its files."""

import time
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from es_engine.cluster import Pool
from es_engine.errors import EngineError
from es_engine.experiments.comparing import report
from es_engine.experiments.comparing.config import (
    CURVES_FILE,
    OWN_FILES,
    RESULTS_FILE,
    RUNS_FOLDER,
    TABLE_FILE,
    ComparisonConfig,
    GridRun,
)
from es_engine.experiments.comparing.curves import save_curves
from es_engine.experiments.comparing.results import RunResult, by_kind, read_result, results_csv
from es_engine.experiments.comparing.run_scheduler import RunScheduler
from es_engine.experiments.scheduling.folders import create_folder, move_aside
from es_engine.experiments.scheduling.run_copies import remove_copies_and_locks
from es_engine.experiments.scheduling.scheduler import ERROR_FILE
from es_engine.quantities import counted
from es_engine.search.folder import STOP_FILE
from es_engine.search.lock import RunLock
from es_engine.search.stopping import StopRequests
from es_engine.storage import atomic_write
from es_engine.training.display import say

_SAVE_SECONDS = 10.0  # between two writes of results.csv, while runs end


@dataclass(frozen=True)
class Comparison:
    """The result of `es.compare`."""

    folder: Path
    finished: bool  # false if it was stopped early, and can resume
    results: list[dict[str, Any]] = field(repr=False)  # the rows of results.csv


def run_comparison(config: ComparisonConfig, pool: Pool, stop_requests: StopRequests) -> Comparison:
    """Run or resume the comparison in `config.folder`, until each run has ended or it is asked to stop."""
    create_folder(config.folder)
    with RunLock(config.path):
        if config.overwrite:
            move_aside(config.folder, OWN_FILES)
        config.save()
        stop_requests.watch_stop_file(config.path / STOP_FILE)
        remove_copies_and_locks(config.path / RUNS_FOLDER)  # those of a job that was killed
        board = _ResultBoard(config)
        _show(config, report.header(config, board.results, pool.size))
        runs = board.runs_to_do()
        _warn_of_idle_ranks(len(runs), pool)
        try:
            RunScheduler(runs, config.episodes, pool, stop_requests, board.on_run_end).run()
        finally:
            board.read_again(runs)
            board.save()
        has_curves = save_curves(config.path, board.results)
        stop_requests.remove_stop_file()

    results = board.results
    _show(config, f"\n{report.table(results)}\n")
    curves = f", and the curves in {config.folder / CURVES_FILE}" if has_curves else ""
    _show(config, f"The results are in {config.folder / RESULTS_FILE}{curves}")
    finished = all(result.status != "unfinished" for result in results)
    if not finished:
        _show(config, f"Saved the comparison: stopped by {stop_requests.reason}. The same command resumes it.")
    elif all(result.status == "failed" for result in results):
        raise EngineError(f"every run failed. {_failure_text(config, results[0])}")
    else:
        _warn_of_failures(config, results)
    return Comparison(config.folder, finished, [dict(vars(result)) for result in results])


class _ResultBoard:
    """The result of every run so far. It keeps results.csv and the table current, in case the job is killed."""

    def __init__(self, config: ComparisonConfig) -> None:
        self._config = config
        self._runs = config.runs()
        self._by_folder: dict[Path, RunResult] = {}
        self._saved_at = 0.0
        self.read_again(self._runs)
        self.save()

    @property
    def results(self) -> list[RunResult]:
        """With the seeds of each kind together."""
        return [result for seeds in by_kind(self._by_folder.values()).values() for result in seeds]

    def runs_to_do(self) -> list[GridRun]:
        """A run that has failed is tried again, because the cause may have been put right."""
        return [run for run in self._runs if self._by_folder[run.folder].status != "finished"]

    def read_again(self, runs: list[GridRun]) -> None:
        for run in runs:
            self._by_folder[run.folder] = read_result(run, self._config.episodes)

    def on_run_end(self, run: GridRun) -> None:
        self.read_again([run])
        _show(self._config, report.run_line(self._by_folder[run.folder]))
        if time.monotonic() - self._saved_at >= _SAVE_SECONDS:
            self.save()

    def save(self) -> None:
        results = self.results
        atomic_write(self._config.path / RESULTS_FILE, results_csv(results).encode(errors="replace"))
        atomic_write(self._config.path / TABLE_FILE, f"{report.table(results)}\n".encode(errors="replace"))
        self._saved_at = time.monotonic()


def _warn_of_idle_ranks(runs: int, pool: Pool) -> None:
    if 0 < runs < pool.size:
        message = f"there are {pool.size} ranks but only {counted(runs, 'run')} to do, so some will idle"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _warn_of_failures(config: ComparisonConfig, results: list[RunResult]) -> None:
    failed = [result for result in results if result.status == "failed"]
    if failed:
        message = f"{counted(len(failed), 'run')} of {len(results):,} failed. {_failure_text(config, failed[0])}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _failure_text(config: ComparisonConfig, result: RunResult) -> str:
    return f"{report.run_line(result)} (see {config.folder / result.folder / ERROR_FILE})"


def _show(config: ComparisonConfig, text: str) -> None:
    if not config.arguments.common.quiet:
        say(text)
