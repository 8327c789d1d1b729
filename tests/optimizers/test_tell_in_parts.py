"""A generation's results may be told in parts."""

import numpy as np
import pytest
from numpy.testing import assert_equal

import es_engine as es
from es_engine.optimizers import NSES

pytestmark = pytest.mark.filterwarnings("error")

FITNESS = np.array([3, np.nan, 4, 1, 5, 9, 2, 6])
BEHAVIOURS = np.arange(16.0).reshape(8, 2) ** 2


def asked(cls):
    optimizer = cls(np.zeros(3), population=8)
    optimizer.ask()
    return optimizer


def tell(optimizer, indices):
    optimizer.tell(FITNESS[indices], indices, behaviours=BEHAVIOURS[indices])
    return optimizer


def state_after_one_tell(cls):
    optimizer = asked(cls)
    optimizer.tell(FITNESS, behaviours=BEHAVIOURS)
    return optimizer.state()


def test_parts_in_any_order_give_the_same_step_across_asks_and_saves(cls, tmp_path):
    optimizer = asked(cls)
    candidates = np.asarray(optimizer.ask())
    for indices in ([7, 2, 5], [], [1], 4, [6, 0, 3]):
        assert optimizer.generation == 0
        optimizer.save(tmp_path / "optimizer.h5")
        optimizer = es.load_optimizer(tmp_path / "optimizer.h5")
        assert_equal(np.asarray(optimizer.ask()), candidates)
        tell(optimizer, indices)
    assert_equal(optimizer.state(), state_after_one_tell(cls))


def test_a_bad_part_loses_nothing(cls):
    optimizer = tell(asked(cls), [0, 1, 2, 3, 4])
    for fitness, indices, message in [
        ([1, 2], [4, 5], r"repeated: \[4\], missing: \[6, 7\]"),
        ([1, 2], [5, 8], "0 to 7, got 8"),
        ([1, 2], [5], "indices of length 2"),
        ([[1, 2]], [5, 6], "one fitness value for each index"),
        (range(8), None, "needs the indices of the rest"),
    ]:
        with pytest.raises(es.UsageError, match=message):
            optimizer.tell(fitness, indices, behaviours=np.zeros((np.size(fitness), 2)))
    assert_equal(tell(optimizer, [5, 6, 7]).state(), state_after_one_tell(cls))


def test_behaviours_keep_their_length_between_parts():
    with pytest.raises(es.UsageError, match="keep their length of 2, got 3"):
        tell(asked(NSES), [0]).tell([1], [1], behaviours=[[0, 0, 0]])


def test_growth_keeps_the_parts_and_a_skip_drops_them():
    optimizer = tell(asked(es.SNES), [0, 1, 2, 3])
    optimizer.grow()
    optimizer.tell(range(12), range(4, 16))
    assert optimizer.evaluations == 16
    optimizer.ask()
    tell(optimizer, [0]).skip()
    optimizer.ask()
    assert tell(optimizer, np.arange(8)).generation == 3


def test_results_may_be_the_views_of_a_dict():
    optimizer = es.CMAES([0, 0], population=3)
    best = optimizer.ask()[1]
    results = {2: 5.0, 1: 3.0, 0: 4.0}
    optimizer.tell(results.values(), results.keys())
    assert optimizer.best.tolist() == best.tolist()
