"""Numbers of a model that differ from lane to lane.

A model holds a placeholder for each. `with_values` replaces the placeholders before a step is traced, so the equations
meet only floats and traced values.
"""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from es_native.physics.elementary import maximum, minimum
from es_native.physics.tracing import sqrt

Scalar: TypeAlias = Any  # a float, a placeholder, or the traced value that has replaced a placeholder

_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "sum": operator.add,
    "maximum": maximum,
    "minimum": minimum,
    "geometric mean": lambda a, b: sqrt(a * b),
}


class Parameter(NamedTuple):
    """A placeholder for an entry of one of the arrays of MuJoCo's `mjModel`."""

    field: str
    flat_index: int


class _Formula(NamedTuple):
    """A placeholder for a number that follows from two others."""

    operation: str
    first: Scalar
    second: Scalar


def combined(operation: str, first: Scalar, second: Scalar) -> Scalar:
    """The result of one of `_OPERATIONS`. It is a placeholder if an operand is one."""
    if isinstance(first, Parameter | _Formula) or isinstance(second, Parameter | _Formula):
        return _Formula(operation, first, second)
    return _OPERATIONS[operation](first, second)


def with_values(part: Any, value_of: Callable[[Parameter], Any]) -> Any:
    """A copy of a model, or of a part of one, with a value in place of each placeholder."""
    if isinstance(part, Parameter):
        return value_of(part)
    if isinstance(part, _Formula):
        return combined(part.operation, with_values(part.first, value_of), with_values(part.second, value_of))
    if type(part) is tuple:
        return tuple(with_values(entry, value_of) for entry in part)
    if dataclasses.is_dataclass(part):
        values = {field.name: with_values(getattr(part, field.name), value_of) for field in dataclasses.fields(part)}
        return part.__class__(**values)
    return part


def parameters_of(part: Any) -> tuple[Parameter, ...]:
    """Each parameter of a model once, sorted."""
    found = set()

    def note(parameter: Parameter) -> Parameter:
        found.add(parameter)
        return parameter

    with_values(part, note)
    return tuple(sorted(found))
