"""A user's Python function as an objective."""

import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from es_engine import validation
from es_engine.arrays import Array
from es_engine.cluster import Pool, StartedWork
from es_engine.errors import UsageError
from es_engine.forms import TreeForm
from es_engine.optimizers import Plan
from es_engine.quantities import counted
from es_engine.search.calls import stacked
from es_engine.search.function_constraints import FunctionConstraints
from es_engine.search.objective import Results
from es_engine.search.range_objective import RangeObjective, call_name
from es_engine.user_code import map_user_code

_SMALL_BATCH = 8  # Rows. With fewer, the calls of a cheap function would take a visible part of the time.
_LARGEST_BATCH_BYTES = 64_000_000  # of a tree or a module, by default


class FunctionObjective(RangeObjective):
    """Calls `function(x, *args)` for each candidate `x`."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        constraints: FunctionConstraints | None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._function = function
        self._args = args
        self._constraints = constraints
        self.is_constrained = constraints is not None

    def values(self, plan: Plan, start: int, stop: int) -> Array:
        function = self._function
        args = self._args

        def value_of(x: Any) -> float:
            value = function(x, *args)
            return value if isinstance(value, float) else _as_number(value)

        candidates = plan.each(start, stop)
        if self._constraints is not None:
            return stacked(map_user_code(self._row_name, self._constrained_row, candidates))
        if self.form is not None:
            candidates = map(self.candidate_of, candidates)
        return np.array(map_user_code(call_name, value_of, candidates))

    def _row_name(self, row: Array) -> str:
        return call_name(self.candidate_of(row))

    def _constrained_row(self, row: Array) -> Array:
        assert self._constraints is not None
        new_x = row.copy if self.form is None else functools.partial(self.form.point, row)
        value, constraints = self._constraints.evaluate(self._function, new_x, self._args, rows=1)
        return np.concatenate([[[_as_number(value)]], constraints], axis=1)


class BatchedFunctionObjective(FunctionObjective):
    """Calls `function(batch, *args)` for at most `batch_size` candidates: a matrix, or what their form makes."""

    def __init__(self, *arguments: Any, batch_size: int | None, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.batch_size = batch_size
        self._has_warned_of_idle_ranks = False

    def block(self, population: int) -> int:
        """By default there are about as many batches as rows in each: few calls for one rank, and work for many."""
        if self.batch_size is not None:
            return self.batch_size
        batches = math.ceil(population / max(_SMALL_BATCH, math.sqrt(population)))
        pairs = math.ceil(population / batches / 2)  # A mirrored pair stays together.
        if isinstance(self.form, TreeForm):
            pair_bytes = 2 * self.form.size * self.form.dtype.itemsize
            pairs = min(pairs, max(1, _LARGEST_BATCH_BYTES // pair_bytes))
        return 2 * pairs

    def begin(self, pool: Pool, plan: Plan, earlier_sizes: Sequence[int]) -> StartedWork[Results]:
        if pool.size > 1 and self.batch_size is None and not self._has_warned_of_idle_ranks:
            self._warn_if_most_ranks_idle(pool.size, len(plan))
        return super().begin(pool, plan, earlier_sizes)

    def _warn_if_most_ranks_idle(self, ranks: int, population: int) -> None:
        batches = math.ceil(population / self.block(population))
        if 2 * batches < min(ranks, population):
            self._has_warned_of_idle_ranks = True
            message = (
                f"there are {ranks} ranks but a generation has only {counted(batches, 'call')} of f, so most will "
                f"idle; pass batch_size={math.ceil(population / ranks)} to use them all"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def values(self, plan: Plan, start: int, stop: int) -> Array:
        size = self.block(len(plan))
        batches = (plan.rows(first, min(first + size, stop)) for first in range(start, stop, size))
        parts = map_user_code(call_name, self._batch_values, batches)
        return np.concatenate(parts) if self._constraints is None else stacked(parts)

    def _batch_values(self, matrix: Array) -> Array:
        rows = len(matrix)
        new_batch = matrix.copy if self.form is None else functools.partial(self.form.batch, matrix)
        if self._constraints is None:
            batch = matrix if self.form is None else new_batch()
            return _as_values(self._function(batch, *self._args), rows)
        values, constraints = self._constraints.evaluate(self._function, new_batch, self._args, rows)
        return np.column_stack([_as_values(values, rows), constraints])


def _as_values(returned: Any, rows: int) -> Array:
    values = validation.real_values("what a batched f returns", returned)
    if values.size != rows:
        raise UsageError(f"a batched f must return {rows} values, one a row, got shape {values.shape}")
    return values.ravel()


def _as_number(value: Any) -> float:
    try:
        return validation.real_number("the value", value)
    except UsageError:
        hint = "; if the others are constraints, pass their number as constraints" if isinstance(value, tuple) else ""
        raise UsageError(f"f must return one number (NaN for a failure), got {validation.shown(value)}{hint}") from None
