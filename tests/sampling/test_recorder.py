"""`es.Recorder`, for a simulator that runs its own loop."""

import runpy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gymnasium import spaces

import es_engine as es
from es_engine.references import load_module


@pytest.fixture
def policy(counting):
    module = load_module(counting)
    return es.Policy.new(module.OBSERVATIONS, module.ACTIONS, "linear")


def test_episodes_interleave_and_mix_both_kinds_of_action(policy):
    recorder = es.Recorder(policy, reward_clip=2, postprocess=lambda unroll: unroll.with_returns(1.0))
    first = recorder.start_episode()
    second = recorder.start_episode()
    asked = recorder.get_action(first, [1, 0])
    recorder.log_action(second, [5, 0], [0.25])
    recorder.log_reward(first, 1)
    recorder.log_reward(first, np.array([4]))
    recorder.log_action(first, [2, 0], np.array([-1]))
    recorder.log_reward(first, 1)
    assert len(recorder.sample()) == 0
    recorder.end_episode(second, [6, 0], truncated=True)
    recorder.end_episode(first, [3, 0])
    batch = recorder.sample()
    assert batch["episode_id"].tolist() == [second, first, first]
    assert batch["action"][:, 0].tolist() == [0.25, asked[0], -1]
    assert batch["next_observation"][:, 0].tolist() == [6, 2, 3]
    assert batch["terminated"].tolist() == [0, 0, 1]
    assert batch["truncated"].tolist() == [1, 0, 0]
    assert np.isnan(batch["log_probability"]).tolist() == [True, False, True]
    assert batch["discounted_return"].tolist() == [0, 3, 1]
    assert recorder.metrics()["returns"] == [0, 6]
    assert recorder.filter_samples().count == 3


def test_threads_each_run_episodes(policy):
    recorder = es.Recorder(policy)

    def run_episode(length):
        episode = recorder.start_episode()
        for step in range(length):
            recorder.get_action(episode, [step, length])
            recorder.log_reward(episode, 1)
        recorder.end_episode(episode, [length, length])

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(run_episode, range(40)))
    batch = recorder.sample()
    assert sorted(recorder.metrics()["returns"]) == list(range(40))
    assert (batch["observation"][:, 0] == batch["step"]).all()
    assert sorted(map(len, batch.unrolls())) == list(range(1, 40))


def test_a_refused_call_leaves_the_episode_as_it_was(policy):
    recorder = es.Recorder(policy)
    episode = recorder.start_episode()
    with pytest.raises(es.UsageError, match="no action to reward"):
        recorder.log_reward(episode, 1)
    recorder.get_action(episode, [0, 0])
    for call, arguments, message in [
        (recorder.get_action, [[np.nan, 0]], "NaN"),
        (recorder.get_action, [[0, 0, 0]], "shape"),
        (recorder.get_action, [["a", "b"]], "must hold numbers"),
        (recorder.end_episode, [[0, 0], "no"], "truncated must be True or False"),
        (recorder.log_action, [[0, 0], [7]], "element of Box"),
        (recorder.log_action, [[0, 0], None], "element of Box"),
        (recorder.log_reward, [np.inf], "finite"),
        (recorder.end_episode, [[np.inf, 0]], "NaN"),
    ]:
        with pytest.raises(es.UsageError, match=message):
            call(episode, *arguments)
    recorder.end_episode(episode, [1, 0])
    with pytest.raises(es.UsageError, match="episode 0 is not open"):
        recorder.get_action(episode, [0, 0])
    assert recorder.sample()["reward"].tolist() == [0]
    assert recorder.metrics()["lengths"] == [1]


def test_episodes_outlive_a_hook_that_fails(policy):
    recorder = es.Recorder(policy, postprocess=lambda unroll: unroll["rewards"])
    for reward in (3, 4):
        episode = recorder.start_episode()
        recorder.get_action(episode, [0, 0])
        recorder.log_reward(episode, reward)
        recorder.end_episode(episode, [1, 0])
        with pytest.raises(es.UsageError, match="unknown column"):
            recorder.sample()
    recorder.postprocess = None
    assert recorder.sample()["reward"].tolist() == recorder.metrics()["returns"] == [3, 4]
    assert recorder.filter_samples().count == 2
    assert len(recorder.sample()) == 0


def test_an_integer_observation_is_kept_exactly_or_refused(policy):
    recorder = es.Recorder(es.Policy.new(spaces.Box(0, 255, (2,), np.uint8), policy.action_space, "linear"))
    episode = recorder.start_episode()
    for wrong, message in [(300, "holds 300, and its space has the type uint8"), (0.5, "holds 0.5"), (np.nan, "NaN")]:
        with pytest.raises(es.UsageError, match=message):
            recorder.get_action(episode, [1, wrong])
    recorder.get_action(episode, [1, 255])
    recorder.end_episode(episode, [2, 0])
    seen = recorder.sample()["observation"]
    assert seen.tolist() == [[1, 255]]
    assert seen.dtype == np.uint8
    assert recorder.metrics()["lengths"] == [1]


def test_nested_spaces_become_flat_rows():
    space = spaces.Dict(gear=spaces.Discrete(3, start=-1), pedals=spaces.Box(0, 1, (2,)))
    recorder = es.Recorder(es.Policy.new(space, space, "linear"))
    episode = recorder.start_episode()
    element = {"gear": 1, "pedals": np.array([0.5, 0.25])}
    recorder.log_action(episode, element, element)
    assert recorder.get_action(episode, element) in space
    with pytest.raises(es.UsageError, match="element of Dict"):
        recorder.log_action(episode, element, element | {"gear": 0.5})
    recorder.end_episode(episode, element)
    batch = recorder.sample()
    assert batch["observation"][0].tolist() == [0, 0, 1, 0.5, 0.25]
    assert batch["action"][0].tolist() == [1, 0.5, 0.25]


def test_the_example_writes_its_log(repository):
    runpy.run_path(str(repository / "examples/outside_simulator.py"), run_name="__main__")
    batch = es.Batch.load("tank.h5")
    assert len(batch) == 500
    assert 0 < np.isnan(batch["log_probability"]).sum() < 500
