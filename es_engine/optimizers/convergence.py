"""When a search that adapts its own step size has ended. The criteria follow Hansen's CMA-ES tutorial, appendix B.3.

All criteria are relative, so that the units of the fitness and of the parameters do not matter.
"""

from collections.abc import Iterator
from statistics import median
from typing import ClassVar

from es_engine.arrays import Array
from es_engine.optimizers.stateful import Stateful
from es_engine.storage.records import Stored
from es_engine.validation import LARGEST

SMALLEST_STD = 1e-200  # so that a search that goes on after its end stays finite
_LONGEST_WINDOW = 2000  # generations
_FITNESS_TOLERANCE = 1e-13
_STAGNATION_INTERVAL = 10  # generations between two tests for stagnation, whose medians are slow


class FailureReason(str):
    """A reason to stop that says that the search broke down. Any other reason says that it has finished."""

    __slots__ = ()


def came_to_rest(reasons: list[str]) -> bool:
    """Whether `stop()` gave at least one reason, and none of them is a failure."""
    return bool(reasons) and not any(map(_is_failure, reasons))


def _is_failure(reason: str) -> bool:
    """A user's own `stop()` gives plain strings, in the documented form "name: explanation"."""
    return isinstance(reason, FailureReason) or reason.partition(":")[0] in ("failed", "divergence")


class Convergence(Stateful):
    """Follows one descent, from its start to a reason to stop or restart."""

    stored: ClassVar[Stored] = {
        "age": "age",
        "_tops": "_best_scores",
        "_medians": "_median_scores",
        "_settled": "_converged_generations",
        "_stagnant": "_stagnant_generations",
    }

    def __init__(self, dimension: int, sigma: float) -> None:
        self.age = 0  # generations that took a step
        self._dimension = dimension
        self._first_sigma = sigma
        self._best_scores: list[float] = []  # one for each generation
        self._median_scores: list[float] = []
        self._converged_generations = 0
        self._stagnant_generations = 0

    def record(self, scores: Array) -> bool:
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
        self._converged_generations = window if self._has_converged(worst, best, window) else 0

        long_window = min(max(110 + window, self.age // 5), _LONGEST_WINDOW)
        if self.age >= long_window and self.age % _STAGNATION_INTERVAL == 0:
            gain = max(_gain(self._best_scores[-long_window:]), _gain(self._median_scores[-long_window:]))
            self._stagnant_generations = long_window if gain <= 0 else 0
        return True

    def reasons(self, largest_std: float) -> Iterator[str]:
        """The reasons to stop, given the largest standard deviation of the candidates."""
        if self._converged_generations:
            yield f"fitness converged: it has been the same to 13 digits for {self._converged_generations} generations"
        if largest_std < 1e-12 * self._first_sigma:
            yield f"steps converged: they have shrunk to {largest_std:.1e}, from sigma {self._first_sigma:g}"
        if self._stagnant_generations:
            yield (
                f"stagnation: no gain over {self._stagnant_generations} generations; "
                "for noisy fitness, raise the population"
            )
        if largest_std > min(1e20 * self._first_sigma, LARGEST / 2):
            yield FailureReason(
                f"divergence: steps have grown to {largest_std:.1e}; check the direction, and that an optimum exists"
            )

    def _has_converged(self, worst: float, best: float, window: int) -> bool:
        """Whether this generation's scores, and the best scores of the last `window` generations, are all alike."""
        tolerance = _FITNESS_TOLERANCE * abs(best)
        if self.age < window or best - worst >= tolerance:
            return False
        recent = self._best_scores[-window:]
        return max(recent) - min(recent) < tolerance


def _gain(history: list[float]) -> float:
    """The median of the last 30% of the history, minus that of the first 30%."""
    count = len(history) * 3 // 10
    return median(history[-count:]) - median(history[:count])
