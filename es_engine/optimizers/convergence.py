"""When a search that adapts its own step size has ended. The criteria follow Hansen's CMA-ES tutorial, appendix B.3.

All criteria are relative, so that the units of the fitness and of the parameters do not matter.
"""

import math
from collections.abc import Callable, Iterator
from statistics import median
from typing import ClassVar

import numpy as np

from es_engine.arrays import Array
from es_engine.optimizers.reasons import FailureReason, StallReason
from es_engine.optimizers.space import Space
from es_engine.optimizers.stateful import Stateful
from es_engine.storage import Tree
from es_engine.storage.records import Stored
from es_engine.validation import LARGEST

SMALLEST_STD = 1e-200  # so that a search that goes on after its end stays finite
FITNESS_TOLERANCE = 1e-13  # of the fitness
_GAIN_TOLERANCE = 1e-11  # of the descent's gain, which an offset in the fitness does not change
_STEP_TOLERANCE = 1e-12  # of the first sigma
_PARAMETER_TOLERANCE = 1e-9  # of a parameter's size
_LAST_STEP_TOLERANCE = 1e-30  # of the first sigma, for a search from zero to zero, which shows no size
_LONGEST_WINDOW = 2000  # generations
_STAGNATION_INTERVAL = 10  # generations between two tests for stagnation, whose medians are slow


