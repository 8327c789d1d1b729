"""Keeps every rank at a stage. No rank waits for another's trial, and the master trains between its turns."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Callable

from es_engine.cluster import Handle, Pool
from es_engine.experiments.tuning.config import StudyConfig
from es_engine.experiments.tuning.stages import Stage, StageResult, run_stage, work
from es_engine.experiments.tuning.trial_store import Trial, TrialStore
from es_engine.search.stopping import StopRequests

ERROR_FILE = "error.txt"
_TURN_SECONDS = 0.005
_RANKS_PER_SPARE = 4  # stages wait in the pool for a rank that comes free while the master is inside a generation


class Scheduler:
    def __init__(
        self,
        design: StudyConfig,
        store: TrialStore,
        pool: Pool,
        stop_requests: StopRequests,
        ended: Callable[[Trial], None],
    ) -> None:
        self._design, self._ledger, self._pool = design, store, pool
        self._interruption, self._ended = stop_requests, ended
        self._waiting: deque[Stage] = deque()
        self._away: list[tuple[Stage, Handle]] = []
        self._scores: dict[int, dict[int, float]] = {}  # by running trial, then by seed
        self._turned = self._busy_seconds = 0.0
        self._error: Exception | None = None

    def run(self) -> float:
        """Go on until the trials are done or a stop is asked for. Return the share of the ranks' time spent on runs."""
        began = time.monotonic()
        self._pool.install(work)
        for trial in self._ledger.running:
            self._queue(trial)
        while (self._ledger.running or self._ledger.has_more) and self._interruption.reason is None:
            stage = self._take()
            self._turn()
            if stage is None:
                time.sleep(_TURN_SECONDS)
            else:
                self._run_here(stage)
        return self._busy_seconds / (self._pool.size * (time.monotonic() - began))

    def _run_here(self, stage: Stage) -> None:
        def go_on() -> bool:
            try:
                if time.monotonic() - self._turned > _TURN_SECONDS:
                    self._turn()
            except Exception as error:  # it must not pass for a fault of this stage's trial
                self._error = error
            return self._error is None and stage.trial in self._scores

        result = run_stage(stage, self._interruption, go_on)
        if self._error is not None:
            raise self._error
        if self._interruption.reason is None:
            self._record(stage, result)

    def _turn(self) -> None:
        for entry in [entry for entry in self._away if entry[1].done()]:
            self._away.remove(entry)
            self._record(entry[0], entry[1].result()[0])
        others = self._pool.size - 1 - self._pool.usage().ranks_lost
        spares = math.ceil(others / _RANKS_PER_SPARE) * self._ledger.has_more
        while len(self._away) < others + spares and (stage := self._take()) is not None:
            # A kind of its own: one stage's time says nothing of the next's, which the pool would take for overdue.
            self._away.append((stage, self._pool.submit(stage, 1, lost=_lost, kind=object())))
        self._turned = time.monotonic()

    def _take(self) -> Stage | None:
        """Trials that have begun come first, so that the sampler learns from them before it is asked again."""
        if not self._waiting and self._ledger.has_more:
            self._queue(self._ledger.ask())
        return self._waiting.popleft() if self._waiting else None

    def _queue(self, trial: Trial) -> None:
        with contextlib.suppress(OSError):  # a refused run removes the folders that it made, and its seeds share this
            self._design.trial_folder(trial.number).mkdir(parents=True, exist_ok=True)
        self._scores[trial.number], share = {}, self._ledger.next_share(trial)
        runs = self._design.runs(trial.number, trial.changes, self._ledger.seeds(trial.number))
        self._waiting += [Stage(trial.number, run, share) for run in runs]

    def _record(self, stage: Stage, result: StageResult) -> None:
        self._busy_seconds += result.seconds
        if (scores := self._scores.get(stage.trial)) is None:  # another of its seeds has failed
            return
        scores[stage.request.flags["seed"]] = result.score
        if result.failure is not None:
            with contextlib.suppress(OSError):
                path = self._design.trial_folder(stage.trial) / ERROR_FILE
                path.write_text(f"{result.failure}\n", "utf-8", "replace")
            self._waiting = deque(each for each in self._waiting if each.trial != stage.trial)
            trial = self._ledger.fail(stage.trial, _gist(result.failure))
        elif len(scores) == len(self._ledger.seeds(stage.trial)):
            trial = self._ledger.report(stage.trial, [scores[seed] for seed in sorted(scores)])
        else:
            return
        if trial.state == "running":
            self._queue(trial)
        else:
            del self._scores[trial.number]
            self._ended(trial)


def _lost(_: int) -> StageResult:
    return StageResult(-math.inf, "it killed the processes that ran it")


def _gist(failure: str) -> str:
    """One line: of a traceback, the one after its last frame."""
    lines = failure.strip().splitlines() or [""]
    frames = [index for index, line in enumerate(lines[:-1]) if line.startswith("  ")]
    return lines[frames[-1] + 1 if frames else 0][:200]
