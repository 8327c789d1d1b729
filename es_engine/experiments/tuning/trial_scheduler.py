"""The stages of a study's trials. No rank waits for the trial of another."""

import contextlib
from collections import deque
from collections.abc import Callable

from es_engine.cluster import Pool
from es_engine.experiments.scheduling.scheduler import StageScheduler, save_failure
from es_engine.experiments.scheduling.stages import Stage, StageResult, failure_summary
from es_engine.experiments.tuning.config import StudyConfig
from es_engine.experiments.tuning.trial_score import trial_score
from es_engine.experiments.tuning.trial_store import TrialStore
from es_engine.experiments.tuning.trials import Trial
from es_engine.search.stopping import StopRequests


class TrialScheduler(StageScheduler):
    """Splits the store's trials into stages, runs those on the pool, and reports their scores to the store."""

    def __init__(
        self,
        config: StudyConfig,
        store: TrialStore,
        pool: Pool,
        stop_requests: StopRequests,
        on_trial_end: Callable[[Trial], None],
    ) -> None:
        super().__init__(pool, stop_requests)
        self._config = config
        self._store = store
        self._on_trial_end = on_trial_end
        self._queue: deque[Stage] = deque()  # the stages that no rank has yet
        self._scores: dict[int, dict[int, float]] = {}  # of each running trial's current stages, by seed
        for trial in store.running:
            self._queue_stages(trial)

    @property
    def _is_finished(self) -> bool:
        return self._store.finished

    @property
    def _has_plenty(self) -> bool:
        return self._store.can_ask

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
            self._queue.append(Stage(trial.number, request, trial_score, budget_fraction))

    def _is_wanted(self, stage: Stage) -> bool:
        """It is not, once another seed of its trial has failed."""
        return stage.group in self._scores

    def _on_result(self, stage: Stage, result: StageResult) -> None:
        if result.failure is not None:
            self._fail(stage.group, result.failure)
            return
        scores = self._scores[stage.group]
        scores[stage.request.flags["seed"]] = result.score
        seeds = self._store.seeds(stage.group)
        if len(scores) == len(seeds):
            self._report(stage.group, [scores[seed] for seed in seeds])

    def _report(self, number: int, seed_scores: list[float]) -> None:
        trial = self._store.report(number, seed_scores)
        if trial.state == "running":
            self._queue_stages(trial)
        else:
            self._end(trial)

    def _fail(self, number: int, failure: str) -> None:
        save_failure(self._config.trial_folder(number), failure)
        self._queue = deque(stage for stage in self._queue if stage.group != number)
        self._end(self._store.fail(number, failure_summary(failure)))

    def _end(self, trial: Trial) -> None:
        del self._scores[trial.number]
        self._on_trial_end(trial)
