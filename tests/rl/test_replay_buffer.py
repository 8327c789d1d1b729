"""The sum tree, n-step transitions and the replay buffer, against plain calculations."""

import numpy as np
import pytest

import es_engine as es
from es_engine.rl.replay_buffer import ReplayBuffer, n_step_transitions
from es_native.sum_tree import add_up, assign, find


def numbered_transitions(first, count, **more):
    """Transitions whose columns all hold their number."""
    numbers = np.arange(first, first + count, dtype=np.float32)
    vectors = dict.fromkeys(["observation", "action", "next_observation"], numbers[:, None])
    return vectors | {"reward": numbers, "discount": numbers, **more}


@pytest.mark.parametrize("leaves", [1, 2, 64])
def test_the_sum_tree_agrees_with_a_running_sum(leaves):
    rng = np.random.default_rng(leaves)
    priorities = rng.integers(1, 9, leaves).astype(float)
    tree = np.concatenate([np.zeros(leaves), priorities])
    add_up(tree)
    found = np.empty(200, np.int64)
    for _ in range(20):
        indices = rng.integers(leaves, size=9)
        values = rng.integers(3, size=9).astype(float)
        indices[-1] = 0  # the first leaf ends up positive, so the total does too
        values[-1] = 1.0
        assign(tree, indices, values)
        priorities[indices] = values

        masses = rng.integers(2 * priorities.sum(), size=200) / 2
        find(tree, masses, found)
        assert found.tolist() == np.searchsorted(priorities.cumsum(), masses, "right").tolist()

        total = tree[1]
        find(tree, np.full(200, total), found)  # rounding can make a mass equal to the total
        assert found[0] == np.flatnonzero(priorities)[-1]


def test_n_step_transitions_stop_at_the_end_of_an_episode():
    observations = np.arange(6.0)
    batch = es.Batch(
        observation=observations,
        next_observation=observations + 0.5,
        reward=[1, 2, 4, 8, 16, 32],
        terminated=observations == 3,
        truncated=observations == 5,
        step=[0, 1, 2, 3, 0, 1],
        unroll_id=[0, 0, 0, 0, 1, 1],
    )
    found = n_step_transitions(batch, observations[:, None] / 8, n_step=3, gamma=0.5)
    assert found["reward"].tolist() == [3, 6, 8, 8, 32, 32]
    assert found["discount"].tolist() == [0.125, 0, 0, 0, 0.25, 0.5]
    assert found["next_observation"].ravel().tolist() == [2.5, 3.5, 3.5, 3.5, 5.5, 5.5]
    assert found["action"].ravel().tolist() == (observations / 8).tolist()


def test_draws_follow_the_priorities_and_their_weights_undo_that():
    rng = np.random.default_rng(0)
    buffer = ReplayBuffer(capacity=8, observation_size=1, action_size=1, priority_exponent=0.5)
    buffer.add(numbered_transitions(0, 3, error=np.array([1.0, -4.0, 100.0])))
    buffer.update_priorities(np.array([2]), np.array([9.0]))
    buffer.add(numbered_transitions(3, 2))  # these get the highest priority, and make the tree grow
    priorities = np.array([1, 2, 3, 3, 3])

    slots, drawn = buffer.draw(200, 60, importance_exponent=1.0, rng=rng)
    assert (drawn["reward"] == slots).all()
    np.testing.assert_allclose(np.bincount(slots.ravel()) / slots.size, priorities / priorities.sum(), atol=0.005)
    np.testing.assert_allclose(drawn["weight"], 1 / priorities[slots], rtol=1e-5)

    _, drawn = buffer.draw(1, 60, importance_exponent=0.5, rng=rng)
    np.testing.assert_allclose(drawn["weight"].min(), 3**-0.5, rtol=1e-5)


@pytest.mark.parametrize("priority_exponent", [0.0, 0.6])
@pytest.mark.parametrize("sizes", [(3, 4, 2), (1, 12), (5, 5)])
def test_the_ring_keeps_the_newest_and_can_repeat_an_addition(priority_exponent, sizes):
    buffer = ReplayBuffer(capacity=5, observation_size=1, action_size=1, priority_exponent=priority_exponent)
    total = 0
    for size in sizes:
        index = buffer.index()
        for _ in range(2):
            buffer.restore_index(index)
            buffer.add(numbered_transitions(total, size))
        total += size
        _, drawn = buffer.draw(10, 50, importance_exponent=1.0, rng=np.random.default_rng(0))
        assert set(drawn["reward"].ravel()) == set(range(max(0, total - 5), total))
