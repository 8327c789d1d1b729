"""A box for the candidates, and two ways of keeping them in it."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.validation import real_array, shown

_MARGINS_PER_SIZE = 20  # a margin is a twentieth of the box's width, or of 1 + |bound| if that is less


class Bounds:
    """The box in which the candidates must lie.

    `lower` and `upper` are float64, each one number or one for each parameter, and exact in the candidates' type.
    """

    def __init__(self, bounds: Any, size: int, dtype: DTypeLike) -> None:
        is_sequence = isinstance(bounds, list | tuple) or (isinstance(bounds, np.ndarray) and bounds.ndim > 0)
        if not is_sequence or len(bounds) != 2:
            raise _refusal(", each a number, an array or None", bounds)
        lower, upper = bounds
        self.lower = _side("lower", lower, -np.inf, size, dtype)
        self.upper = _side("upper", upper, np.inf, size, dtype)
        if not (self.lower < self.upper).all():
            raise _refusal(" with lower < upper everywhere", bounds)
        if size == 2 and self._is_also_valid_for_scipy(bounds):
            raise _refusal(" as a tuple, where a list of two pairs is ambiguous", bounds)
        with np.errstate(over="ignore"):
            self.width = self.upper - self.lower
        self._lower_margin = self._margin(self.lower)
        self._upper_margin = self._margin(self.upper)

    def clip(self, points: Array) -> None:
        """Move each point, in place, to the nearest one in the box."""
        np.clip(points, self.lower, self.upper, out=points)

    def fold(self, points: Array) -> None:
        """Map all of space smoothly onto the box, in place, leaving most of the box where it is.

        Space is reflected at a margin beyond each bound, and a parabola joins the turning point to the identity. An
        optimum on the boundary then looks like an ordinary smooth one, where clipping would make a plateau.
        """
        below, above = self._lower_margin, self._upper_margin
        with np.errstate(invalid="ignore", over="ignore"):  # an open side gives NaN in branches that are not taken
            low, high = self.lower - below, self.upper + above
            x = _reflect(points.astype(np.float64), low, high)
            folded = np.where(x < self.lower + below, self.lower + (x - low) ** 2 / (4 * below), x)
            points[...] = np.where(x > self.upper - above, self.upper - (high - x) ** 2 / (4 * above), folded)
        self.clip(points)  # rounding may have left a point just outside

    def unfold(self, point: Array) -> Array:
        """A point that `fold` maps to this point of the box."""
        below, above = self._lower_margin, self._upper_margin
        with np.errstate(invalid="ignore", over="ignore"):
            near_lower = self.lower - below + 2 * np.sqrt(below * (point - self.lower))
            near_upper = self.upper + above - 2 * np.sqrt(above * (self.upper - point))
        unfolded = np.where(point > self.upper - above, near_upper, point)
        return np.where(point < self.lower + below, near_lower, unfolded)

    def _is_also_valid_for_scipy(self, bounds: Any) -> bool:
        """Whether the bounds of two parameters could as well mean SciPy's [(low, high), (low, high)]."""
        if not (isinstance(bounds, list) and all(isinstance(side, tuple) for side in bounds)):
            return False
        return bool(self.lower[0] < self.lower[1] and self.upper[0] < self.upper[1])

    def _margin(self, side: Array) -> Array:
        size = 1 + np.where(np.isfinite(side), np.abs(side), 0)
        margin: Array = np.minimum(self.width, size) / _MARGINS_PER_SIZE
        return margin


def _reflect(x: Array, low: Array, high: Array) -> Array:
    """Bring x between `low` and `high`, as two mirrors there would."""
    period = 2 * (high - low)
    is_outside = (x < low) | (x > high)
    x = np.where(np.isfinite(period) & is_outside, low + (x - low) % period, x)
    reflected = np.where(x < low, 2 * low - x, x)
    return np.where(x > high, 2 * high - x, reflected)


def _refusal(expected: str, bounds: Any) -> UsageError:
    return UsageError(
        f"bounds must be (lower, upper){expected}, got {shown(bounds)}; for SciPy's pairs, pass np.transpose(pairs)"
    )


def _side(name: str, value: Any, outward: float, size: int, dtype: DTypeLike) -> Array:
    """One side of the box, rounded inwards to the candidates' type. `outward` is the infinity on that side."""
    side = real_array(f"the {name} side of bounds", outward if value is None else value)
    if side.shape not in ((), (size,)):
        raise UsageError(f"the {name} side of bounds must be one number or {size}, got shape {side.shape}")
    with np.errstate(over="ignore"):
        rounded = side.astype(dtype)
    outside = rounded < side if outward < 0 else rounded > side
    return np.where(outside, np.nextafter(rounded, -outward), rounded).astype(np.float64)
