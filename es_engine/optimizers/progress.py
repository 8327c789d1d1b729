"""Whether a search has got anywhere: it has not converged if it stands where it began."""

import math
import sys
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from es_engine.arrays import Array
from es_engine.optimizers.convergence import FITNESS_TOLERANCE
from es_engine.optimizers.reasons import StallReason
from es_engine.optimizers.stateful import Stateful
from es_engine.storage import Tree
from es_engine.storage.records import Stored
from es_engine.validation import LARGEST

_CLEAR_OF_ZERO = 1e3  # standard deviations


class Progress(Stateful):
    """Compares the latest generation with the first one."""

    stored: ClassVar[Stored] = {"first": "_first_median", "gained": "has_gained", "rounded": "_rounded"}

    def __init__(self, x0: Array, stds: float | Array, is_free: bool | Array) -> None:
        """`x0` has the type of the candidates, and `stds` are their first standard deviations."""
        self.has_gained = False  # the latest generation's best is better than the first one's median
        self._first_median: float | None = None
        rounded = np.flatnonzero(is_free & (stds < np.spacing(np.abs(x0))))
        self._rounded = {"indices": rounded, "starts": x0[rounded]}  # the parameters whose first steps round to zero

    @staticmethod
    def assumed_state(has_gained: bool) -> Tree:
        """For a file of release 0.1.0, which does not hold the first generation."""
        first = -sys.float_info.max / 2 if has_gained else None
        return {"first": first, "gained": has_gained, "rounded": {"indices": np.zeros(0, int), "starts": np.zeros(0)}}

    def record(self, fitness: Array, best: float) -> None:
        """Higher is better in `fitness`, which may hold NaN and infinities."""
        if self._first_median is None:
            finite = np.sort(fitness[np.isfinite(fitness)])
            if not len(finite):
                return
            self._first_median = float(finite[(len(finite) - 1) // 2])
        self.has_gained = math.isfinite(best) and best - self._first_median > FITNESS_TOLERANCE * abs(best)

    def rounding_reasons(self, mean: Array) -> Iterator[str]:
        indices = self._rounded["indices"]
        unmoved = indices[mean[indices] == self._rounded["starts"]]
        if len(unmoved):
            value = mean[unmoved[0]]
            yield StallReason(
                f"rounding: parameter {unmoved[0]} never moved, because {mean.dtype} numbers near {value:g} lie "
                f"{np.spacing(abs(value)):.1g} apart; raise sigma, or shift the parameter towards zero"
            )


def neglected_parameters(x0: Array, mean: Array, first_stds: float | Array, stds: Array) -> Array:
    """The indices of the parameters whose steps ended far too small for their size.

    σ can shrink to suit the small parameters before CMA-ES has learnt the scale of the large ones. The effect of these
    is then lost in the rounding of the fitness, and the search comes to rest without them.
    """
    sizes = np.maximum(np.abs(x0), np.abs(mean))
    not_zero = np.flatnonzero((np.abs(mean) > _CLEAR_OF_ZERO * stds) & (stds > 0))
    if not len(not_zero):
        return not_zero
    smallest = not_zero[sizes[not_zero].argmin()]
    shrinkage = np.divide(stds, first_stds, out=np.zeros(len(stds)), where=stds > 0)
    is_large = sizes > 1e6 * sizes[smallest]
    has_little_effect = shrinkage > 1e2 * shrinkage[smallest]
    has_finer_steps = stds < 1e-4 * sizes * (stds[smallest] / sizes[smallest])
    return np.flatnonzero(is_large & has_little_effect & has_finer_steps)


def stds_by_size(x0: Array, mean: Array, first_stds: float | Array, stds: Array) -> Array:
    """First steps for another descent, in proportion to each parameter that has shown its size."""
    sizes = np.maximum(np.abs(x0), np.abs(mean))
    return np.where(sizes > _CLEAR_OF_ZERO * stds, np.minimum(sizes / 10, LARGEST), first_stds)
