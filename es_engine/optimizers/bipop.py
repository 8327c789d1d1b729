"""BIPOP (Hansen 2009): restarts take turns between ever larger populations and small ones with short steps.

A large descent averages over many local optima, which suits a function with a global trend. Small ones suit a function
without. These things differ from the paper, and were chosen on the first instances of COCO's bbob and bbob-mixint:

- A large descent starts at the mean of x0 and of the ends of the earlier large ones, and with shorter steps each time,
  as in NBIPOP (Loshchilov, Schoenauer and Sebag 2012).
- The two kinds do not get equal numbers of evaluations. Small ones get more after a large one that gained nothing.
- A small one starts at a random point around x0. The paper draws it from a box, which a search need not have.
- A descent is given up once it cannot catch up with an earlier one: see `Convergence.cannot_catch_up`.
"""

import math
from typing import ClassVar, NamedTuple

import numpy as np

from es_engine.arrays import Array
from es_engine.optimizers.stateful import Stateful
from es_engine.storage.records import Stored

_GROWTH = 2.5  # of the population, from one large descent to the next
_SHRINKAGE = 1.35  # of its first steps
# The evaluations that the small descents get for each one of a large descent.
_SMALL_AFTER_GAIN = 0.3  # if that has improved on the best value, which is a sign of a trend
_SMALL_AFTER_GAIN_IF_DISCRETE = 1.5  # Integers and choices add local optima without a trend.
_SMALL_AFTER_NO_GAIN = 2.0
_LEAST_GAIN = 1e-9  # relative
_LONGEST_SMALL = 0.5  # of the evaluations of the latest large descent
_START_STD = 1.3  # of a small descent's start, in first stds


class Descent(NamedTuple):
    """How a restart begins."""

    centre: Array
    stds: float | Array
    population: int


class Bipop(Stateful):
    """Plans the descents. The first one counts as a large one, but earns the small ones no evaluations."""

    stored: ClassVar[Stored] = {
        "first_stds": "first_stds",
        "large_restarts": "large_restarts",
        "best_score": "best_score",
        "large_ends": "_large_ends",
        "is_small": "is_small",
        "began": "_began",
        "credit": "_credit",
        "last_large": "_last_large",
    }

    def __init__(self, population: int, stds: float | Array, has_discrete: bool) -> None:
        self.first_stds = stds
        self.large_restarts = 0
        self.best_score = -math.inf  # of the descents that have ended
        self._first_population = population
        self._small_after_gain = _SMALL_AFTER_GAIN_IF_DISCRETE if has_discrete else _SMALL_AFTER_GAIN
        self._large_ends: list[Array] = []
        self.is_small = False  # the present descent is
        self._began = 0  # the evaluations before the present descent
        self._credit = 0.0  # the evaluations that small descents may still begin to use
        self._last_large = 0  # the evaluations of the latest large descent

    def is_overdue(self, evaluations: int) -> bool:
        """Whether this is a small descent that has had its part of the evaluations."""
        return self.is_small and evaluations - self._began > _LONGEST_SMALL * self._last_large

    @property
    def settled_per_gap(self) -> float:
        """How soon the present descent is given up. A large one gets longer, as it may be following a slow valley."""
        return 0.1 if self.is_small else 0.02

    def end_descent(self, evaluations: int, best_score: float, centre: Array) -> None:
        """`evaluations` and `best_score` are those of the whole search."""
        spent = evaluations - self._began
        self._began = evaluations
        has_gained = best_score - self.best_score > _LEAST_GAIN * abs(best_score)
        self.best_score = best_score
        if self.is_small:
            self._credit -= spent
            return
        if self.large_restarts:
            self._credit += (self._small_after_gain if has_gained else _SMALL_AFTER_NO_GAIN) * spent
        self._last_large = spent
        self._large_ends.append(centre)

    def next_descent(self, x0: Array, rng: np.random.Generator, has_failed: bool) -> Descent:
        """If every candidate has failed at a random start, the next one is near a point where they did not."""
        self.is_small = self._credit > 0
        if self.is_small:
            centre = x0 + _START_STD * self.first_stds * rng.standard_normal(len(x0))
            if has_failed:
                centre = self._large_ends[-1]
            u, v = rng.random(2).tolist()
            return Descent(centre, self.first_stds * 0.01**v, self._population(self.large_restarts * u**2))
        self.large_restarts += 1
        centre = np.mean([x0, *self._large_ends], axis=0)
        stds = self.first_stds / _SHRINKAGE**self.large_restarts
        return Descent(centre, stds, self._population(self.large_restarts))

    def _population(self, growths: float) -> int:
        return int(self._first_population * math.pow(_GROWTH, growths))
