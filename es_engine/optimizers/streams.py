"""Random generators that follow from a seed, a generation and a purpose, so that no generator has to be saved."""

import hashlib
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISeedSequence


class _HashedSeed(ISeedSequence):
    """Seeds a generator from the hash of a text, in a fifth of the time of NumPy's `SeedSequence`."""

    def __init__(self, text: str) -> None:
        self._hash = hashlib.shake_128(text.encode())

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return np.frombuffer(self._hash.digest(n_words * np.dtype(dtype).itemsize), dtype)


def generator(seed: int, generation: int, purpose: str) -> np.random.Generator:
    """The generator that belongs to this seed, generation and purpose. Changing a purpose's text changes results."""
    address: Any = _HashedSeed(f"{seed} {generation} {purpose}")
    return np.random.Generator(np.random.PCG64(address))
