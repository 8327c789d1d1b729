"""Reads `bounds` in each of its forms: (lower, upper), SciPy's pairs, or anything with `lb` and `ub`."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.validation import real_array, shown


class Box(NamedTuple):
    """Each side is one number, or one for each parameter."""

    lower: Array
    upper: Array

    @property
    def is_valid(self) -> bool:
        return bool(np.all((self.lower <= self.upper) & (self.lower < np.inf) & (self.upper > -np.inf)))

    @property
    def fixes_none(self) -> bool:
        return bool(np.all(self.lower < self.upper))

    def contains(self, point: Array) -> bool:
        return bool(np.all((self.lower <= point) & (point <= self.upper)))

    def as_option(self) -> Any:
        """The form in which files hold the box. A list is enough wherever it cannot be read as pairs."""
        if _is_two_by_two(self) and not self.fixes_none:
            return {"lb": self.lower.tolist(), "ub": self.upper.tolist()}
        return [self.lower, self.upper]


def read_bounds(bounds: Any, x0: Array) -> Box:
    """The box that `bounds` describes. `x0` tells whether another reading is likely enough for a warning."""
    if isinstance(bounds, Iterator):
        bounds = list(bounds)
    readings = [box for box in _readings(bounds, len(x0)) if box.is_valid]
    if not readings:
        raise UsageError(
            f"bounds must have lower <= upper for each parameter, and no NaN or masked entry, got {shown(bounds)}"
        )
    if len(readings) == 1:
        return readings[0]
    sides, pairs = readings
    chosen, other = (pairs, sides) if _means_pairs(bounds, sides, pairs) else (sides, pairs)
    is_likely = other.contains(x0) or (other.fixes_none and not chosen.contains(x0))
    if is_likely and not np.array_equal(chosen, other):
        warnings.warn(
            f"bounds of two parameters are ambiguous: they may be (lower, upper) or two (low, high) pairs. They are "
            f"read as {_as_text(chosen)}; pass that as bounds to confirm it, or else {_as_text(other)}",
            RuntimeWarning,
            stacklevel=2,
        )
    return chosen


def with_named_sides(options: dict[str, Any]) -> dict[str, Any]:
    """An optimizer's recorded options, for making it again without a warning about its bounds."""
    bounds = options.get("bounds")
    if isinstance(bounds, list) and _is_two_by_two(bounds):
        return options | {"bounds": {"lb": bounds[0], "ub": bounds[1]}}
    return options


def with_flat_sides(bounds: Any, flattened: Callable[[str, Any], Any]) -> Any:
    """For an x0 that is no vector. Each side may have its form, and `flattened(name, side)` makes a vector of that."""
    if isinstance(bounds, Mapping) and bounds.keys() == {"lb", "ub"}:
        return {key: flattened(f"bounds[{key!r}]", side) for key, side in bounds.items()}
    is_scipys = isinstance(bounds, list) and all(isinstance(item, tuple) for item in bounds)
    if _length(bounds) == 2 and not is_scipys:
        sides = [flattened(f"bounds[{index}]", side) for index, side in enumerate(bounds)]
        if any(new is not old for new, old in zip(sides, bounds, strict=True)):
            return {"lb": sides[0], "ub": sides[1]}
    return bounds


def _readings(bounds: Any, size: int) -> list[Box]:
    """The boxes that fit the shape of `bounds`: first as sides, then as pairs."""
    if hasattr(bounds, "lb") and hasattr(bounds, "ub"):
        bounds = {"lb": bounds.lb, "ub": bounds.ub}
    if isinstance(bounds, Mapping) and bounds.keys() == {"lb", "ub"}:
        return [_box(bounds["lb"], bounds["ub"], size)]
    length = _length(bounds)
    if length in (1, size) and all(_length(pair) == 2 for pair in bounds):
        lower = [-np.inf if low is None else low for low, _ in bounds]
        upper = [np.inf if high is None else high for _, high in bounds]
        pairs = _box(lower, upper, size)
        if length != 2 or any(end is None for pair in bounds for end in pair):
            return [pairs]
        return [_box(bounds[0], bounds[1], size), pairs]
    if length == 2:
        return [_box(bounds[0], bounds[1], size)]
    raise UsageError(
        f"bounds must be (lower, upper), a (low, high) pair for each of the {size} parameters, "
        f"or have lb and ub, got {shown(bounds)}"
    )


def _means_pairs(bounds: Any, sides: Box, pairs: Box) -> bool:
    """Choose between two valid readings. SciPy's users write a list of tuples, and ours a tuple of lists or arrays."""
    holds_tuples = all(isinstance(item, tuple) for item in bounds)
    if sides.fixes_none:
        return pairs.fixes_none and isinstance(bounds, list) and holds_tuples
    return holds_tuples or not isinstance(bounds, tuple)


def _box(lower: Any, upper: Any, size: int) -> Box:
    return Box(_side("lower", lower, -np.inf, size), _side("upper", upper, np.inf, size))


def _side(name: str, value: Any, no_bound: float, size: int) -> Array:
    side = real_array(f"the {name} side of bounds", no_bound if value is None else value)
    if side.shape not in ((), (1,), (size,)):
        raise UsageError(f"the {name} side of bounds must be one number or {size}, got shape {side.shape}")
    return side if side.shape == (size,) else side.reshape(())


def _length(value: Any) -> int | None:
    """None for all but a list, a tuple or an array."""
    is_sequence = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)
    return len(value) if is_sequence else None


def _is_two_by_two(sides: Any) -> bool:
    return [_length(side) for side in sides] == [2, 2]


def _as_text(box: Box) -> str:
    return f"dict(lb={box.lower.tolist()}, ub={box.upper.tolist()})"
