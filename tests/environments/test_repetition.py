"""A new run warns of an environment that does not repeat, or whose episodes end at once. Box2D's tasks repeat."""

import time

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import es_engine as es
from es_engine.cluster import open_pool
from es_engine.experiments.check import check_run
from es_engine.rollouts.envs.factory import EnvFactory
from es_engine.training.config.parse import read_request

QUICK = {"generations": 2, "population": 4, "eval_every": 0, "policy": "linear", "quiet": True, "out": "run"}
BOX = spaces.Box(-9, 9, (4,))

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:builtin type:DeprecationWarning")


class Drift(gymnasium.Env):
    """Its episodes have `length` steps. Its last reward has the value of `noise`, which is otherwise unused."""

    observation_space = BOX
    action_space = spaces.Discrete(2)

    def __init__(self, length=3, noise=lambda: 0.0):
        self.length = length
        self.noise = noise
        self.lengths = []  # of all its episodes

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.lengths.append(0)
        return self.np_random.normal(size=4), {}

    def step(self, action):
        self.lengths[-1] += 1
        is_last = self.lengths[-1] == self.length
        reward = action + (self.noise() if is_last else 0.0)
        return self.np_random.normal(size=4), reward, is_last, False, {}


def global_noise():
    return np.random.random()  # noqa: NPY002


@es.episode(BOX, Drift.action_space)
def noisy_function(policy, seed):
    return policy.act(np.zeros(4)) + global_noise()


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (lambda: Drift(1500, global_noise), QUICK),
        (lambda: Drift(3, iter(range(10**6)).__next__), QUICK),
        (lambda: gymnasium.vector.SyncVectorEnv([lambda: Drift(3, global_noise)] * 2), QUICK),
        (noisy_function, QUICK),
        (lambda: Drift(3, global_noise), QUICK | {"rollout": {"on_error": "fail", "timeout": 60}}),
    ],
)
def test_an_environment_that_does_not_repeat_gets_one_warning(make, settings):
    with pytest.warns(RuntimeWarning, match="does not repeat: one seed gave two different episodes") as seen:
        run = es.train(make, **settings)
    assert len(seen) == 1
    assert run.generation == 2


def test_several_agents_that_do_not_repeat_get_a_warning(toy_envs):
    class Unseeded(toy_envs.Crowd):
        def reset(self, seed=None, options=None):
            return super().reset(int(global_noise() * 1e9))

    with pytest.warns(RuntimeWarning, match="does not repeat"):
        es.train(Unseeded, **QUICK | {"policy": "gru:3"})


@pytest.mark.parametrize("name", ["Walk", "walks", "Crowd", "walk"])
@pytest.mark.parametrize("fault", [None, "observation", "exception"])
def test_an_environment_that_repeats_gets_no_warning(name, fault, toy):
    arguments = {"fault": fault, "faulty": "all"}
    es.train(toy(name), env_args=arguments, rollout={"on_error": "fail"}, **QUICK | {"policy": "gru:3"})


def test_the_check_runs_few_whole_episodes_and_only_in_a_new_run():
    env = Drift(600)
    make = lambda: env  # noqa: E731
    es.train(make, **QUICK)
    assert env.lengths == [600] * (2 + 8)
    es.train(make, **QUICK | {"generations": 3})
    assert len(env.lengths) == 2 + 12


def test_the_check_cuts_a_slow_episode_short():
    class SlowOnce(Drift):
        def step(self, action):
            time.sleep(1.1 if self.lengths == [0] else 0)
            return super().step(action)

    env = SlowOnce(50)
    es.train(lambda: env, **QUICK)
    assert env.lengths == [5, 5, 5] + [50] * 8


def test_episodes_that_end_at_once_get_a_warning():
    with pytest.warns(RuntimeWarning, match="every episode ended at its first step.*rollout.max_steps=1") as seen:
        es.train(lambda: gymnasium.wrappers.TimeLimit(Drift(1), 50), **QUICK)
    assert len(seen) == 1


