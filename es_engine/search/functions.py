"""A user's Python function as an objective."""

from collections.abc import Callable
from typing import Any

import numpy as np

from es_engine import validation
from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.optimizers import Plan
from es_engine.search.range_objective import RangeObjective


class FunctionObjective(RangeObjective):
    """Calls `function(x, *args)` for each candidate `x`."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], **options: Any) -> None:
        super().__init__(**options)
        self._function = function
        self._args = args

    def values(self, plan: Plan, start: int, stop: int) -> Array:
        function = self._function
        args = self._args
        values = []
        for x in plan.each(start, stop):
            value = function(x, *args)
            values.append(value if isinstance(value, float) else _as_number(value))
        return np.array(values)


class BatchedFunctionObjective(RangeObjective):
    """Calls `function(matrix, *args)`, with one candidate in each of at most `batch_size` rows."""

    def __init__(
        self, function: Callable[..., Any], args: tuple[Any, ...], batch_size: int | None, **options: Any
    ) -> None:
        super().__init__(block=batch_size or 1, **options)
        self._function = function
        self._args = args
        self._batch_size = batch_size

    def values(self, plan: Plan, start: int, stop: int) -> Array:
        size = self._batch_size or stop - start
        batches = []
        for first in range(start, stop, size):
            matrix = plan.rows(first, min(first + size, stop))
            batches.append(self._batch_values(matrix))
        return np.concatenate(batches)

    def _batch_values(self, matrix: Array) -> Array:
        values = validation.real_array("what a batched f returns", self._function(matrix, *self._args))
        if values.size != len(matrix):
            raise UsageError(f"a batched f must return {len(matrix)} values, one a row, got shape {values.shape}")
        return values.ravel()


def _as_number(value: Any) -> float:
    try:
        return float(validation.real_array("the value", value).item())
    except ValueError:
        raise UsageError(f"f must return one number (NaN for a failure), got {validation.shown(value)}") from None
