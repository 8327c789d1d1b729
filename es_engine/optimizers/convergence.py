"""When a search that adapts its own step size has ended. The criteria follow Hansen's CMA-ES tutorial, appendix B.3.

All are relative, so that the units of the fitness and of the parameters do not matter.
"""

from collections.abc import Iterator
from statistics import median

import numpy as np

from es_engine.arrays import Array
from es_engine.optimizers.stateful import Stateful
from es_engine.validation import LARGEST

SMALLEST = 1e-200  # of a step size, so that a search that goes on after its end stays finite
_LONGEST_WINDOW = 2000  # generations


def came_to_rest(reasons: list[str]) -> bool:
    """Whether these reasons to stop are those of a finished descent, rather than of a broken one or of none."""
    return bool(reasons) and not any(reason.startswith(("failed:", "divergence:")) for reason in reasons)


class Convergence(Stateful):
    """Follows one descent, from its start to a reason to stop or restart."""

    saved = ("age", "_tops", "_medians", "_settled", "_stagnant")

    def __init__(self, dimension: int, sigma: float) -> None:
        self.age = 0  # generations that took a step
        self._dimension = dimension
        self._first_sigma = sigma
        self._tops: list[float] = []
        self._medians: list[float] = []
        self._settled = self._stagnant = 0  # the generations over which this was seen, or 0

    def record(self, scores: Array) -> bool:
        """Note one generation, unless all its scores are equal. Return whether they differ."""
        ordered = np.sort(scores)
        worst, top = float(ordered[0]), float(ordered[-1])
        if worst == top:
            return False
        self.age += 1
        self._tops.append(top)
        self._medians.append(float(ordered[len(ordered) // 2]))
        del self._tops[:-_LONGEST_WINDOW], self._medians[:-_LONGEST_WINDOW]

        window = min(10 + 30 * self._dimension // len(scores), _LONGEST_WINDOW)
        tolerance = 1e-13 * abs(top)
        self._settled = 0
        if self.age >= window and top - worst < tolerance:
            recent = self._tops[-window:]
            self._settled = window if max(recent) - min(recent) < tolerance else 0

        window = min(max(110 + window, self.age // 5), _LONGEST_WINDOW)
        if self.age >= window and self.age % 10 == 0:
            part = window * 3 // 10
            gains = (median(past[-part:]) - median(past[-window:][:part]) for past in (self._tops, self._medians))
            self._stagnant = window if max(gains) <= 0 else 0
        return True

    def reasons(self, widest: float) -> Iterator[str]:
        """`widest` is the largest standard deviation of the candidates."""
        if self._settled:
            yield f"fitness converged: it has been the same to 13 digits for {self._settled} generations"
        if widest < 1e-12 * self._first_sigma:
            yield f"steps converged: they have shrunk to {widest:.1e}, from sigma {self._first_sigma:g}"
        if self._stagnant:
            yield f"stagnation: no gain over {self._stagnant} generations; for noisy fitness, raise the population"
        if widest > min(1e20 * self._first_sigma, LARGEST / 2):
            yield f"divergence: steps have grown to {widest:.1e}; check the direction, and that an optimum exists"
