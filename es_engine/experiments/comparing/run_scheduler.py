"""The stages of a comparison: one for each run that has not finished."""

import functools
from collections import deque
from collections.abc import Callable

from es_engine.cluster import Pool
from es_engine.experiments.comparing.config import GridRun
from es_engine.experiments.comparing.results import conditions_of, measure
from es_engine.experiments.scheduling.scheduler import ERROR_FILE, StageScheduler, save_failure
from es_engine.experiments.scheduling.stages import Stage, StageResult
from es_engine.search.stopping import StopRequests


class RunScheduler(StageScheduler):
    """Runs each of `runs` to its end. One that fails does not stop the others."""

    def __init__(
        self,
        runs: list[GridRun],
        episodes: int,
        pool: Pool,
        stop_requests: StopRequests,
        on_run_end: Callable[[GridRun], None],
    ) -> None:
        super().__init__(pool, stop_requests)
        self._runs = runs
        self._episodes = episodes
        self._on_run_end = on_run_end
        self._waiting = deque(range(len(runs)))
        self._ended = 0

    @property
    def _is_finished(self) -> bool:
        return self._ended == len(self._runs)

    @property
    def _has_plenty(self) -> bool:
        return len(self._waiting) > self._pool.size

    def _next_stage(self) -> Stage | None:
        if not self._waiting:
            return None
        number = self._waiting.popleft()
        run = self._runs[number]
        # A run whose settings are refused removes the folders that it made. It must not own the one of all the seeds.
        run.folder.parent.mkdir(parents=True, exist_ok=True)
        (run.folder / ERROR_FILE).unlink(missing_ok=True)  # that of an earlier attempt
        return Stage(
            number, run.request, functools.partial(measure, self._episodes, conditions_of(run, self._episodes))
        )

    def _on_result(self, stage: Stage, result: StageResult) -> None:
        run = self._runs[stage.group]
        if result.failure is not None:
            save_failure(run.folder, result.failure)
        self._ended += 1
        self._on_run_end(run)
