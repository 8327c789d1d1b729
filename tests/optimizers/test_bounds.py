"""The smooth map from all of space onto a box."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from es_engine.optimizers.bounds import Bounds
from es_engine.optimizers.bounds_forms import Box


@settings(derandomize=True, deadline=None, database=None)
@given(st.floats(-1e3, 1e3), st.floats(1e-3, 1e3), st.sampled_from([None, "lower", "upper"]))
def test_the_fold_is_continuous_stays_inside_and_can_be_undone(lower, width, open_side):
    low = -np.inf if open_side == "lower" else lower
    high = np.inf if open_side == "upper" else lower + width
    bounds = Bounds(Box(np.array(low), np.array(high)), float)
    line = np.linspace(lower - 5 * width, lower + 6 * width, 2001)
    folded = line.copy()
    bounds.fold(folded)
    assert bounds.lower <= folded.min() <= folded.max() <= bounds.upper
    assert np.abs(np.diff(folded)).max() <= 1.001 * (line[1] - line[0])

    back = bounds.unfold(folded)
    bounds.fold(back)
    np.testing.assert_allclose(back, folded, atol=1e-9)
