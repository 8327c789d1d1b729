"""The score of a run, and a confidence interval for the median score of several seeds."""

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
    last_fifth = max(len(values) // 5, 1)
    count = min(last_fifth, _MOST_EVALUATIONS)
    return float(np.median(values[-count:]))


class ConfidenceInterval(NamedTuple):
    """A range that holds the true value with the probability `confidence`."""

    low: float
    high: float
    confidence: float


def median_interval(values: Sequence[float]) -> ConfidenceInterval:
    """The narrowest interval for the median with 95% confidence, by the sign test.

    That test assumes nothing about the distribution, which matters because returns are often bimodal.
    Five values or fewer cannot reach 95%. They give their whole range, with the confidence that it has.
    """
    ordered = sorted(values)
    dropped = 0
    while _confidence(len(ordered), dropped + 1) >= _CONFIDENCE:
        dropped += 1
    return ConfidenceInterval(ordered[dropped], ordered[-1 - dropped], _confidence(len(ordered), dropped))


def _confidence(count: int, dropped: int) -> float:
    """The probability that the true median lies within `count` sorted values, without `dropped` at each end."""
    # Each value falls below the median as a fair coin does. The interval misses if too few fall on one of the sides.
    misses_on_one_side = sum(math.comb(count, below) for below in range(dropped + 1))
    outcomes: int = 2**count
    return 1 - 2 * misses_on_one_side / outcomes
