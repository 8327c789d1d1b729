"""Random keys by address. A key is a hash of the run's seed, a purpose, the generation and an index.

No random stream is passed around, so an episode gets the same seed whichever worker runs it, and whenever.
"""

import enum

import numpy as np
from numpy.typing import ArrayLike, NDArray

from es_native.randomness import fill_keys

SEED_MASK = 2**31 - 1  # Every simulator accepts a seed of 31 bits.


class Purpose(enum.IntEnum):
    """Each use of randomness has addresses of its own. The numbers decide what a seed gives, so they never change."""

    WEIGHTS = 0
    TRAINING = 1
    ACTION_NOISE = 2
    EVALUATION = 3
    FINAL_EVALUATION = 4
    RESTART = 5
    WHITENING = 6


def keys(seed: int, purpose: Purpose, generation: int, indices: ArrayLike) -> NDArray[np.int64]:
    """A random key of 63 bits for each index."""
    result = np.array(indices, np.int64)
    fill_keys(seed, int(purpose), generation, result, result)  # The kernel replaces each index by its key.
    return result