@es.episode(BOX, Drift.action_space)
def one_choice(policy, seed):
    return policy.act(np.zeros(4))


@pytest.mark.parametrize(
    ("env", "rollout"),
    [
        (lambda: Drift(1), {}),
        (lambda: Drift(1), {"max_steps": 1}),
        (lambda: gymnasium.wrappers.TimeLimit(Drift(1), 1), {}),
        (Drift, {"first_max_steps": 1, "growth_steps": 100}),
        (one_choice, {}),
        ("Blackjack-v1", {}),
    ],
)
def test_a_task_that_is_meant_to_be_short_gets_no_warning(env, rollout):
    es.train(env, rollout=rollout, **QUICK)


def test_a_robot_that_starts_unhealthy_is_named_by_both_commands():
    settings = {"env_args": {"healthy_z_range": [5, 6]}, "physics": "mujoco"}
    with pytest.warns(RuntimeWarning, match="first step; the robot may start outside its healthy range"):
        es.train("Hopper-v5", **QUICK, **settings, preset="none")
    with open_pool() as pool:
        findings = check_run(pool, read_request("Hopper-v5", settings | {"policy": "linear"}))
        lengths = next(finding for finding in findings if finding.label == "lengths")
    assert lengths.status == "warning"


@pytest.mark.slow
def test_the_check_compares_with_a_second_process(cli, toy):
    arguments = [toy("KnowsItsProcess"), "--policy", "gru:3", "--set", "rollout.max_steps=20", "--quiet"]
    assert "a different episode in another process" in cli("es-check", *arguments, status=1).stdout


@pytest.mark.slow
def test_a_run_compares_two_ranks(cli, toy):
    arguments = [toy("KnowsItsProcess"), "--policy", "gru:3", "--generations", "1", "--quiet"]
    process = cli("es-train", *arguments, ranks=2, variables={"NEEDS_SECOND_RANK": "1"})
    assert "does not repeat: one seed gave a different episode on another rank" in process.stderr


def last_observation(env, seed):
    env.reset(seed=seed)
    for action in np.random.default_rng(seed).uniform(-1, 1, (200, *env.action_space.shape)):
        observation, _, terminated, _, _ = env.step(action)
        if np.any(terminated):
            break
    return observation.tolist()


@pytest.mark.parametrize(
    "factory",
    [
        EnvFactory("BipedalWalker-v3"),
        EnvFactory("BipedalWalkerHardcore-v3", wrappers=({"name": "ClipAction"},)),
        EnvFactory("own", factory=lambda: gymnasium.make_vec("BipedalWalker-v3", 1)),
    ],
)
def test_a_walkers_episode_does_not_depend_on_those_before(factory):
    used = factory.make()
    for seed in range(6):
        assert last_observation(used, seed) == last_observation(factory.make(), seed)


def test_a_walkers_own_gravity_and_bodies_stay():
    env = EnvFactory("BipedalWalker-v3").make().unwrapped
    env.world.gravity = (0, -3)
    env.reset(seed=0)
    assert tuple(env.world.gravity) == (0, -3)
    body = env.world.CreateStaticBody()
    env.reset(seed=0)
    assert body in env.world.bodies


@pytest.mark.slow
def test_a_walker_gets_the_same_weights_on_two_workers_and_after_a_resume():
    settings = QUICK | {"generations": 4, "population": 16, "rollout": {"max_steps": 300}, "preset": "none"}
    whole = es.train("BipedalWalker-v3", **settings)
    shared = es.train("BipedalWalker-v3", **settings | {"out": "two"}, workers=2)
    es.train("BipedalWalker-v3", **settings | {"out": "resumed", "generations": 2})
    resumed = es.train("BipedalWalker-v3", **settings | {"out": "resumed"})
    for other in shared, resumed:
        assert [line["return_mean"] for line in other.metrics] == [line["return_mean"] for line in whole.metrics]
        assert other.policy.weights.tolist() == whole.policy.weights.tolist()
