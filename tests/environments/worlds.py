"""Environments for these tests. Most share one pair of spaces, so that they share compiled kernels too."""

import functools
import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control.cartpole import CartPoleEnv, CartPoleVectorEnv

import es_engine as es

OBSERVATIONS = spaces.Dict(
    place=spaces.Box(-np.inf, np.inf, (1, 2), np.float64),
    more=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 2], start=[4, 7])]),
)
ACTIONS = spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.Dict(gear=spaces.Discrete(2, start=1))])


def witness(name):
    """With WITNESS set, wait until a second rank has come by, so that a quick job cannot stay on one."""
    if "WITNESS" in os.environ:
        Path(f"seen-{name}-{os.environ['PMI_RANK']}").touch()
        deadline = time.monotonic() + 120
        while len(list(Path().glob(f"seen-{name}-*"))) < 2 and time.monotonic() < deadline:
            time.sleep(0.01)


class Walk(gymnasium.Env):
    """Reach the origin. Episodes differ in length, each step is random, and the seeds in `faulty` have a `fault`."""

    observation_space, action_space = OBSERVATIONS, ACTIONS

    def __init__(self, fault=None, faulty=(2,), name="walk"):
        self.fault, self.faulty, self.name = fault, faulty, name

    def reset(self, *, seed=None, options=None):
        witness(self.name)
        super().reset(seed=seed)
        self.place, self.left = self.np_random.normal(size=(1, 2)), int(self.np_random.integers(2, 12))
        self.pending = self.fault if self.faulty == "all" or seed in self.faulty else None
        if self.pending == "first observation":
            self.place[0, 0] = np.nan
        return self.observe(), {}

    def step(self, action):
        assert ACTIONS.contains(action), action
        assert self.left, "stepped after its end"
        self.place = self.place + 0.3 * action[0] * action[1]["gear"] + 0.01 * self.np_random.normal(size=2)
        self.left -= 1
        reward = -float(np.abs(self.place).sum())
        if self.pending == "exception":
            raise RuntimeError("the wheel came off")
        if self.pending == "crash":
            os._exit(1)
        if self.pending == "hang":
            time.sleep(60)
        if self.pending == "observation" or (self.pending == "last observation" and not self.left):
            self.place[0, 0] = np.inf
        return self.observe(), np.nan if self.pending == "reward" else reward, not self.left, False, {}

    def observe(self):
        return {"place": self.place, "more": (self.left % 3 - 1, np.array([4 + self.left % 2, 7]))}


def walks(slots=3, mode="NextStep", parallel=False, copy=True, **arguments):
    kind = gymnasium.vector.AsyncVectorEnv if parallel else gymnasium.vector.SyncVectorEnv
    return kind([functools.partial(Walk, **arguments)] * slots, autoreset_mode=mode, copy=copy)


def unshared_walks():
    return gymnasium.vector.AsyncVectorEnv([Walk], shared_memory=False)


@es.episode(OBSERVATIONS, ACTIONS)
def walk(policy, seed, **arguments):
    env = Walk(**arguments)
    (observation, _), rewards, done = env.reset(seed=seed), [], False
    while not done:
        observation, reward, done, _, _ = env.step(policy.act(observation))
        rewards.append(reward)
    return np.sum(rewards)


class Crowd:
    """PettingZoo's parallel interface around a `Walk` for each agent. Agent 2 joins late; each leaves at its end."""

    possible_agents = (0, 1, 2)
    JOINS = 1

    def __init__(self, **arguments):
        self.walks = [Walk(**arguments) for _ in self.possible_agents]

    def observation_space(self, agent):
        return OBSERVATIONS

    def action_space(self, agent):
        return ACTIONS

    def reset(self, seed=None, options=None):
        self.starts = [walk.reset(seed=seed + 1000 * agent)[0] for agent, walk in enumerate(self.walks)]
        self.agents, self.steps = [0, 1], 0
        return {agent: self.starts[agent] for agent in self.agents}, {}

    def step(self, actions):
        assert sorted(actions) == self.agents
        results = {agent: self.walks[agent].step(action) for agent, action in actions.items()}
        self.steps += 1
        if self.steps == self.JOINS:
            results[2] = (self.starts[2], 0.0, False, False, {})
        self.agents = [agent for agent, result in results.items() if not result[2]]
        return tuple({agent: result[part] for agent, result in results.items()} for part in range(5))


class WindyPoles(CartPoleVectorEnv):
    """Takes one seed, and its slots draw gusts from the one stream that its autoresets draw from too."""

    def reset(self, **arguments):
        witness("native")
        return super().reset(**arguments)

    def step(self, action):
        self.state[3] += 0.05 * self.np_random.normal(size=self.num_envs)
        return super().step(action)


def witnessed_mpe():
    from mpe2 import simple_adversary_v3
    from pettingzoo.utils import BaseParallelWrapper

    class Witnessed(BaseParallelWrapper):
        def reset(self, seed=None, options=None):
            witness("mpe")
            return super().reset(seed, options)

    return Witnessed(simple_adversary_v3.parallel_env(max_cycles=4))


class Endless(CartPoleEnv):
    def step(self, action):
        return np.zeros(4, np.float32), 1.0, False, False, {}


class FourValues(CartPoleEnv):
    def step(self, action):
        observation, reward, done, _, info = super().step(action)
        return observation, reward, done, info


class BareReset(CartPoleEnv):
    def reset(self, seed=None, options=None):
        return super().reset(seed=seed)[0]


class SeedlessReset(CartPoleEnv):
    def reset(self):
        return super().reset()[0]


class Ancient:
    """As Gym 0.21 had them."""

    def __init__(self):
        self.env = CartPoleEnv()
        self.observation_space, self.action_space = self.env.observation_space, self.env.action_space

    def seed(self, seed):
        self.env.np_random = np.random.default_rng(seed)

    def reset(self):
        return self.env.reset()[0]

    def step(self, action):
        observation, reward, done, _, info = self.env.step(action)
        return observation, reward, done, info


class IgnoresSeed(Walk):
    def reset(self, *, seed=None, options=None):
        return super().reset()


class Remembers(Walk):
    episodes = 0

    def step(self, action):
        self.episodes += self.left == 1
        observation, reward, *rest = super().step(action)
        return observation, reward + self.episodes, *rest


class KnowsItsProcess(Walk):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed + os.getpid())


class Bonus(gymnasium.RewardWrapper):
    def __init__(self, env, amount):
        super().__init__(env)
        self.amount = amount

    def reward(self, reward):
        return reward + self.amount
