"""Seeds by address: a hash of the run's seed, a purpose, the generation and an index."""

import enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from es_native.randomness import fill_keys

SEED_MASK = 2**31 - 1  # every simulator accepts a seed of 31 bits
SEED_BITS = SEED_MASK


class Purpose(enum.IntEnum):
    """Each use of randomness has addresses of its own. The numbers are part of what a seed means."""

    WEIGHTS = 0
    TRAINING = 1
    ACTION_NOISE = 2
    EVALUATION = 3
    FINAL_EVALUATION = 4
    CLOSING = 4
    RESTART = 5


def keys(seed: int, purpose: Purpose, generation: int, indices: Any) -> NDArray[np.int64]:
    """A random key of 63 bits for each index."""
    found = np.array(indices, np.int64)
    fill_keys(seed, int(purpose), generation, found, found)
    return found
