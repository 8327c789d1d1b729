"""Tied returns leave the weights alone, and a run that is stuck on them says so once."""

import warnings

import numpy as np
import pytest
from gymnasium.spaces import Box
from numpy.testing import assert_equal

import es_engine as es

episode = es.episode(Box(-1, 1, (1,)), Box(-1, 1, (1,)), max_steps=1)


@episode
def constant(policy, seed):
    policy.act(np.ones(1))
    return 37.1


@episode
def lottery(policy, seed):
    policy.act(np.ones(1))
    return float(seed % 1000)


@episode
def solvable(policy, seed):
    return min(float(policy.act(np.ones(1))[0]), 0.2)


def train(env, folder, **settings):
    """The run, and its warnings of ties."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run = es.train(env, population=8, eval_episodes=1, out=folder, quiet=True, **settings)
    return run, [warning for warning in caught if "tied" in str(warning.message)]


@pytest.mark.parametrize(("env", "algorithm"), [(constant, "openai"), (constant, "cma"), (lottery, "openai")])
def test_ties_move_nothing_and_warn_once(env, algorithm, tmp_path):
    run, warned = train(env, tmp_path / "run", algorithm=algorithm, policy="mlp:4", generations=12)
    assert [line["update_size"] for line in run.metrics] == [0] * 12
    assert len(warned) == 1


def test_ties_on_a_solved_task_give_no_warning(tmp_path):
    run, warned = train(solvable, tmp_path / "run", algorithm="cma", policy="linear", generations=80)
    assert [line["update_size"] for line in run.metrics[-6:]] == [0] * 6
    assert not warned


@pytest.mark.parametrize("cls", [es.OpenAIES, es.ARS, es.PGPE])
@pytest.mark.parametrize("step_rule", ["adam", "sgd", "clipup"])
def test_neither_weight_decay_nor_momentum_acts_on_a_tie(cls, step_rule):
    optimizer = cls(np.ones(3), population=4, weight_decay=0.1, momentum=0.9, step_rule=step_rule)
    optimizer.tell([x.sum() for x in optimizer.ask()])
    before = optimizer.mean
    for fitness in ([7, 7, 7, 7], [1, 1, 2, 2]):
        optimizer.ask()
        optimizer.tell(fitness)
    assert_equal(optimizer.mean, before)


def test_a_state_of_the_first_release_still_decays_on_a_tie():
    optimizer = es.OpenAIES([1.0], learning_rate=0.5, step_rule="sgd", momentum=0, weight_decay=0.1)
    optimizer.load_state({key: value for key, value in optimizer.state().items() if key != "_revision"})
    optimizer.tell([7.0] * len(optimizer.ask()))
    assert optimizer.mean == pytest.approx(0.95)
