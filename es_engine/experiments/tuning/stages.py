"""The unit of a study's work: one seed of one trial, trained on one rank up to a share of its budget."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from es_engine.cluster import LocalPool, launcher_rank, portable_error
from es_engine.errors import EngineError
from es_engine.experiments.scores import final_score
from es_engine.search.callbacks import Callback
from es_engine.search.stopping import StopRequests
from es_engine.training.config.parse import Request
from es_engine.training.policy_search import Loop
from es_engine.training.preparation import prepare
from es_engine.training.run import Run


@dataclass(frozen=True)
class Stage:
    """It resumes from the run's checkpoint, so any rank can take it, and taking it twice does no harm."""

    trial: int
    request: Request
    share: float


class StageResult(NamedTuple):
    score: float
    failure: str | None = None
    seconds: float = 0.0


def work(stage: Stage, start: int, stop: int) -> StageResult:
    """The pool's worker. Signals are the master's business."""
    return run_stage(stage, StopRequests(), lambda: True)


def run_stage(stage: Stage, stop_requests: StopRequests, go_on: Callable[[], bool]) -> StageResult:
    """`go_on` is asked after each generation. The result of a stage that it or `stop_requests` cut short is void."""
    began, pause, loop = time.monotonic(), _Pause(stage.share, go_on), None
    try:
        with LocalPool() as pool:
            loop = Loop(prepare(stage.request), pool, _Within(stop_requests), [pause])
            score, failure = _judge(loop.run())
    except (Exception, SystemExit) as error:
        # A folder that is full or taken says nothing about the settings, and would fail every trial.
        if isinstance(error, EngineError) and (isinstance(error.__cause__, OSError) or (loop and not pause.started)):
            raise
        score = -math.inf
        failure = str(error if isinstance(error, EngineError) else portable_error(error, launcher_rank()))
    return StageResult(score, failure, time.monotonic() - began)


def _judge(run: Run) -> tuple[float, str | None]:
    """An evaluation with a failed episode is the worst: the mean of the others would reward falling over early."""
    evaluated = [line for line in run.metrics if "eval_failed_episodes" in line]
    values = [None if line["eval_failed_episodes"] else line["eval_return"] for line in evaluated]
    # The budget was too short for an evaluation along the way, or those were not in the environment itself.
    if run.closing and (not values or run.settings["physics"] == "simd"):
        values = [None if run.closing.failed else run.closing.mean]
    score = final_score([-math.inf if value is None else value for value in values or [None]])
    if not math.isfinite(score) or (evaluated and evaluated[-1]["eval_return"] is None):
        return -math.inf, "diverged: episodes of its last evaluations failed"
    return score, None


class _Pause(Callback):
    def __init__(self, share: float, go_on: Callable[[], bool]) -> None:
        self._share, self._go_on = share, go_on
        self.started = False

    def on_start(self, run: Run) -> None:
        self.started = True
        self.on_generation(run)

    def on_generation(self, run: Run) -> None:
        spent = {"generations": run.generation, "timesteps": run.latest.get("timesteps", 0)}
        if any(spent[key] >= self._share * run.settings.get(key, math.inf) for key in spent) or not self._go_on():
            run.stop()


class _Within(StopRequests):
    """A run inside a study has a clock of its own, and stops when the study does."""

    def __init__(self, study: StopRequests) -> None:
        super().__init__()
        self.allowed = study.allowed  # type: ignore[method-assign]

    def watch(self, stop_file: Path) -> None:
        pass
