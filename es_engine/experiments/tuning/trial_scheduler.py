"""Keeping every rank busy with the stages of a study's trials.

No rank waits for the trial of another. The master trains too, and serves the workers between its own generations.
"""

import concurrent.futures
import contextlib
import itertools
import math
import time
from collections import deque
from collections.abc import Callable

from es_engine.cluster import Isolation, Pool
from es_engine.experiments.tuning.config import StudyConfig
from es_engine.experiments.tuning.run_copies import adopt_copy
from es_engine.experiments.tuning.stages import Stage, StageResult, run_stage, work
from es_engine.experiments.tuning.trial_store import TrialStore
from es_engine.experiments.tuning.trials import Trial
from es_engine.search.stopping import StopRequests

ERROR_FILE = "error.txt"  # in the folder of a trial that failed
_STOP_CHECK_SECONDS = 0.05  # while the master waits, it looks for a stop request this often
_SERVE_SECONDS = 0.005  # while the master trains, it serves the workers at most this often
# A worker may come free while the master is inside a generation. Spare stages wait in the pool for that case.
_WORKERS_PER_SPARE_STAGE = 4
_LONGEST_SUMMARY = 200  # characters


class TrialScheduler:
    """Splits the store's trials into stages, runs those on the pool, and reports their scores to the store."""

    def __init__(
        self,
        config: StudyConfig,
        store: TrialStore,
        pool: Pool,
        stop_requests: StopRequests,
        on_trial_end: Callable[[Trial], None],
    ) -> None:
        self._config = config
        self._store = store
        self._pool = pool
        self._stop_requests = stop_requests
        self._on_trial_end = on_trial_end
        self._queue: deque[Stage] = deque()  # the stages that no rank has yet
        self._submitted: dict[concurrent.futures.Future[list[StageResult]], Stage] = {}  # those that the pool has
        self._scores: dict[int, dict[int, float]] = {}  # of each running trial's current stages, by seed
        self._last_served = 0.0
        self._busy_seconds = 0.0

    def run(self) -> float:
        """Go on until the study is finished or must stop. Return the fraction of the ranks' time spent on runs."""
        began = time.monotonic()
        self._pool.install(work)
        for trial in self._store.running:
            self._queue_stages(trial)
        while not self._store.finished and self._stop_requests.reason is None:
            self._collect_results()
            own_stage = self._next_stage()
            self._submit_stages()
            if own_stage is None:
                self._wait_for_any_result()
            else:
                self._run_on_master(own_stage)
        available_seconds = self._pool.size * (time.monotonic() - began)
        return self._busy_seconds / available_seconds

    def _run_on_master(self, stage: Stage) -> None:
        errors: list[Exception] = []

        def after_generation() -> bool:
            """Serve the workers, and say whether the master's own stage should go on."""
            try:
                self._serve_workers()
            except Exception as error:
                errors.append(error)  # raised inside the run, it would count as a failure of this stage's trial
            return not errors and self._is_running(stage.trial)

        result = run_stage(stage, self._stop_requests, after_generation)
        if errors:
            raise errors[0]
        if self._stop_requests.reason is None:  # a stage that a stop cut short has no valid score
            self._record(stage, result)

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
        """Give the pool a stage for each live worker, and some spare ones until the trials run out."""
        workers = self._pool.size - 1 - self._pool.usage().ranks_lost
        wanted = workers
        if self._store.can_ask:
            wanted += math.ceil(workers / _WORKERS_PER_SPARE_STAGE)
        while len(self._submitted) < wanted:
            stage = self._next_stage()
            if stage is None:
                return
            # The pool expects items of one kind to take equally long, and repeats those that seem late.
            # Stages differ widely, so each is a kind of its own.
            future = self._pool.submit(stage, 1, kind=object(), isolation=Isolation(on_lost=_result_of_lost_stage))
            self._submitted[future] = stage

    def _next_stage(self) -> Stage | None:
        """Trials that have begun come first, so that the sampler learns from them before it is asked again."""
        if not self._queue and self._store.can_ask:
            self._queue_stages(self._store.ask())
        return self._queue.popleft() if self._queue else None

    def _queue_stages(self, trial: Trial) -> None:
        """Queue a stage for each of the trial's seeds, up to its next budget fraction."""
        # A run whose settings are refused removes the folders that it made. It must not own the one of all the seeds.
        with contextlib.suppress(OSError):
            self._config.trial_folder(trial.number).mkdir(parents=True, exist_ok=True)
        self._scores[trial.number] = {}
        budget_fraction = self._store.next_budget_fraction(trial)
        for request in self._config.runs(trial.number, trial.changes, self._store.seeds(trial.number)):
            self._queue.append(Stage(trial.number, request, budget_fraction))

    def _is_running(self, number: int) -> bool:
        return number in self._scores

    def _record(self, stage: Stage, result: StageResult) -> None:
        self._busy_seconds += result.seconds
        if result.copy is not None and stage.request.out is not None:
            adopt_copy(result.copy, stage.request.out)
        if not self._is_running(stage.trial):  # another of its seeds has failed
            return
        if result.failure is not None:
            self._fail(stage.trial, result.failure)
            return
        scores = self._scores[stage.trial]
        scores[stage.request.flags["seed"]] = result.score
        seeds = self._store.seeds(stage.trial)
        if len(scores) == len(seeds):
            self._report(stage.trial, [scores[seed] for seed in seeds])

    def _report(self, number: int, seed_scores: list[float]) -> None:
        trial = self._store.report(number, seed_scores)
        if trial.state == "running":
            self._queue_stages(trial)
        else:
            self._end(trial)

    def _fail(self, number: int, failure: str) -> None:
        error_file = self._config.trial_folder(number) / ERROR_FILE
        with contextlib.suppress(OSError):
            error_file.write_text(f"{failure}\n", encoding="utf-8", errors="replace")
        self._queue = deque(stage for stage in self._queue if stage.trial != number)
        self._end(self._store.fail(number, _summary(failure)))

    def _end(self, trial: Trial) -> None:
        del self._scores[trial.number]
        self._on_trial_end(trial)


def _result_of_lost_stage(_index: int) -> StageResult:
    return StageResult(-math.inf, "it killed the processes that ran it")


def _summary(failure: str) -> str:
    """One line of a failure's text. In a traceback it is the line after the last frame, which names the exception."""
    lines = failure.strip().splitlines() or [""]
    summary = lines[0]
    for line, next_line in itertools.pairwise(lines):
        if line.startswith("  "):  # the frames of a traceback are indented
            summary = next_line
    return summary[:_LONGEST_SUMMARY]
