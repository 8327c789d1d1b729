"""A slot of a vector environment gives what the plain environment gives."""

import contextlib
import multiprocessing

import gymnasium
import numpy as np
import pytest

import es_engine as es
from es_engine.rollouts.results import EpisodeOptions
from es_engine.rollouts.runners.base import episode_table
from es_engine.rollouts.runners.vector_env import VectorRunner
from es_engine.search.time_limit import time_limit

MODES = ["NextStep", "SameStep", "Disabled"]


def bits(results):
    """All that must be equal between two runners. A failed episode's behaviour is never used."""
    valid = ~results.failed
    return [each.tobytes() for each in (results.scores, results.behaviours[valid], *results.moments)]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("more", [{"slots": 1}, {"copy": False}, {"slots": 11}, {"parallel": True}], ids=str)
def test_every_autoreset_mode_equals_the_plain_environment(mode, more, roll_out, toy):
    for rules in ({"noise": 0.1}, {"limit": 5}):
        expected = roll_out(toy("Walk"), **rules).results
        found = roll_out(toy("walks"), env_args={"mode": mode, **more}, **rules).results
        assert len(set(expected.lengths)) > 1
        assert bits(found) == bits(expected)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("fault", ["first observation", "observation", "last observation", "reward", "exception"])
def test_a_fault_in_one_slot_spares_the_others(mode, fault, roll_out, toy):
    arguments = {"fault": fault, "faulty": [0, 4]}
    rollout = {"on_error": "fail"}
    expected = roll_out(toy("Walk"), env_args=arguments, rollout=rollout).results
    found = roll_out(toy("walks"), env_args=arguments | {"mode": mode}, rollout=rollout).results
    assert np.flatnonzero(found.failed).tolist() == [0, 4]
    assert bits(found) == bits(expected)


def test_a_hung_slot_fails_alone_and_leaves_no_process(roll_out, toy):
    arguments = {"fault": "hang", "faulty": [1], "slots": 2, "parallel": True}
    found = roll_out(toy("walks"), 2, env_args=arguments, rollout={"on_error": "fail", "timeout": 1}).results
    assert found.failed.tolist() == [False, True]
    assert "rollout.timeout" in found.cause()
    assert not multiprocessing.active_children()


@pytest.mark.slow
def test_a_block_that_kills_its_rank_fails_whole(roll_out, toy):
    expected = roll_out(toy("Walk")).results
    arguments = {"fault": "crash", "faulty": [7]}
    found = roll_out(toy("walks"), workers=2, env_args=arguments, rollout={"on_error": "fail"}).results
    assert np.flatnonzero(found.failed).tolist() == [6, 7]
    assert found.scores[:6].tolist() == expected.scores[:6].tolist()


def test_an_interrupted_block_does_not_affect_the_next(problem_of, toy):
    problem = problem_of(toy("walks"), env_args={"fault": "hang", "faulty": [0], "slots": 2, "parallel": True})
    weights = problem.policies.weights[None]
    options = EpisodeOptions(problem.policies.filters, 20)
    hanging = episode_table(rows=0, seeds=[0])
    valid = episode_table(rows=0, seeds=[1, 2])
    with contextlib.closing(VectorRunner(problem.runner_spec)) as runner:
        expected = runner.run(weights, valid, options)
        # The pool abandons work in the same way when another worker has finished it.
        with pytest.raises(TimeoutError), time_limit(0.2, "the block", "the test's limit"):
            runner.run(weights, hanging, options)
        assert bits(runner.run(weights, valid, options)) == bits(expected)


def test_an_exception_stops_the_run_with_the_seeds_of_its_block(roll_out, toy):
    with pytest.raises(es.EngineError, match=r"the wheel came off\nin the episode with seed \[0, 1, 2\]"):
        roll_out(toy("walks"), env_args={"fault": "exception"})


def test_an_environment_with_one_seed_gets_that_of_the_first_slot(roll_out):
    arguments = {"id": "CartPole-v1", "num_envs": 3}
    results, policies = roll_out("gymnasium:make_vec", 6, policy="linear", env_args=arguments)
    env = gymnasium.make_vec(**arguments)
    lengths = []
    for first in (0, 3):
        observations, _ = env.reset(seed=first)
        running = np.ones(3, bool)
        steps = np.zeros(3)
        while running.any():
            actions = [policy.act(each) for policy, each in zip(policies[first:], observations, strict=False)]
            observations, _, terminated, truncated, _ = env.step(np.array(actions))
            steps += running
            running &= ~(terminated | truncated)
        lengths += steps.tolist()
    assert results.lengths.tolist() == results.returns.tolist() == lengths


@pytest.mark.parametrize("slots", [2, 5])
def test_blocks_may_cut_through_a_candidates_episodes_and_a_growing_population(slots, toy, outcome):
    rollout = {"episodes": 3, "min_steps": 150}
    settings = {"policy": "gru:3", "population": 4, "generations": 2, "rollout": rollout, "quiet": True}
    assert es.train(toy("Walk"), out="plain", **settings).metrics[0]["population"] > 4
    es.train(toy("walks"), env_args={"slots": slots}, out="vector", **settings)
    assert outcome("vector") == outcome("plain")


@pytest.mark.parametrize("kind", ["sync", "async", "vector_entry_point"])
def test_the_limit_of_the_slots_is_found(kind, problem_of):
    arguments = {"id": "CartPole-v1", "num_envs": 2, "vectorization_mode": kind, "max_episode_steps": 12_345}
    assert problem_of("gymnasium:make_vec", env_args=arguments).limit == 12_345


def test_wrappers_are_gymnasiums_vector_wrappers(roll_out, toy):
    results = roll_out(toy("walks"), wrappers=[{"name": "ClipReward", "min_reward": 1}]).results
    assert results.returns.tolist() == results.lengths.tolist()


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("unshared_walks", {}, "use shared_memory=True"),
        ("walks", {"rollout": {"behaviour": "builtins:max"}}, "rollout.behaviour needs an environment of one slot"),
        ("walks", {"wrappers": ["TimeLimit"]}, "unknown vector wrapper 'TimeLimit'"),
    ],
)
def test_what_cannot_work_is_refused(name, settings, message, problem_of, toy):
    with pytest.raises(es.UsageError, match=message):
        problem_of(toy(name), **settings)
