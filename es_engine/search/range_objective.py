"""Objectives that any rank can evaluate for a range of candidates, without state between generations."""

import functools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from es_engine.arrays import Array
from es_engine.cluster import Expensive, Isolation, Pool, StartedWork, naming_lost_item
from es_engine.errors import UsageError
from es_engine.forms import Form, is_module
from es_engine.optimizers import Optimizer, Plan
from es_engine.optimizers.candidates import MatrixPlan
from es_engine.optimizers.for_engine import (
    overlap_of,
)
from es_engine.optimizers.space import Space
from es_engine.search.calls import CallStatus, Outcome, stacked
from es_engine.search.journal import Journal
from es_engine.search.objective import Objective, Results
from es_engine.search.objective_record import Point
from es_engine.search.recording import call_records, recorded_outcomes
from es_engine.search.time_limit import GRACE_SECONDS, TimeLimitError, time_limit
from es_engine.search.trainer import Metrics
from es_engine.search.values_job import ValuesJob, failed_outcome

MOST_RECORDED_ENTRIES = 100  # of a vector
_ADVICE_ON_LOST_CALL = 'With on_error="fail", such a call counts as NaN'


@dataclass(frozen=True)
class FaultHandling:
    """What happens when an evaluation raises an exception, crashes its process, or takes too long."""

    on_error: Literal["stop", "fail"] = "stop"  # "fail" gives the candidates NaN and goes on
    timeout: float | None = None  # seconds for one block
    repeat_slow_calls: bool = False  # on another worker

    @property
    def needs_isolation(self) -> bool:
        """Whether the evaluations must run outside the master's process."""
        return self.on_error == "fail" or self.timeout is not None


