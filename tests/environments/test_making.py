"""What an environment is made with, and how often."""

import copy
import sys
import tomllib
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.envs.registration import EnvSpec

import es_engine as es
from es_engine.rollouts.envs import packages
from es_engine.rollouts.envs.factory import EnvFactory
from es_engine.training.config.parse import read_request
from es_engine.training.preparation import prepare
from es_engine.training.problem import stored_problem

QUICK = {"generations": 2, "population": 4, "eval_episodes": 2, "policy": "linear", "quiet": True, "out": "run"}
BOX = spaces.Box(-9, 9, (4,))


def spoil(config):
    """Change every part of the arguments, once they have been seen whole."""
    assert config.pop("level") == 0.7
    assert config["pairs"][0].pop() == 2
    assert config["table"].tolist() == [0, 0]
    config["table"] += 1


def spoiling_env(config):
    spoil(config)
    return CartPoleEnv()


def spoiling_wrapper(env, config):
    spoil(config)
    return env


def test_each_copy_gets_its_own_arguments(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Own-v0", EnvSpec("Own-v0", spoiling_env))
    monkeypatch.setitem(sys.modules, "spoilers", sys.modules[__name__])
    arguments = {"config": {"level": 0.7, "pairs": ([1, 2],), "table": np.zeros(2)}}
    wrappers = ({"name": "spoilers:spoiling_wrapper", **copy.deepcopy(arguments)},)
    for factory in EnvFactory("Own-v0", arguments, wrappers), EnvFactory("own", arguments, factory=spoiling_env):
        factory.make()
        factory.make()


def test_each_call_of_an_episode_function_gets_its_own_arguments():
    @es.episode(BOX, BOX)
    def popping(policy, seed, config):
        return config.pop("level", -1.0)

    run = es.train(popping, env_args={"config": {"level": 0.7}}, **QUICK)
    assert [line["return_min"] for line in run.metrics] == [0.7, 0.7]
    assert tomllib.loads(Path("run/config.toml").read_text())["env_args"] == {"config": {"level": 0.7}}


@pytest.mark.parametrize(
    ("wrapper", "shape"),
    [
        ('{name = "ResizeObservation", shape = [8, 6]}', (8, 6, 3)),
        ('{name = "gymnasium.wrappers:ReshapeObservation", shape = [420, 240]}', (420, 240)),
    ],
)
def test_gymnasiums_wrappers_get_a_tuple_for_an_array_of_toml(wrapper, shape):
    Path("own.toml").write_text(f'env = "ALE/Pong-v5"\npolicy = "linear"\nwrappers = [{wrapper}]')
    assert prepare(read_request("own.toml", {})).problem.policies.for_users().observation_space.shape == shape


class Counted:
    """A factory that counts the environments that it has made, and those that are still open."""

    def __init__(self, make):
        self.make = make
        self.made = 0
        self.open = 0

    def factory(self):
        def close():
            self.open -= 1

        def make():
            env = self.make()
            env.close = close
            self.made += 1
            self.open += 1
            return env

        return make


def picture_env():
    space = spaces.Box(-9, 9, (2, 2))
    return gymnasium.wrappers.TransformObservation(gymnasium.make("CartPole-v1"), lambda x: x.reshape(2, 2), space)


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (lambda: gymnasium.make("CartPole-v1"), {}),
        (lambda: gymnasium.make_vec("CartPole-v1", 2, "sync"), {}),
        (picture_env, {"policy": "cnn", "network": {"reference_batch": 2}}),
    ],
)
@pytest.mark.filterwarnings("ignore:self.made has changed")
def test_a_run_makes_one_environment_and_closes_it(make, settings):
    counted = Counted(make)
    factory = counted.factory()
    es.train(factory, **QUICK | settings)
    assert (counted.made, counted.open) == (1, 0)
    es.train(factory, **QUICK | settings | {"generations": 3})
    assert (counted.made, counted.open) == (2, 0)
    es.evaluate("run", env=factory, episodes=2)
    assert (counted.made, counted.open) == (3, 0)


@pytest.mark.parametrize(("whole_episodes", "made"), [(True, 1), (False, 3)])
def test_a_sampler_makes_one_environment_for_each_that_it_pauses(whole_episodes, made):
    counted = Counted(lambda: gymnasium.make("CartPole-v1"))
    with es.Sampler(counted.factory(), "linear", steps=6, envs=3, whole_episodes=whole_episodes) as sampler:
        sampler.sample()
    assert (counted.made, counted.open) == (made, 0)


@pytest.mark.slow
def test_a_learner_samples_and_evaluates_in_one_environment():
    counted = Counted(lambda: gymnasium.make("CartPole-v1"))
    es.train(counted.factory(), algorithm="ppo", generations=1, quiet=True, out="run")
    assert (counted.made, counted.open) == (1, 0)


def steps_until_truncated(env):
    env.reset(seed=0)
    return next(step for step in range(1, 100) if env.step(0)[3])


def test_ataris_step_limit_counts_the_agents_steps_except_in_a_released_run():
    given = {"env_args": {"max_episode_steps": 40}, "network": {"reference_batch": 0}}
    prepared = prepare(read_request("Pong-v4", given))
    tree = prepared.problem.tree()
    factory = prepared.problem.runner_spec.env_factory
    assert prepared.problem.limit == steps_until_truncated(factory.shared_env()) == 40
    assert not stored_problem(prepared.settings, factory, tree).runner_spec.env_factory.atari_limit_counts_frames

    del tree["atari_limit_counts_frames"]
    released = stored_problem(prepared.settings, factory, tree)
    assert steps_until_truncated(released.runner_spec.env_factory.shared_env()) <= 10
    assert released.tree()["atari_limit_counts_frames"]


def test_a_registered_atari_limit_counts_the_agents_steps_too(monkeypatch):
    spec = EnvSpec("Own-v0", "ale_py.env:AtariEnv", max_episode_steps=40, kwargs={"game": "pong", "frameskip": 1})
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert steps_until_truncated(EnvFactory(spec.id, wrappers=({"name": "AtariPreprocessing"},)).make()) == 40


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Mine-v3", r"unknown environment 'Mine-v3'\. If a package or your own module .* write module:Mine-v3"),
        ("os:Mine-v3", "Importing os does not register it"),
        ("MiniGrid-Empty-5x5-v0", "pip install minigrid, and write minigrid:MiniGrid-Empty-5x5-v0"),
        ("highway-v0", "highway_env has such ids: write highway_env:highway-v0"),
        ("Pong-v5", "did you mean 'ALE/Pong-v5'"),
    ],
)
def test_an_unknown_id_points_to_its_package(name, message, monkeypatch, tmp_path):
    (tmp_path / "highway_env.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(es.UsageError, match=message):
        EnvFactory(name).make()


def test_an_atari_id_points_to_the_extra_if_that_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)  # Python then takes it for missing.
    assert "pip install 'es-engine[atari]'" in packages.registration_advice("Pong-v4")
