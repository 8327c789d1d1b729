"""A user's own episode function."""

import numpy as np
import pytest

import es_engine as es

QUICK = {"policy": "gru:3", "population": 4, "generations": 1, "eval_every": 0, "quiet": True}
NOT_CLEARED, SAME_ACTION, REMEMBERED = range(3)


@pytest.fixture
def episode(toy_envs):
    return lambda function, **more: es.episode(toy_envs.OBSERVATIONS, toy_envs.ACTIONS, **more)(function)


@pytest.fixture
def start(toy_envs):
    return toy_envs.Walk().reset(seed=0)[0]


def test_a_function_trains_as_its_environment_does(toy, outcome):
    settings = QUICK | {"generations": 3, "eval_every": 2, "actions": {"noise": 0.1}}
    es.train(toy("Walk"), out="environment", **settings)
    es.train(toy("walk"), out="function", **settings)
    assert outcome("function") == outcome("environment")


@pytest.mark.parametrize("fault", ["first observation", "observation", "reward", "exception"])
def test_a_fault_fails_its_episode_alone(fault, roll_out, toy):
    found = roll_out(toy("walk"), env_args={"fault": fault}, rollout={"on_error": "fail"}).results
    assert np.flatnonzero(found.failed).tolist() == [2]
    assert fault.split()[-1] in found.cause()


def test_reset_clears_the_memory_and_all_steps_feed_the_filter(roll_out, episode, start):
    def twice(policy, seed):
        first, second = (policy.act(start)[0] for _ in range(2))
        policy.reset()
        if (policy.act(start)[0] != first).any():
            return NOT_CLEARED
        return REMEMBERED if (second != first).any() else SAME_ACTION

    results = roll_out(episode(twice)).results
    assert set(results.returns) <= {REMEMBERED, SAME_ACTION}  # An action at its bounds does not show the memory.
    assert REMEMBERED in results.returns
    assert results.lengths.tolist() == results.moments[0][:, 0].tolist() == [3] * 8


def test_a_factory_may_return_a_function_that_reads_only_the_weights(episode):
    def make(target):
        return episode(lambda policy, seed: -abs(policy.weights[0] - target))

    run = es.train(make, env_args={"target": 3}, **QUICK | {"generations": None, "timesteps": 80})
    assert run.generation == 20
    assert run.metrics[-1]["return_mean"] > run.metrics[0]["return_mean"]


def test_two_nameless_functions_get_two_folders(episode):
    functions = [episode(lambda policy, seed: 1.0), episode(lambda policy, seed: 2.0)]
    assert [es.train(each, **QUICK).metrics[0]["return_mean"] for each in functions] == [1, 2]


def test_an_endless_function_is_stopped_at_the_limit(roll_out, episode, start):
    def endless(policy, seed):
        while True:
            policy.act(start)

    with pytest.raises(es.EngineError, match="asked for more than 7 actions"):
        roll_out(episode(endless, max_steps=7))


@pytest.mark.parametrize("result", [None, (1.0, 2), np.zeros(2)], ids=str)
def test_the_result_must_be_one_number(result, roll_out, episode):
    with pytest.raises(es.UsageError, match="must return one number"):
        roll_out(episode(lambda policy, seed: result))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rollout": {"reward_clip": 1}}, "clip them in the function"),
        ({"rollout": {"first_max_steps": 1, "growth_steps": 9}}, "cannot shorten"),
        ({"wrappers": ["ClipAction"]}, "takes no wrappers"),
        ({"env_args": {"spede": 1}}, "did you mean 'speed'"),
    ],
)
def test_what_cannot_work_is_refused(settings, message, problem_of, episode):
    with pytest.raises(es.UsageError, match=message):
        problem_of(episode(lambda policy, seed, speed=1: 0.0), **settings)


def test_a_function_without_its_spaces_is_told_how_to_state_them(problem_of):
    with pytest.raises(es.UsageError, match=r"mark it with @es.episode\("):
        problem_of(lambda policy, seed: 0.0)
    with pytest.raises(es.UsageError, match="needs a Gymnasium space as its observation_space, got 4"):
        es.episode(4, 2)