class RangeObjective(Objective):
    """A subclass defines `values`. This class shares the candidates among the ranks, handles faults, and records."""

    def __init__(self, *, faults: FaultHandling | None = None, send: bool = True) -> None:
        """With `send`, the master sends this object to the other ranks. Otherwise each rank has made its own."""
        self.sample: Point | None = None  # the first candidate that had a finite value
        self.is_constrained = False
        self.faults = faults or FaultHandling()
        self.form: Form | None = None  # of the candidates, unless they are vectors
        self._send = send
        self._journal: Journal | None = None
        self._is_stopping: Callable[[], bool] | None = None
        self._generation = 0  # how many the optimizer has been told
        self._evaluations = 0
        self._overlaps = False
        self._has_warned = False

    @property
    def space(self) -> Space | None:
        return self.form if isinstance(self.form, Space) else None

    def values(self, plan: Plan, start: int, stop: int) -> Array:
        """The value of each of the candidates `start` to `stop` - 1, with NaN for a failure. Runs on any rank.

        With constraints, each candidate has a row: its value, then its constraints.
        """
        raise NotImplementedError

    def call(self, plan: Plan, start: int, stop: int, evaluation: int) -> Outcome:
        """Evaluate one block, and deal with its faults. `evaluation` is its number in the whole search."""
        try:
            with time_limit(self.faults.timeout, "the call", "timeout"):
                return Outcome(start, self.values(plan, start, stop).reshape(stop - start, -1))
        except UsageError:
            raise
        except (Exception, SystemExit) as error:  # some simulators call sys.exit when they fail
            if self.faults.on_error == "stop":
                raise
            status = CallStatus.TIMEOUT if isinstance(error, TimeLimitError) else CallStatus.ERROR
            return failed_outcome(start, stop, status, f"{type(error).__name__}: {error}")

    def block(self, population: int) -> int:
        """How many candidates always go to a rank together, and fail together."""
        return 1

    def candidate_of(self, row: Array) -> Any:
        """What the user's code gets for one row of a plan."""
        return row if self.form is None else self.form.point(row)

    def continue_from(self, optimizer: Optimizer, journal: Journal | None, is_stopping: Callable[[], bool]) -> None:
        """On the master, before the first generation of this start."""
        self._generation = optimizer.generation
        self._evaluations = optimizer.evaluations
        self._overlaps = overlap_of(optimizer) > 0
        self._journal = journal
        self._is_stopping = is_stopping

    def start(self, pool: Pool) -> None:
        pool.install(self, send=self._send)

    def evaluate(self, pool: Pool, plan: Plan, earlier: Results | None) -> Results:
        if pool.size == 1 and not self._needs_outcomes:  # For a cheap function, the rest would take much of the time.
            return self._results(plan, self.values(plan, 0, len(plan)))
        return self.begin(pool, plan, earlier_sizes=()).finish()

    def begin(self, pool: Pool, plan: Plan, earlier_sizes: Sequence[int]) -> StartedWork[Results]:
        first_evaluation = self._evaluations + sum(earlier_sizes) + 1
        block = self.block(len(plan))
        recorded = {} if self._journal is None else recorded_outcomes(self._journal, plan, block, first_evaluation)
        starts: Sequence[int] = range(0, len(plan), block)
        if recorded:
            starts = [start for start in starts if start not in recorded]
        job = ValuesJob(plan, block, starts, first_evaluation, self._needs_outcomes)
        on_result = None
        if self._journal is not None:
            on_result = functools.partial(self._record, job, self._generation + len(earlier_sizes) + 1)
        started = self._start_calls(pool, job, on_result, is_alone=not self._overlaps)

        def finish() -> Results:
            outcomes = started.finish()
            self._warn_of_first_failure(outcomes)
            return self._results(plan, _joined([*recorded.values(), *outcomes]))

        return StartedWork(finish, started.cancel)

    def record(self, results: Results) -> bool:
        self._generation += 1
        self._evaluations += len(results.fitness)
        if self._journal is not None:
            self._journal.end_generation(len(results.fitness))
        return True

    def numbers_at(self, pool: Pool, x: Array, population: int) -> Array:
        """Evaluate one point outside the search, repeated to fill a block: `f` may need a fixed number of rows."""
        rows = min(self.block(population), population)
        job = ValuesJob(MatrixPlan(np.tile(x, (rows, 1))), rows, [0], first_evaluation=0, is_timed=True)
        outcomes = self._start_calls(pool, job, on_result=None, is_alone=True).finish()
        self._warn_of_first_failure(outcomes)
        numbers: Array = outcomes[0].numbers[0]
        return numbers

    def metrics(self, results: Results) -> Metrics:
        failed = np.isnan(results.fitness)
        values = results.fitness[~failed]
        metrics: Metrics = {"evaluations": len(failed), "failed_evaluations": int(failed.sum())}
        if results.constraints is not None:
            metrics["feasible_evaluations"] = int((results.constraints[~failed] <= 0).all(axis=1).sum())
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

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_journal": None, "_is_stopping": None}  # These are the master's.

    @property
    def _needs_outcomes(self) -> bool:
        return self._journal is not None or self.faults.needs_isolation

    def _start_calls(
        self, pool: Pool, job: ValuesJob, on_result: Callable[[list[Outcome]], None] | None, is_alone: bool
    ) -> StartedWork[list[Outcome]]:
        """`is_alone` says that no other generation runs beside this one."""
        if pool.size == 1 and not self.faults.needs_isolation:
            return StartedWork(functools.partial(self._call_here, job, on_result), cancel=lambda: None)
        count = len(job.starts)
        options: dict[str, Any] = {
            "isolation": self._isolation(job),
            "expensive": Expensive(self.faults.repeat_slow_calls, on_result),
        }
        if is_alone:
            started = StartedWork(functools.partial(pool.map, job, count, **options), cancel=lambda: None)
        else:
            started = pool.start(job, count, **options)

        def finish() -> list[Outcome]:
            with naming_lost_item(functools.partial(self._item_name, job), _ADVICE_ON_LOST_CALL):
                return [outcome for part in started.finish() for outcome in part]

        return StartedWork(finish, started.cancel)

    def _call_here(self, job: ValuesJob, on_result: Callable[[list[Outcome]], None] | None) -> list[Outcome]:
        """Not through the pool, so that an exception reaches the caller as it is."""
        outcomes = []
        for item in range(len(job.starts)):
            part = job.run(self, item, item + 1)
            if on_result is not None:
                on_result(part)
            outcomes += part
        return outcomes

    def _isolation(self, job: ValuesJob) -> Isolation | None:
        if not self.faults.needs_isolation:
            return None
        on_lost = job.lost if self.faults.on_error == "fail" else None
        timeout = None if self.faults.timeout is None else self.faults.timeout + GRACE_SECONDS
        return Isolation(on_lost, timeout)

    def _item_name(self, job: ValuesJob, item: int) -> str:
        rows = job.plan.rows(*job.candidates(item))
        return call_name(self.candidate_of(rows[0]) if len(rows) == 1 else rows)

    def _results(self, plan: Plan, numbers: Array) -> Results:
        if numbers.ndim == 1:
            results = Results(numbers)
        elif numbers.shape[1] == 1:
            results = Results(numbers[:, 0])
        else:
            constraints = numbers[:, 1:]
            results = Results(np.where(np.isnan(constraints).any(axis=1), np.nan, numbers[:, 0]), None, constraints)
        if self.sample is None:
            self._remember_sample(plan, 0, numbers.reshape(len(plan), -1))
        return results

    def _remember_sample(self, plan: Plan, start: int, numbers: Array) -> None:
        is_usable = np.isfinite(numbers[:, 0]) & ~np.isnan(numbers).any(axis=1)
        if is_usable.any():
            index = int(is_usable.argmax())
            self.sample = (plan.rows(start + index, start + index + 1)[0], numbers[index].copy())

    def _record(self, job: ValuesJob, generation: int, outcomes: list[Outcome]) -> None:
        """This may run on another thread."""
        assert self._journal is not None
        assert self._is_stopping is not None
        for outcome in outcomes:
            if outcome.status != CallStatus.OK and self._is_stopping():  # The job's signal may have ended the call.
                continue
            entries = MOST_RECORDED_ENTRIES if self.space is None else None
            self._journal.add(call_records(job, outcome, generation, entries))
            if self.sample is None:
                self._remember_sample(job.plan, outcome.start, outcome.numbers)

    def _warn_of_first_failure(self, outcomes: list[Outcome]) -> None:
        """A mistake in the user's code must not pass in silence for a hard problem."""
        for outcome in outcomes:
            if outcome.status != CallStatus.OK and not self._has_warned:
                self._has_warned = True
                message = f"an evaluation failed and counts as NaN, as will any others: {outcome.reason}"
                warnings.warn(message, RuntimeWarning, stacklevel=2)


def call_name(x: Any) -> str:
    if is_module(x):
        return f"the call for a {type(x).__name__}"
    if not isinstance(x, np.ndarray):
        return f"the call for x = {x!r:.1000}"
    return f"the call for x = {np.array2string(x, separator=', ', floatmode='unique', threshold=20)}"


def _joined(outcomes: list[Outcome]) -> Array:
    return stacked([outcome.numbers for outcome in sorted(outcomes, key=lambda outcome: outcome.start)])
