"""A box for the candidates, and two ways of keeping them in it."""

import numpy as np
from numpy.typing import DTypeLike

from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.optimizers.bounds_forms import Box

_MARGINS_PER_SIZE = 20  # a margin is a twentieth of the box's width, or of 1 + |bound| if that is less


class Bounds:
    """The box in which the candidates must lie.

    `lower` and `upper` are float64, each one number or one for each parameter, and exact in the candidates' type.
    Where they are equal, the parameter is fixed.
    """

    @np.errstate(all="ignore")  # a side may be open, or beyond the range of float32
    def __init__(self, box: Box, dtype: DTypeLike) -> None:
        self.lower = _rounded_inwards(box.lower, -np.inf, dtype)
        self.upper = _rounded_inwards(box.upper, np.inf, dtype)
        is_fixed = box.lower == box.upper
        if is_fixed.any():
            nearest = box.lower.astype(dtype)
            self.lower = np.where(is_fixed, nearest, self.lower)
            self.upper = np.where(is_fixed, nearest, self.upper)
        if not Box(self.lower, self.upper).is_valid:
            raise UsageError(f"bounds leave a parameter no {np.dtype(dtype)} value; widen them, or make x0 float64")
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
        if ((points >= self.lower + below) & (points <= self.upper - above)).all():  # as most are, late in a search
            return
        with np.errstate(all="ignore"):  # an open side gives NaN in branches that are not taken
            low, high = self.lower - below, self.upper + above
            x = _reflect(points.astype(np.float64), low, high)
            folded = np.where(x < self.lower + below, self.lower + (x - low) ** 2 / (4 * below), x)
            points[...] = np.where(x > self.upper - above, self.upper - (high - x) ** 2 / (4 * above), folded)
        self.clip(points)  # rounding may have left a point just outside

    def unfold(self, point: Array) -> Array:
        """A point that `fold` maps to this point of the box."""
        below, above = self._lower_margin, self._upper_margin
        with np.errstate(all="ignore"):
            near_lower = self.lower - below + 2 * np.sqrt(below * (point - self.lower))
            near_upper = self.upper + above - 2 * np.sqrt(above * (self.upper - point))
        unfolded = np.where(point > self.upper - above, near_upper, point)
        return np.where(point < self.lower + below, near_lower, unfolded)

    def _margin(self, side: Array) -> Array:
        size = 1 + np.where(np.isfinite(side), np.abs(side), 0)
        margin = np.minimum(self.width, size) / _MARGINS_PER_SIZE
        return np.where(margin > 0, margin, size)  # for a fixed parameter, any margin will do that is not zero


def _reflect(x: Array, low: Array, high: Array) -> Array:
    """Bring x between `low` and `high`, as two mirrors there would."""
    period = 2 * (high - low)
    is_outside = (x < low) | (x > high)
    x = np.where(np.isfinite(period) & is_outside, low + (x - low) % period, x)
    reflected = np.where(x < low, 2 * low - x, x)
    return np.where(x > high, 2 * high - x, reflected)


def _rounded_inwards(side: Array, outward: float, dtype: DTypeLike) -> Array:
    """One side of the box, exact in the candidates' type. `outward` is the infinity on that side."""
    rounded = side.astype(dtype)
    outside = rounded < side if outward < 0 else rounded > side
    return np.where(outside, np.nextafter(rounded, -outward), rounded).astype(np.float64)
