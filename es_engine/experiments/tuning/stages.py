"""The unit of a study's work: one seed of one trial, trained on one rank up to a fraction of its budget."""

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from es_engine.cluster import LocalPool, launcher_rank, portable_error
from es_engine.errors import EngineError
from es_engine.experiments.scores import final_score
from es_engine.experiments.tuning.run_copies import copy_run, is_locked
from es_engine.search.callbacks import Callback
from es_engine.search.stopping import NestedStopRequests, StopRequests
from es_engine.search.trainer import Metrics
from es_engine.training.config.parse import Request
from es_engine.training.policy_search import PolicySearch
from es_engine.training.preparation import prepare
from es_engine.training.run import Run


@dataclass(frozen=True)
class Stage:
    """A piece of one run. It resumes from the run's checkpoint, so any rank can take it, even a second time."""

    trial: int
    request: Request
    budget_fraction: float


class StageResult(NamedTuple):
    """The run's score after a stage, or why it failed."""

    score: float
    failure: str | None = None
    seconds: float = 0.0
    copy: Path | None = None  # where it ran, if another attempt held the run's folder


def work(stage: Stage, start: int, stop: int) -> StageResult:
    """What the pool calls on the other ranks. Only the master acts on signals."""
    return run_stage(stage, StopRequests(signals=()), lambda: True)


def run_stage(stage: Stage, stop_requests: StopRequests, go_on: Callable[[], bool]) -> StageResult:
    """`go_on` is asked after each generation. If it or a stop request cuts the stage short, ignore the result."""
    began = time.monotonic()
    run = stage.request.out
    assert run is not None
    result = None
    if not is_locked(run):
        with contextlib.suppress(_FolderRefusedError):
            result = _train(stage, stop_requests, go_on)
    if result is None:
        copy = copy_run(run)
        try:
            result = _train(replace(stage, request=replace(stage.request, out=copy)), stop_requests, go_on)
        except _FolderRefusedError as error:
            raise EngineError(str(error)) from None
        result = result._replace(copy=copy)
    return result._replace(seconds=time.monotonic() - began)


class _FolderRefusedError(Exception):
    """The run could not start in its folder, as a rule because another attempt at the stage is using it."""


def _train(stage: Stage, stop_requests: StopRequests, go_on: Callable[[], bool]) -> StageResult:
    pause = _PauseAtBudget(stage.budget_fraction, go_on)
    search = None
    try:
        with LocalPool() as pool:
            prepared = prepare(stage.request)
            search = PolicySearch(prepared, pool, NestedStopRequests(stop_requests), [pause])
            if is_locked(prepared.folder.path):  # Making the environment may have taken long.
                raise EngineError(f"{prepared.folder.path} is in use")
            search.run()
            return StageResult(*_score(search.result()))
    except EngineError as error:
        # A full disk or a locked folder says nothing about the trial's settings, and would fail every other trial too.
        if search is not None and not pause.started:
            raise _FolderRefusedError(str(error)) from error
        if isinstance(error.__cause__, OSError):
            raise
        return StageResult(-math.inf, str(error))
    except (Exception, SystemExit) as error:
        return StageResult(-math.inf, str(portable_error(error, launcher_rank())))


def _score(run: Run) -> tuple[float, str | None]:
    """The run's score, and why it failed if it did."""
    evaluated = [line for line in run.metrics if "eval_failed_episodes" in line]
    returns = [_return_or_worst(line["eval_return"], line["eval_failed_episodes"]) for line in evaluated]
    # Use the final evaluation if the budget was too short for any other, or if the others were not in Gymnasium.
    if run.closing is not None and (not returns or run.settings["physics"] == "simd"):
        returns = [_return_or_worst(run.closing.mean, run.closing.failed)]
    score = final_score(returns or [-math.inf])
    if not math.isfinite(score) or _last_failed_entirely(evaluated):
        return -math.inf, "diverged: episodes of its last evaluations failed"
    return score, None


def _return_or_worst(mean_return: float | None, failed_episodes: int) -> float:
    """One failed episode spoils an evaluation: the mean of the others would reward falling over early."""
    return -math.inf if failed_episodes or mean_return is None else mean_return


def _last_failed_entirely(evaluated: list[Metrics]) -> bool:
    return bool(evaluated) and evaluated[-1]["eval_return"] is None


class _PauseAtBudget(Callback):
    """Stops a run once it has spent a fraction of its generations or steps."""

    def __init__(self, budget_fraction: float, go_on: Callable[[], bool]) -> None:
        self._budget_fraction = budget_fraction
        self._go_on = go_on
        self.started = False

    def on_start(self, run: Run) -> None:
        self.started = True
        self.on_generation(run)

    def on_generation(self, run: Run) -> None:
        generations = self._budget_fraction * run.settings.get("generations", math.inf)
        timesteps = self._budget_fraction * run.settings.get("timesteps", math.inf)
        is_spent = run.generation >= generations or run.latest.get("timesteps", 0) >= timesteps
        if is_spent or not self._go_on():
            run.stop()
