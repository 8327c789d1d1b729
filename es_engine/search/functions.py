"""A user's Python function as an objective."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from es_engine import validation
from es_engine.arrays import Array
from es_engine.cluster import Pool
from es_engine.errors import UsageError
from es_engine.optimizers import Plan
from es_engine.quantities import counted
from es_engine.search.objective import Results
from es_engine.search.range_objective import RangeObjective, call_name
from es_engine.user_code import map_user_code

_SMALL_BATCH = 8  # Rows. With fewer, the calls of a cheap function would take a visible part of the time.


class FunctionObjective(RangeObjective):
    """Calls `function(x, *args)` for each candidate `x`."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], **options: Any) -> None:
        super().__init__(**options)
        self._function = function
        self._args = args

    def values(self, plan: Plan, start: int, stop: int) -> Array:
        function = self._function
        args = self._args

        def value_of(x: Array) -> float:
            value = function(x, *args)
            return value if isinstance(value, float) else _as_number(value)

        return np.array(map_user_code(call_name, value_of, plan.each(start, stop)))


class BatchedFunctionObjective(RangeObjective):
    """Calls `function(matrix, *args)`, with one candidate in each of at most `batch_size` rows."""

    def __init__(
        self, function: Callable[..., Any], args: tuple[Any, ...], batch_size: int | None, **options: Any
    ) -> None:
        super().__init__(**options)
        self._function = function
        self._args = args
        self.batch_size = batch_size
        self._has_warned_of_idle_ranks = False

    def block(self, population: int) -> int:
        """By default there are about as many batches as rows in each: few calls for one rank, and work for many."""
        if self.batch_size is not None:
            return self.batch_size
        batches = math.ceil(population / max(_SMALL_BATCH, math.sqrt(population)))
        return 2 * math.ceil(population / batches / 2)  # An even number keeps a mirrored pair together.

    def evaluate(self, pool: Pool, plan: Plan, earlier: Results | None) -> Results:
        if pool.size > 1 and self.batch_size is None and not self._has_warned_of_idle_ranks:
            self._warn_if_most_ranks_idle(pool.size, len(plan))
        return super().evaluate(pool, plan, earlier)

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
        return np.concatenate(map_user_code(call_name, self._batch_values, batches))

    def _batch_values(self, matrix: Array) -> Array:
        values = validation.real_values("what a batched f returns", self._function(matrix, *self._args))
        if values.size != len(matrix):
            raise UsageError(f"a batched f must return {len(matrix)} values, one a row, got shape {values.shape}")
        return values.ravel()


def _as_number(value: Any) -> float:
    try:
        return validation.real_number("the value", value)
    except UsageError:
        raise UsageError(f"f must return one number (NaN for a failure), got {validation.shown(value)}") from None
