"""Where a search starts, and with what steps."""

import math
from typing import Any

import numpy as np

from es_engine import validation
from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.forms import Form, tree_form_of
from es_engine.optimizers.bounds import Bounds
from es_engine.optimizers.bounds_forms import with_flat_sides
from es_engine.optimizers.space import Space, is_space
from es_engine.validation import LARGEST

DEFAULT_SIGMA = 0.1  # It is compared by identity, which tells it from a 0.1 that the caller has given.
SIGMA_OF_SPACE = 0.25  # in its place: an algorithm that can shrink its steps should begin by covering the ranges
_LEAST_STD_PER_RANGE = 1e-6
_NO_BOUND = 1e19  # a range as wide as this stands for infinity, as it does in many solvers


def as_vectors(x0: Any, sigma: Any, bounds: Any) -> tuple[Form | None, Any, Any, Any]:
    """The form of x0, and then the three arguments as they are for a search on a vector."""
    if is_space(x0):
        space = Space(x0)
        if bounds is not None:
            raise UsageError("a space cannot go with bounds: each of its parameters has its own")
        return space, space.start_coordinates(), sigma, space.bounds()
    form = tree_form_of(x0)
    if form is None:
        return None, x0, sigma, bounds
    return form, form.row(x0, "x0"), form.per_parameter("sigma", sigma), with_flat_sides(bounds, form.per_parameter)


def starting_point(x0: Any) -> Array:
    centre = validation.real_array("x0", x0)
    if centre.ndim != 1 or not len(centre):
        raise UsageError(f"x0 must be a list or an array of at least one number, got shape {centre.shape}")
    in_range = np.abs(centre) <= LARGEST  # false for NaN
    if not in_range.all():
        raise UsageError(f"x0 must be finite and within ±{LARGEST:g}, with no masked entry, got {centre[~in_range][0]}")
    return centre


def vector_like(centre: Array, point: Any, bounds: Bounds | None) -> Array:
    """Check a point that the user injects."""
    vector = validation.real_array("a point", point)
    if vector.shape != centre.shape or not (np.abs(vector) <= LARGEST).all():
        raise UsageError(
            f"inject takes a list of points of {len(centre)} finite numbers, got {validation.shown(point)}"
        )
    if bounds is not None and ((vector < bounds.lower) | (vector > bounds.upper)).any():
        raise UsageError(f"an injected point must lie within the bounds, got {validation.shown(point)}")
    return vector


def checked_stds(sigma: Any, dimension: int, free: slice | Array) -> Array:
    """A `sigma` with an entry for each parameter. That of a fixed one may well be zero."""
    stds = validation.real_array("sigma", sigma)
    if stds.shape != (dimension,):
        raise UsageError(f"sigma must be one number or {dimension}, got shape {stds.shape}")
    validation.positive("each entry of sigma", stds[free].max())
    validation.positive("each entry of sigma", stds[free].min())
    return stds


def small_population(dimension: int) -> int:
    """The default of the algorithms that adapt their steps: equation 48 of Hansen's CMA-ES tutorial."""
    return 4 + int(3 * math.log(dimension))


def is_float32(x0: Any) -> bool:
    try:
        return bool(np.asarray(x0).dtype == np.float32)
    except (TypeError, RuntimeError):  # from a tensor that only `real_array` can read
        return False


def first_stds(sigma: float | Array, x0: Array, widths: Array) -> float | Array:
    """The candidates' first standard deviation: one number, or one for each parameter, with 0 for a fixed one.

    One `sigma` may suit some parameters and be next to nothing for others. Their effect on the fitness would then be
    lost in rounding before the search could learn their scale, so they get larger steps. A sigma that is too small
    for all alike needs no help.
    """
    is_free = widths > 0
    if not is_free.any():
        return float(np.max(sigma))
    if isinstance(sigma, np.ndarray):
        return np.where(is_free, sigma, 0)
    ranges = np.where(widths < _NO_BOUND, widths, np.abs(x0))
    stds = np.maximum(sigma, _LEAST_STD_PER_RANGE * ranges)
    smallest = stds[is_free].min()
    return sigma if stds[is_free].max() == smallest else np.where(is_free, stds * (sigma / smallest), 0)
