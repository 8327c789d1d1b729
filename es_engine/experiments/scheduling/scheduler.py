"""Keeping every rank busy with stages. The master trains too, and serves the workers between its own generations."""

import concurrent.futures
import contextlib
import math
import time
from abc import ABC, abstractmethod
from pathlib import Path

from es_engine.cluster import Isolation, Pool
from es_engine.experiments.scheduling.run_copies import adopt_copy
from es_engine.experiments.scheduling.stages import Stage, StageResult, run_stage, work
from es_engine.search.folder import CHECKPOINT_FILE
from es_engine.search.job_report import report_progress
from es_engine.search.stopping import StopRequests

ERROR_FILE = "error.txt"  # in the folder of a trial or run that failed
_STOP_CHECK_SECONDS = 0.05  # while the master waits, it looks for a stop request this often
_SERVE_SECONDS = 0.005  # while the master trains, it serves the workers at most this often
# A worker may come free while the master is inside a generation. Spare stages wait in the pool for that case.
_WORKERS_PER_SPARE_STAGE = 4


class StageScheduler(ABC):
    """Runs stages on a pool. A subclass says which stages there are, and takes their results."""

    def __init__(self, pool: Pool, stop_requests: StopRequests) -> None:
        self._pool = pool
        self._stop_requests = stop_requests
        self._submitted: dict[concurrent.futures.Future[list[StageResult]], Stage] = {}  # those that the pool has
        self._checkpoint_times: dict[Path, int | None] = {}  # of the workers' runs, before their first stage
        self._last_served = 0.0
        self._busy_seconds = 0.0

    @property
    @abstractmethod
    def _is_finished(self) -> bool: ...

    @property
    @abstractmethod
    def _has_plenty(self) -> bool:
        """Whether so many stages are still to come that the master will not miss the spare ones in the pool."""

    @abstractmethod
    def _next_stage(self) -> Stage | None:
        """None if no stage can begin now."""

    @abstractmethod
    def _on_result(self, stage: Stage, result: StageResult) -> None: ...

    def _is_wanted(self, stage: Stage) -> bool:
        """Whether the result of a stage that has begun is still of use."""
        return True

    def run(self) -> float:
        """Go on until all is finished or must stop. Return the fraction of the ranks' time spent on runs."""
        began = time.monotonic()
        self._pool.install(work)
        while not self._is_finished and self._stop_requests.reason is None:
            self._collect_results()
            own_stage = self._next_stage()
            self._submit_stages()
            if own_stage is None:
                self._wait_for_any_result()
            else:
                self._run_on_master(own_stage)
        self._report_workers_progress()
        available_seconds = self._pool.size * (time.monotonic() - began)
        return self._busy_seconds / available_seconds

    def _run_on_master(self, stage: Stage) -> None:
        errors: list[Exception] = []

        def after_generation() -> bool:
            """Serve the workers, and say whether the master's own stage should go on."""
            try:
                self._serve_workers()
            except Exception as error:
                errors.append(error)  # raised inside the run, it would count as a failure of this stage
            return not errors and self._is_wanted(stage)

        result = run_stage(stage, self._stop_requests, after_generation)
        if errors:
            raise errors[0]
        if self._stop_requests.reason is None:  # a stage that a stop cut short has no valid score
            self._record(stage, result)

    def _report_workers_progress(self) -> None:
        """Only the master can report to a batch script, and it may have had no generation to run itself."""
        if any(_checkpoint_time(run) != before for run, before in self._checkpoint_times.items()):
            report_progress()

    def _wait_for_any_result(self) -> None:
        concurrent.futures.wait(self._submitted, _STOP_CHECK_SECONDS, return_when=concurrent.futures.FIRST_COMPLETED)

    def _serve_workers(self) -> None:
        if time.monotonic() - self._last_served > _SERVE_SECONDS:
            self._collect_results()
            self._submit_stages()
            self._last_served = time.monotonic()

    def _collect_results(self) -> None:
        done = [future for future in self._submitted if future.done()]
        for future in done:
            stage = self._submitted.pop(future)
            (result,) = future.result()
            self._record(stage, result)

    def _submit_stages(self) -> None:
        """Give the pool a stage for each live worker, and some spare ones while there are plenty."""
        workers = self._pool.size - 1 - self._pool.usage().ranks_lost
        wanted = workers
        if self._has_plenty:
            wanted += math.ceil(workers / _WORKERS_PER_SPARE_STAGE)
        while len(self._submitted) < wanted:
            stage = self._next_stage()
            if stage is None:
                return
            run = stage.request.out
            assert run is not None
            self._checkpoint_times.setdefault(run, _checkpoint_time(run))
            # The pool expects items of one kind to take equally long, and repeats those that seem late.
            # Stages differ widely, so each is a kind of its own.
            future = self._pool.submit(stage, 1, kind=object(), isolation=Isolation(on_lost=_result_of_lost_stage))
            self._submitted[future] = stage

    def _record(self, stage: Stage, result: StageResult) -> None:
        self._busy_seconds += result.seconds
        if result.copy is not None and stage.request.out is not None:
            adopt_copy(result.copy, stage.request.out)
        if self._is_wanted(stage):
            self._on_result(stage, result)


def save_failure(folder: Path, failure: str) -> None:
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ERROR_FILE).write_text(f"{failure}\n", encoding="utf-8", errors="replace")


def _checkpoint_time(run: Path) -> int | None:
    try:
        return (run / CHECKPOINT_FILE).stat().st_mtime_ns
    except OSError:
        return None


def _result_of_lost_stage(_index: int) -> StageResult:
    return StageResult(-math.inf, "it killed the processes that ran it")
