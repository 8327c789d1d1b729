"""Weights by ranking, and their ties."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from es_native.ranking import by_ranking, centred_ranks


def test_ties_get_the_same_ranking():
    assert centred_ranks(np.array([1.0, 1, 1, 5])).tolist() == [-1 / 6, -1 / 6, -1 / 6, 1 / 2]


def test_equal_values_are_exactly_zero():
    for count in (1, 2, 7, 1000):
        assert not centred_ranks(np.full(count, 0.1)).any()


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(allow_nan=False) | st.sampled_from([0.0, -0.0, 1.0]), min_size=2, max_size=40))
def test_matches_counting(numbers):
    values = np.array(numbers)
    below = (values[:, None] > values).sum(axis=1)
    up_to = (values[:, None] >= values).sum(axis=1)
    np.testing.assert_allclose(centred_ranks(values), (below + up_to - 1) / 2 / (len(values) - 1) - 0.5, atol=1e-15)

    weights = np.sqrt(np.arange(len(values)))
    expected = [weights[first:last].mean() for first, last in zip(below, up_to, strict=True)]
    np.testing.assert_allclose(by_ranking(values, weights), expected)
