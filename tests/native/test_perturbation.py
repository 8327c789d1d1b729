"""Candidates from the noise table against NumPy."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from es_native.perturbation import perturb

TABLE = np.random.default_rng(0).standard_normal(1000, np.float32)
TABLE.flags.writeable = False


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(1, 200), st.sampled_from([np.float32, np.float64]), st.booleans(), st.booleans(), st.integers(0, 5))
def test_equals_numpy_to_the_bit(size, dtype, mirrored, one_scale, start):
    rng = np.random.default_rng(size)
    centre = rng.normal(size=size).astype(dtype)
    scale = rng.random(1 if one_scale else size).astype(dtype)
    offsets = np.append(rng.integers(len(TABLE) - size, size=5), len(TABLE) - size)
    steps = np.array([scale * TABLE[offset : offset + size] for offset in offsets])
    if mirrored:
        steps = np.stack([steps, -steps], axis=1).reshape(-1, size)

    out = np.empty((len(steps) - start, size), dtype)
    perturb(centre, scale, TABLE, offsets, mirrored, start, out)
    np.testing.assert_array_equal(out, (centre + steps)[start:])
