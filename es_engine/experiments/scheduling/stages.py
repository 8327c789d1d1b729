"""The unit of work: one run, trained on one rank up to a fraction of its budget, and then given a score."""

import contextlib
import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from es_engine.cluster import LocalPool, Pool, launcher_rank, portable_error
from es_engine.errors import EngineError
from es_engine.experiments.scheduling.run_copies import copy_run, is_locked
from es_engine.search.callbacks import Callback
from es_engine.search.stopping import NestedStopRequests, StopRequests
from es_engine.training.config.parse import Request
from es_engine.training.policy_search import PolicySearch
from es_engine.training.preparation import prepare
from es_engine.training.problem import Problem
from es_engine.training.run import Run

_LONGEST_SUMMARY = 200  # characters


class StageResult(NamedTuple):
    """The run's score after a stage, or why it failed."""

    score: float
    failure: str | None = None
    seconds: float = 0.0
    copy: Path | None = None  # where it ran, if another attempt held the run's folder


class EndedRun(NamedTuple):
    """A run at the end of a stage, with what it takes to run more episodes of it."""

    run: Run
    problem: Problem
    pool: Pool
    stop_requests: StopRequests
    processor_seconds: float | None  # of the whole run; None if an earlier stage did a part of it


@dataclass(frozen=True)
class Stage:
    """A piece of one run. It resumes from the run's checkpoint, so any rank can take it, even a second time."""

    group: int  # The stages of a group succeed or fail together, as the seeds of a trial do.
    request: Request
    score: Callable[[EndedRun], StageResult]
    budget_fraction: float = 1.0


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
    began = time.process_time()
    try:
        with LocalPool() as pool:
            prepared = prepare(stage.request)
            search = PolicySearch(prepared, pool, NestedStopRequests(stop_requests), [pause])
            if is_locked(prepared.folder.path):  # Making the environment may have taken long.
                raise EngineError(f"{prepared.folder.path} is in use")
            search.run()
            seconds = time.process_time() - began if prepared.checkpoint is None else None
            return stage.score(EndedRun(search.result(), prepared.problem, pool, stop_requests, seconds))
    except EngineError as error:
        # A full disk or a locked folder says nothing about the run's settings, and would fail every other run too.
        if search is not None and not pause.started:
            raise _FolderRefusedError(str(error)) from error
        if isinstance(error.__cause__, OSError):
            raise
        return StageResult(-math.inf, str(error))
    except (Exception, SystemExit) as error:
        return StageResult(-math.inf, str(portable_error(error, launcher_rank())))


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


def failure_summary(failure: str) -> str:
    """One line of a failure's text. In a traceback it is the line after the last frame, which names the exception."""
    lines = failure.strip().splitlines() or [""]
    summary = lines[0]
    for line, next_line in itertools.pairwise(lines):
        if line.startswith("  "):  # the frames of a traceback are indented
            summary = next_line
    return summary[:_LONGEST_SUMMARY]
