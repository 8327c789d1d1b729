"""Whether a run's return is still rising, or has stopped."""

import enum
import math

import numpy as np

from es_engine.arrays import Array

_MOST_POINTS = 2000
_FEWEST_POINTS = 5  # in a quarter of the run
_STANDARD_ERRORS = 3  # a smaller gain may be noise
_LEAST_GAIN = 0.03  # of the return, or of its whole range if that is smaller


class Trend(enum.Enum):
    """How a run stands."""

    RISING = enum.auto()  # its last quarter is better than the one before
    STALLED = enum.auto()  # its last quarter is no better than either of the two before
    UNCLEAR = enum.auto()


class ReturnHistory:
    """The mean return against the steps, thinned so that its size has a bound."""

    def __init__(self) -> None:
        self._points: list[tuple[int, float]] = []
        self._stride = 1  # generations for each point
        self._generations = 0

    def add(self, timesteps: int, mean_return: float) -> None:
        self._generations += 1
        if self._generations % self._stride == 0:
            self._points.append((timesteps, mean_return))
        if len(self._points) >= _MOST_POINTS:
            self._points = self._points[1::2]
            self._stride *= 2

    def trend(self) -> Trend:
        """The quarters are those of all steps. A resumed run has no points for its earlier part."""
        if not self._points:
            return Trend.UNCLEAR
        steps, returns = np.array(self._points).T
        quarter_numbers = np.ceil(4 * steps / max(steps[-1], 1))
        second, third, last = (returns[quarter_numbers == number] for number in (2, 3, 4))
        if min(len(third), len(last)) < _FEWEST_POINTS:
            return Trend.UNCLEAR
        with np.errstate(all="ignore"):  # Returns may be too large to square.
            least_gain = _LEAST_GAIN * min(abs(last.mean()), np.ptp(returns))
            if _is_better(last, third, least_gain):
                return Trend.RISING
            if len(second) < _FEWEST_POINTS or _is_better(last, second, least_gain):
                return Trend.UNCLEAR
        return Trend.STALLED


def _is_better(later: Array, earlier: Array, least_gain: float) -> bool:
    standard_error = math.hypot(_standard_error(later), _standard_error(earlier))
    return bool(later.mean() - earlier.mean() > max(least_gain, _STANDARD_ERRORS * standard_error))


def _standard_error(returns: Array) -> float:
    """From the differences of neighbours, so that a rise does not count as noise."""
    return float(np.diff(returns).std() / math.sqrt(2 * len(returns)))
