"""From raw fitness to the scores that an update sees, and from scores to the weights of a gradient."""

from collections.abc import Callable

import numpy as np

from es_engine.arrays import Array
from es_engine.validation import LARGEST
from es_native.ranking import centred_ranks

_HUGE = 1e300  # beyond this, there may be no room for a larger finite number


def finite_scores(fitness: Array) -> Array:
    """Finite numbers in the order of `fitness`, with NaN lowest. Ordinary values stay as they are."""
    # On a short array, argmin and argmax are faster than min and max. They find a NaN too, which fails the test.
    if fitness[fitness.argmin()] > -_HUGE and fitness[fitness.argmax()] < _HUGE:
        return fitness
    is_finite = np.isfinite(fitness)
    finite = fitness[is_finite] if is_finite.any() else np.zeros(1)
    unit = 16.0 if np.abs(finite).max() >= _HUGE else 1.0  # dividing by it makes room beyond the extremes
    low, high = finite.min() / unit, finite.max() / unit

    # The other values go one typical gap beyond the extremes, and never so near that rounding loses the gap.
    gap = max((high - low) / len(finite), max(-low, high) * 1e-9)
    if gap == 0:
        gap = 1.0
    scores = fitness / unit
    scores[np.isposinf(fitness)] = high + gap
    scores[np.isneginf(fitness)] = low - gap
    scores[np.isnan(fitness)] = low - 2 * gap
    return scores


def z_scores(scores: Array) -> Array:
    """Distances from the mean, in units of the population's std."""
    lowest, highest = scores.min(), scores.max()
    if lowest == highest:
        return np.zeros(len(scores))
    scaled = (scores - lowest) / (highest - lowest)  # so that the squares neither overflow nor vanish
    scaled -= scaled.sum() / len(scaled)
    return np.asarray(scaled / np.sqrt(scaled @ scaled / len(scaled)))


def raw(scores: Array) -> Array:
    """The scores themselves, clipped so that an update cannot overflow."""
    return np.clip(scores, -LARGEST, LARGEST)


SHAPINGS: dict[str, Callable[[Array], Array]] = {"ranks": centred_ranks, "zscore": z_scores, "raw": raw}
