import numpy as np
import pytest

import es_engine as es
from es_engine.rl.replay import Replay, transitions
from es_native.sum_tree import add_up, assign, find


def rows(first, count, **more):
    numbers = np.arange(first, first + count, dtype=np.float32)
    vectors = dict.fromkeys(["observation", "action", "next_observation"], numbers[:, None])
    return vectors | {"reward": numbers, "discount": numbers, **more}


@pytest.mark.parametrize("leaves", [1, 2, 64])
def test_the_sum_tree_agrees_with_a_running_sum(leaves):
    rng = np.random.default_rng(leaves)
    tree, found = np.zeros(2 * leaves), np.empty(200, np.int64)
    tree[leaves:] = priorities = rng.integers(1, 9, leaves).astype(float)
    add_up(tree)
    for _ in range(20):
        indices, values = rng.integers(leaves, size=9), rng.integers(leaves == 1, 3, 9).astype(float)
        indices[-1], values[-1] = 0, 1.0
        assign(tree, indices, values)
        priorities[indices] = values
        masses = rng.integers(2 * priorities.sum(), size=200) / 2
        find(tree, masses, found)
        assert found.tolist() == np.searchsorted(priorities.cumsum(), masses, "right").tolist()
        find(tree, np.full(200, tree[1]), found)  # where rounding may put a mass
        assert found[0] == np.flatnonzero(priorities)[-1]


def test_n_step_transitions_stop_at_the_end_of_an_episode():
    seen = np.arange(6.0)
    batch = es.Batch(
        observation=seen,
        next_observation=seen + 0.5,
        draw=np.arctanh(seen / 8)[:, None],
        reward=[1, 2, 4, 8, 16, 32],
        terminated=seen == 3,
        truncated=seen == 5,
        step=[0, 1, 2, 3, 0, 1],
        unroll_id=[0, 0, 0, 0, 1, 1],
    )
    found = transitions(batch, 3, 0.5)
    assert found["reward"].tolist() == [3, 6, 8, 8, 32, 32]
    assert found["discount"].tolist() == [0.125, 0, 0, 0, 0.25, 0.5]
    assert found["next_observation"].ravel().tolist() == [2.5, 3.5, 3.5, 3.5, 5.5, 5.5]
    assert found["action"].ravel().tolist() == (seen / 8).tolist()


def test_draws_follow_the_priorities_and_their_weights_undo_that():
    replay, rng = Replay(8, 1, 1, 0.5), np.random.default_rng(0)
    replay.add(rows(0, 3, error=np.array([1.0, -4.0, 100.0])))
    replay.revise(np.array([2]), np.array([9.0]))
    replay.add(rows(3, 2))  # with the highest priority, and past the room of the first tree
    slots, drawn = replay.draw((200, 60), 1.0, rng)
    assert (drawn["reward"] == slots).all()
    np.testing.assert_allclose(np.bincount(slots.ravel()) / slots.size, np.array([1, 2, 3, 3, 3]) / 12, atol=0.005)
    np.testing.assert_allclose(drawn["weight"], 1 / np.array([1, 2, 3, 3, 3])[slots], rtol=1e-5)
    np.testing.assert_allclose(replay.draw((1, 60), 0.5, rng)[1]["weight"].min(), 3**-0.5, rtol=1e-5)


@pytest.mark.parametrize("exponent", [0.0, 0.6])
@pytest.mark.parametrize("sizes", [(3, 4, 2), (1, 12), (5, 5)])
def test_the_ring_keeps_the_newest_and_can_repeat_an_addition(exponent, sizes):
    replay, total = Replay(5, 1, 1, exponent), 0
    for size in sizes:
        books = replay.books()
        for _ in range(2):
            replay.open(books)
            replay.add(rows(total, size))
        total += size
        drawn = replay.draw((10, 50), 1.0, np.random.default_rng(0))[1]
        assert set(drawn["reward"].ravel()) == set(range(max(0, total - 5), total))
