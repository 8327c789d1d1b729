"""The argument `constraints` of `minimize`: functions of their own, or how many of them `f` returns."""

import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from es_engine import validation
from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.forms.arrays import has_bools
from es_engine.quantities import counted

MOST_CONSTRAINTS = 10_000


@dataclass(frozen=True)
class FunctionConstraints:
    """Either there are `functions`, or `f` returns `count` constraints after its value."""

    functions: tuple[Callable[..., Any], ...] = ()
    count: int = 0

    @classmethod
    def checked(cls, given: Any) -> "FunctionConstraints | None":
        if given is None:
            return None
        if isinstance(given, numbers.Real):
            count = validation.whole("constraints", given, 0, MOST_CONSTRAINTS)
            return cls(count=count) if count else None
        functions = tuple(given) if isinstance(given, list | tuple) else (given,)
        for function in functions:
            if not callable(function):
                is_scipys = isinstance(function, Mapping) or hasattr(function, "lb")
                hint = "; SciPy's forms are not read, and its 'ineq' has the other sign" if is_scipys else ""
                raise UsageError(
                    "constraints must be a function that gives numbers, of which at most 0 is feasible, a list of such "
                    f"functions, or how many such numbers f returns, got {validation.shown(function)}{hint}"
                )
        return cls(functions) if functions else None

    @property
    def form(self) -> list[int]:
        """What a resume must not change."""
        return [len(self.functions), self.count]

    def evaluate(
        self, f: Callable[..., Any], new_x: Callable[[], Any], args: tuple[Any, ...], rows: int
    ) -> tuple[Any, Array]:
        """What `f` gives as the value of `x`, and the constraints with a row for each of the candidates in `x`.

        Each function gets an `x` of its own from `new_x`, and may change it.
        """
        if self.count:
            return self._split(f(new_x(), *args), rows)
        columns = [_columns(function(new_x(), *args), rows) for function in self.functions]
        return f(new_x(), *args), columns[0] if len(columns) == 1 else np.hstack(columns)

    def _split(self, returned: Any, rows: int) -> tuple[Any, Array]:
        """It may be (value, [a, b]) or (value, a, b). A lone NaN is a failure."""
        if isinstance(returned, float) and np.isnan(returned):
            return returned, np.full((rows, self.count), np.nan)
        is_sequence = isinstance(returned, tuple | list) or (rows == 1 and np.ndim(returned) == 1)
        if is_sequence and len(returned) > 1:
            constraints = np.hstack([_columns(part, rows) for part in returned[1:]])
            if constraints.shape[1] == self.count:
                return returned[0], constraints
        raise UsageError(
            f"with constraints={self.count}, f must return its value and {counted(self.count, 'constraint')}, "
            f"as in (value, [...]), got {validation.shown(returned)}"
        )


def _columns(returned: Any, rows: int) -> Array:
    is_test = isinstance(returned, bool | np.bool_) or has_bools(returned)
    if is_test or (isinstance(returned, list | tuple) and any(isinstance(each, bool | np.bool_) for each in returned)):
        raise UsageError("a constraint must be a number of which at most 0 is feasible; for a <= b, return a - b")
    values = validation.real_values("the constraints", returned)
    if not values.size or (rows > 1 and values.shape[:1] != (rows,)):
        each = "at least one number" if rows == 1 else f"a row for each of the {rows} candidates"
        raise UsageError(f"the constraints must have {each}, got shape {values.shape}")
    return values.reshape(rows, -1)