class Convergence(Stateful):
    """Follows one descent, from its start to a reason to stop or restart."""

    stored: ClassVar[Stored] = {
        "age": "age",
        "_tops": "_best_scores",
        "_medians": "_median_scores",
        "_settled": "_converged_generations",
        "_stagnant": "_stagnant_generations",
        "start_size": "_start_size",
        "first_sigma": "_first_sigma",
    }

    def __init__(self, start: Array, sigma: float) -> None:
        self.age = 0  # generations that took a step
        self._dimension = len(start)
        self._start_size = float(np.abs(start).max())
        self._first_sigma = sigma
        self._best_scores: list[float] = []  # one for each generation
        self._median_scores: list[float] = []
        self._converged_generations = 0
        self._stagnant_generations = 0

    def load_state(self, tree: Tree) -> None:
        added = {"start_size": self._first_sigma, "first_sigma": self._first_sigma}
        super().load_state(added | tree)  # release 0.1.0 lacks these

    def record(self, scores: Array, space: Space | None) -> bool:
        """Record one generation, unless all its scores are equal. Return whether they differ."""
        ordered = scores.copy()
        ordered.sort()  # faster than np.sort on a short array
        worst, best = float(ordered[0]), float(ordered[-1])
        if worst == best:
            return False
        self.age += 1
        self._best_scores.append(best)
        self._median_scores.append(float(ordered[len(ordered) // 2]))
        del self._best_scores[:-_LONGEST_WINDOW]
        del self._median_scores[:-_LONGEST_WINDOW]

        window = min(10 + 30 * self._dimension // len(scores), _LONGEST_WINDOW)
        if space is not None and space.has_discrete:  # The margins keep sending a few candidates elsewhere.
            worst = self._median_scores[-1]
        self._converged_generations = window if self._has_converged(worst, best, window) else 0

        long_window = min(max(110 + window, self.age // 5), _LONGEST_WINDOW)
        if self.age >= long_window and self.age % _STAGNATION_INTERVAL == 0:
            self._stagnant_generations = long_window if self._gain_over(long_window) <= 0 else 0
        return True

    def reasons(self, centre: Array, largest_std: float, stds: Callable[[], Array]) -> Iterator[str]:
        """The reasons to stop. `stds` computes the candidates' standard deviations, which are seldom needed."""
        if self._converged_generations:
            yield f"fitness converged: it has been the same to 13 digits for {self._converged_generations} generations"
        if largest_std < _STEP_TOLERANCE * self._first_sigma and self._has_fixed_digits(centre, stds):
            yield f"steps converged: they have shrunk to {largest_std:.1e}, from sigma {self._first_sigma:g}"
        if self._stagnant_generations:
            is_only_noise = self.age <= _LONGEST_WINDOW and self._median_scores[-1] < self._best_scores[0]
            kind = StallReason if is_only_noise else str
            yield kind(
                f"stagnation: no gain over {self._stagnant_generations} generations; "
                "for noisy fitness, raise the population"
            )
        if largest_std > min(1e20 * self._first_sigma, LARGEST / 2):
            yield FailureReason(
                f"divergence: steps have grown to {largest_std:.1e}; check the direction, and that an optimum exists"
            )

    def reasons_in_space(self, centre: Array, stds: Array, space: Space) -> Iterator[str]:
        """Only the steps of real parameters can shrink."""
        real_stds = stds[space.is_real]
        largest_std = float(real_stds.max()) if len(real_stds) else self._first_sigma
        return self.reasons(centre[space.is_real], largest_std, lambda: real_stds)

    def reasons_for_stds(self, centre: Array, stds: Array, free: slice | Array, space: Space | None) -> Iterator[str]:
        """For an algorithm that has each parameter's std at hand. `free` selects those that the bounds do not fix."""
        if space is not None:
            return self.reasons_in_space(centre, stds, space)
        return self.reasons(centre[free], stds.max(), lambda: stds[free])

    def is_above(self, rival: float) -> bool:
        """Whether the latest generation has a better score than the rival one."""
        return bool(self._best_scores) and self._best_scores[-1] > rival

    def cannot_catch_up(self, rival: float, settled_per_gap: float, population: int) -> bool:
        """Whether the scores have settled or stagnate well below the `rival` score. It is sure only in most cases.

        They have settled if their recent range is at most `settled_per_gap` of their distance from the rival.
        """
        window = min(10 + 10 * self._dimension // population, _LONGEST_WINDOW)
        if self.age < window:
            return False
        tolerance = settled_per_gap * (rival - self._best_scores[-1])
        if self._best_scores[-1] - self._median_scores[-1] < tolerance:
            recent = self._best_scores[-window:]
            if max(recent) - min(recent) < tolerance:
                return True
        long_window = 3 * (15 + window) // 2
        if self.age < long_window or self.age % (_STAGNATION_INTERVAL // 2):
            return False
        return max(self._best_scores[-long_window:]) < rival and self._gain_over(long_window) <= 0

    def _gain_over(self, generations: int) -> float:
        return max(_gain(self._best_scores[-generations:]), _gain(self._median_scores[-generations:]))

    def may_reach_zero(self) -> bool:
        """Whether the latest scores differ about as much from each other as from zero, as those of an exact fit do."""
        best = max(self._best_scores[-10:], default=0)
        median = min(self._median_scores[-10:], default=0)
        return abs(best) <= 10 * (best - median)

    @np.errstate(under="ignore")
    def _has_fixed_digits(self, centre: Array, compute_stds: Callable[[], Array]) -> bool:
        """Whether the steps are small for the parameters too. The first sigma may have been far too large for them."""
        stds = compute_stds()
        if stds.max() < _LAST_STEP_TOLERANCE * self._first_sigma:
            return True
        sizes = np.abs(centre)
        is_precise = stds <= _PARAMETER_TOLERANCE * sizes
        may_be_zero = sizes < 10 * math.sqrt(self._dimension) * stds
        has_size = stds.max() < _PARAMETER_TOLERANCE * max(sizes.max(), self._start_size)
        return bool(has_size and np.all(is_precise | may_be_zero))

    def _has_converged(self, worst: float, best: float, window: int) -> bool:
        """Whether this generation's scores, and the best scores of the last `window` generations, are all alike."""
        tolerance = max(FITNESS_TOLERANCE * abs(best), math.ulp(0))
        if self.age < window or best - worst >= tolerance:
            return False
        gain = best - self._median_scores[0]
        tolerance = min(tolerance, max(_GAIN_TOLERANCE * gain, 4 * math.ulp(best)))
        recent = self._best_scores[-window:]
        return max(best - worst, max(recent) - min(recent)) < tolerance


def _gain(history: list[float]) -> float:
    """The median of the last 30% of the history, minus that of the first 30%."""
    count = len(history) * 3 // 10
    return median(history[-count:]) - median(history[:count])
