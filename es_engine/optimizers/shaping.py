"""From raw fitness to the scores that an update sees, and from scores to the weights of a gradient."""

from collections.abc import Callable

import numpy as np

from es_engine.arrays import Array
from es_engine.validation import LARGEST
from es_native.ranking import centred_ranks


def finite_scores(fitness: Array) -> Array:
    """Finite numbers in the order of `fitness`, with NaN lowest. Ordinary values stay as they are."""
    if fitness[fitness.argmin()] > -1e300 and fitness[fitness.argmax()] < 1e300:  # false for NaN
        return fitness
    finite = np.isfinite(fitness)
    known = fitness[finite] if finite.any() else np.zeros(1)
    unit = 16.0 if np.abs(known).max() >= 1e300 else 1.0  # makes room beyond the extremes
    low, high = known.min() / unit, known.max() / unit
    gap = max((high - low) / len(known), max(-low, high) * 1e-9) or 1.0
    stand_ins = np.where(fitness > 0, high + gap, np.where(fitness < 0, low - gap, low - 2 * gap))
    return np.where(finite, fitness / unit, stand_ins)


def z_scores(scores: Array) -> Array:
    """Deviations from the mean, in units of the population's standard deviation."""
    lowest, highest = scores.min(), scores.max()
    if lowest == highest:
        return np.zeros(len(scores))
    scaled = (scores - lowest) / (highest - lowest)  # so that the squares neither overflow nor vanish
    scaled -= scaled.sum() / len(scaled)
    return np.asarray(scaled / np.sqrt(scaled @ scaled / len(scaled)))


def raw(scores: Array) -> Array:
    """The scores themselves, short of overflow."""
    return np.clip(scores, -LARGEST, LARGEST)


SHAPINGS: dict[str, Callable[[Array], Array]] = {"ranks": centred_ranks, "zscore": z_scores, "raw": raw}
