"""Constraints g(x) ≤ 0 by an augmented Lagrangian (Atamna, Auger and Hansen 2017; Dufossé and Hansen 2021).

The optimizer ranks its candidates by f + Σ(λg + μg²/2), where g is cut off below at -λ/μ. The multipliers λ approach
the constraints' true prices, so the penalties μ can stay small, and the optimum is a smooth one. The rule for μ, and
the margins, are es-engine's own. They compare each constraint with its std among the candidates, so units never matter.
"""

import math
from statistics import NormalDist
from typing import ClassVar

import numpy as np

from es_engine.arrays import Array
from es_engine.optimizers.stateful import Stateful
from es_engine.storage.records import Stored

# These were chosen on instances 1 and 2 of COCO's bbob-constrained suite.
_MULTIPLIER_DAMPING = 5
_FEASIBLE_FRACTION = 0.15  # of the candidates, at which the margins aim
_STD_SMOOTHING = 0.2
_OFFSET_SMOOTHING = 0.3
_LARGEST_OFFSET = 3.0  # stds
_WANTED_OFFSET = 0.4  # stds. A penalty rises while the centre stays further than this from its boundary.
_LEAST_WEIGHT = 4.0  # of a penalty, beside one dimension's part of the differences between the costs
_LEAST_RISE = 0.3  # of a penalty that has less weight, as a fraction of the fastest rise
_PENALTY_RATE = 0.3  # in one dimension
_STD_PER_MEDIAN_DISTANCE = 1.48  # of a normal distribution
_LARGEST_COEFFICIENT = 1e100  # Where no point is feasible, λ and μ would grow without end.


class AugmentedLagrangian(Stateful):
    """Turns values and constraints into one cost for each candidate, and adapts its coefficients to them."""

    stored: ClassVar[Stored] = {
        "multipliers": "_multipliers",
        "penalties": "_penalties",
        "stds": "_stds",
        "offsets": "_offsets",
    }

    def __init__(self, count: int, dimension: int, has_discrete: bool) -> None:
        self.count = count
        self._dimension = dimension
        self._has_discrete = has_discrete
        self._multipliers = np.zeros(count)  # λ
        self._penalties = np.zeros(count)  # μ, or 0 until a constraint has shown its scale
        self._stds = np.zeros(count)  # of each constraint within a generation, as a moving average
        self._offsets = np.zeros(count)  # from each boundary to the centre, in stds, as a moving average

    @np.errstate(all="ignore")
    def costs(self, values: Array, constraints: Array) -> Array:
        """Lower is better in `values` and in the result. Call it once for each generation."""
        is_usable = np.isfinite(values) & np.isfinite(constraints).all(axis=1)
        if is_usable.sum() < 2:
            return _with_undefined_last(values + np.where((constraints > 0).any(axis=1), np.inf, 0), constraints)
        usable = constraints[is_usable]
        self._initialise(values[is_usable], usable)
        means, stds = self._means_and_stds(usable)
        self._stds += _STD_SMOOTHING * (stds - self._stds)
        margins = self._margins()
        costs = values + self._terms(constraints + margins)
        self._adapt(means + margins, _spread(costs[is_usable]))
        return costs if is_usable.all() else _with_undefined_last(costs, constraints)

    def _initialise(self, values: Array, constraints: Array) -> None:
        """Begin with penalties that weigh about as much as f does, whatever the units."""
        is_new = self._penalties == 0
        if not is_new.any():
            return
        stds = constraints.std(axis=0)
        scales = np.where(stds > 0, stds, constraints.max(axis=0))
        is_new &= scales > 0
        penalties = (_spread(values) or 1.0) / (self._dimension * scales**2)
        self._penalties[is_new] = penalties[is_new]
        self._stds[is_new] = stds[is_new]

    def _means_and_stds(self, constraints: Array) -> tuple[Array, Array]:
        """A few candidates always try other discrete values. They must not count, or the margins would never vanish."""
        if not self._has_discrete:
            return constraints.mean(axis=0), constraints.std(axis=0)
        medians = np.median(constraints, axis=0)
        return medians, _STD_PER_MEDIAN_DISTANCE * np.median(np.abs(constraints - medians), axis=0)

    def _margins(self) -> Array:
        """How far inside each constraint the search aims.

        A centre that lies on k boundaries has one feasible candidate in 2^k. The margins keep that fraction useful, and
        they vanish with the steps.
        """
        active = max(1, min(self._dimension, int(np.count_nonzero(self._multipliers))))
        return max(0.0, NormalDist().inv_cdf(_FEASIBLE_FRACTION ** (1 / active))) * self._stds

    def _terms(self, constraints: Array) -> Array:
        cutoffs = np.where(self._penalties > 0, -self._multipliers / self._penalties, 0)
        g = np.maximum(constraints, cutoffs)
        terms = np.where(np.isposinf(g), np.inf, g * (self._multipliers + self._penalties / 2 * g))
        total: Array = terms.sum(axis=1)
        return total

    def _adapt(self, g: Array, cost_spread: float) -> None:
        """`g` is each constraint at the centre, with its margin."""
        is_active = self._penalties * g > -self._multipliers
        self._multipliers += self._penalties * g / _MULTIPLIER_DAMPING
        self._multipliers.clip(0, _LARGEST_COEFFICIENT, out=self._multipliers)

        offsets = np.nan_to_num(g / self._stds).clip(-_LARGEST_OFFSET, _LARGEST_OFFSET)
        self._offsets += _OFFSET_SMOOTHING * (offsets - self._offsets)
        rises = np.minimum(np.abs(self._offsets) - _WANTED_OFFSET, 1)
        is_too_light = self._penalties * self._stds**2 < _LEAST_WEIGHT * cost_spread / self._dimension
        rises[is_too_light] = np.maximum(rises[is_too_light], _LEAST_RISE)
        self._penalties[is_active] *= np.exp(_PENALTY_RATE / math.sqrt(self._dimension) * rises[is_active])
        np.minimum(self._penalties, _LARGEST_COEFFICIENT, out=self._penalties)


def _with_undefined_last(costs: Array, constraints: Array) -> Array:
    """A function may have no value where a constraint is violated. The violation then still shows the way."""
    violations = constraints.clip(min=0).sum(axis=1)
    is_guided = (np.isnan(costs) | np.isposinf(costs)) & (violations > 0) & np.isfinite(violations)
    if not is_guided.any():
        return costs
    worst = costs[np.isfinite(costs)].max(initial=0)
    return np.where(is_guided, worst + (worst or 1) * (1 + violations / violations[is_guided].max()), costs)


def _spread(values: Array) -> float:
    """The distance between the quartiles, or else between the extremes."""
    ordered = np.sort(values)
    quarter = len(ordered) // 4
    return float(ordered[-1 - quarter] - ordered[quarter]) or float(ordered[-1] - ordered[0])
