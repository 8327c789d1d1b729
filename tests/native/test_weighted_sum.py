"""Sums over windows of the noise table against NumPy."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from es_native.weighted_sum import ROWS, add_windows, squared_lengths

TABLE = np.random.default_rng(0).standard_normal(2000, np.float32)
TABLE.flags.writeable = False


def windows(size, count):
    offsets = np.random.default_rng(size).integers(len(TABLE) - size + 1, size=count)
    return offsets, np.array([TABLE[offset : offset + size] for offset in offsets], float)


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(1, 300), st.integers(1, 5), st.booleans(), st.floats(0, 1))
def test_sum_matches_numpy_and_slices_keep_every_bit(size, passes, squared, fraction):
    offsets, matrix = windows(size, passes * ROWS)
    weights = np.random.default_rng(passes).uniform(-1, 1, len(offsets)).astype(np.float32)
    whole, sliced = np.zeros((2, size), np.float32)
    add_windows(TABLE, offsets, weights, squared, whole)
    np.testing.assert_allclose(whole, weights @ (matrix**2 if squared else matrix), atol=2e-5)

    cut = int(fraction * size)
    add_windows(TABLE, offsets, weights, squared, sliced[:cut])
    add_windows(TABLE[cut:], offsets, weights, squared, sliced[cut:])
    np.testing.assert_array_equal(sliced, whole)


def test_squared_lengths():
    offsets, matrix = windows(133, 7)
    lengths = np.empty(7)
    squared_lengths(TABLE, offsets, 133, lengths)
    np.testing.assert_allclose(lengths, (matrix**2).sum(axis=1), rtol=1e-13)
