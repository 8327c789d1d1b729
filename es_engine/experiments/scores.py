"""One number for how well a run ended, and how sure several seeds make it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_MOST_EVALUATIONS = 20
_CONFIDENCE = 0.95


def final_score(evaluations: ArrayLike) -> float:
    """The median of the last fifth of the evaluations: at least one of them, and at most twenty."""
    values = np.asarray(evaluations, np.float64)
    return float(np.median(values[-min(max(len(values) // 5, 1), _MOST_EVALUATIONS) :]))


class Interval(NamedTuple):
    low: float
    high: float
    confidence: float


def median_interval(values: Sequence[float]) -> Interval:
    """The sign test's interval for the median, which assumes nothing of the distribution: returns are often bimodal.

    It is the narrowest with 95% confidence. Five values or fewer have none, and give their range with its confidence.
    """
    ordered, count = sorted(values), len(values)
    dropped, results = 0, 1  # of the 2**count, those with at most `dropped` values below the median
    while 2 * (more := results + math.comb(count, dropped + 1)) / 2**count <= 1 - _CONFIDENCE:
        dropped, results = dropped + 1, more
    return Interval(ordered[dropped], ordered[-1 - dropped], 1 - 2 * results / 2**count)
