"""Objectives that any rank can evaluate for a range of candidates, without state between generations."""

import math
import warnings
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from es_engine.arrays import Array
from es_engine.cluster import Isolation, Pool, naming_lost_item
from es_engine.errors import UsageError
from es_engine.optimizers import Plan
from es_engine.optimizers.candidates import MatrixPlan
from es_engine.search.objective import Objective, Results
from es_engine.search.time_limit import GRACE_SECONDS, time_limit
from es_engine.search.trainer import Metrics

_ADVICE_ON_LOST_CALL = 'With on_error="fail", such a call counts as NaN'


@dataclass(frozen=True)
class FaultHandling:
    """What happens when an evaluation raises an exception, crashes its process, or takes too long."""

    on_error: Literal["stop", "fail"] = "stop"  # "fail" gives the candidates NaN and goes on
    timeout: float | None = None  # seconds for one block

    @property
    def needs_isolation(self) -> bool:
        """Whether the evaluations must run outside the master's process."""
        return self.on_error == "fail" or self.timeout is not None


@dataclass(frozen=True)
class _RangeValues:
    """A rank's answer for one range of candidates."""

    values: Array
    failure: str | None = None  # why the first of its failed blocks failed


class RangeObjective(Objective):
    """A subclass defines `values`. This class shares the candidates among the ranks, and handles faults."""

    def __init__(self, *, faults: FaultHandling | None = None, send: bool = True) -> None:
        """With `send`, the master sends this object to the other ranks. Otherwise each rank has made its own."""
        self.sample: tuple[Array, float] | None = None  # the first candidate that had a finite value, with that value
        self.faults = faults or FaultHandling()
        self._send = send
        self._has_warned = False

    @abstractmethod
    def values(self, plan: Plan, start: int, stop: int) -> Array:
        """The value of each of the candidates `start` to `stop` - 1, with NaN for a failure. Runs on any rank."""

    def block(self, population: int) -> int:
        """How many candidates always go to a rank together, and fail together."""
        return 1

    def start(self, pool: Pool) -> None:
        pool.install(self, send=self._send)

    def evaluate(self, pool: Pool, plan: Plan, earlier: Results | None) -> Results:
        values = self._evaluate(pool, plan)
        if self.sample is None and np.isfinite(values).any():
            index = int(np.isfinite(values).argmax())
            self.sample = (plan.rows(index, index + 1)[0], float(values[index]))
        return Results(values)

    def value_at(self, pool: Pool, x: Array, population: int) -> float:
        """Evaluate one point outside the search, repeated to fill a block: `f` may need a fixed number of rows."""
        rows = min(self.block(population), population)
        return float(self._evaluate(pool, MatrixPlan(np.tile(x, (rows, 1))))[0])

    def _evaluate(self, pool: Pool, plan: Plan) -> Array:
        if pool.size == 1 and not self.faults.needs_isolation:
            # Not through the pool, so that an exception reaches the caller as it is.
            return self.values(plan, 0, len(plan))
        job = _ValuesJob(plan, self.block(len(plan)))
        blocks = math.ceil(len(plan) / job.block)
        with naming_lost_item(job.item_name, _ADVICE_ON_LOST_CALL):
            parts: list[_RangeValues] = pool.map(job, blocks, isolation=self._isolation(job))
        self._warn_of_first_failure(parts)
        return np.concatenate([part.values for part in parts])

    def metrics(self, results: Results) -> Metrics:
        failed = np.isnan(results.fitness)
        values = results.fitness[~failed]
        metrics: Metrics = {"evaluations": len(failed), "failed_evaluations": int(failed.sum())}
        metrics |= dict.fromkeys(["value_min", "value_mean", "value_max"])
        if len(values):
            with np.errstate(all="ignore"):  # an infinite value is allowed
                metrics["value_mean"] = float(values.mean())
            metrics["value_min"] = float(values.min())
            metrics["value_max"] = float(values.max())
        return metrics

    def __call__(self, job: Any, start: int, stop: int) -> Any:
        """The pool calls this on each rank."""
        return job.run(self, start, stop)

    def _isolation(self, job: "_ValuesJob") -> Isolation | None:
        if not self.faults.needs_isolation:
            return None
        on_lost = job.lost if self.faults.on_error == "fail" else None
        timeout = None if self.faults.timeout is None else self.faults.timeout + GRACE_SECONDS
        return Isolation(on_lost, timeout)

    def _warn_of_first_failure(self, parts: list[_RangeValues]) -> None:
        """A mistake in the user's code must not pass in silence for a hard problem."""
        for part in parts:
            if part.failure is not None and not self._has_warned:
                self._has_warned = True
                message = f"an evaluation failed and counts as NaN, as will any others: {part.failure}"
                warnings.warn(message, RuntimeWarning, stacklevel=2)


def call_name(x: Array) -> str:
    return f"the call for x = {np.array2string(x, separator=', ', floatmode='unique', threshold=20)}"


@dataclass(frozen=True)
class _ValuesJob:
    """The pool's job for one generation. An item is a block of candidates."""

    plan: Plan
    block: int

    def run(self, objective: RangeObjective, start: int, stop: int) -> _RangeValues:
        if not objective.faults.needs_isolation:
            return _RangeValues(objective.values(self.plan, *self._candidates(start, stop)))
        parts = [self._run_guarded(objective, item) for item in range(start, stop)]
        failures = [part.failure for part in parts if part.failure is not None]
        return _RangeValues(np.concatenate([part.values for part in parts]), failures[0] if failures else None)

    def lost(self, item: int) -> _RangeValues:
        return self._failed(item, "it crashed or hung the process that ran it")

    def item_name(self, item: int) -> str:
        candidates = self.plan.rows(*self._candidates(item, item + 1))
        return call_name(candidates[0] if len(candidates) == 1 else candidates)

    def _run_guarded(self, objective: RangeObjective, item: int) -> _RangeValues:
        try:
            with time_limit(objective.faults.timeout, "the call", "timeout"):
                return _RangeValues(objective.values(self.plan, *self._candidates(item, item + 1)))
        except UsageError:
            raise
        except (Exception, SystemExit) as error:  # some simulators call sys.exit when they fail
            if objective.faults.on_error == "stop":
                raise
            return self._failed(item, f"{type(error).__name__}: {error}")

    def _failed(self, item: int, failure: str) -> _RangeValues:
        start, stop = self._candidates(item, item + 1)
        return _RangeValues(np.full(stop - start, np.nan), failure)

    def _candidates(self, start: int, stop: int) -> tuple[int, int]:
        """The range of candidates in a range of items."""
        return start * self.block, min(stop * self.block, len(self.plan))
