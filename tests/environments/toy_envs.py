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
from es_engine.cluster import launcher_rank

OBSERVATIONS = spaces.Dict(
    place=spaces.Box(-np.inf, np.inf, (1, 2), np.float64),
    more=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 2], start=[4, 7])]),
)
ACTIONS = spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.Dict(gear=spaces.Discrete(2, start=1))])


def wait_for_second_rank(name):
    """With NEEDS_SECOND_RANK set, wait until a second rank has come by, so that a quick job cannot stay on one."""
    if "NEEDS_SECOND_RANK" in os.environ:
        Path(f"seen-{name}-{launcher_rank()}").touch()
        deadline = time.monotonic() + 120
        while len(list(Path().glob(f"seen-{name}-*"))) < 2 and time.monotonic() < deadline:
            time.sleep(0.01)


class Walk(gymnasium.Env):
    """Reach the origin. Episodes differ in length, each step is random, and the seeds in `faulty` have a `fault`."""

    observation_space = OBSERVATIONS
    action_space = ACTIONS

    def __init__(self, fault=None, faulty=(2,), name="walk"):
        self.fault = fault
        self.faulty = faulty
        self.name = name

    def reset(self, *, seed=None, options=None):
        wait_for_second_rank(self.name)
        super().reset(seed=seed)
        self.place = self.np_random.normal(size=(1, 2))
        self.steps_left = int(self.np_random.integers(2, 12))
        self.episode_fault = self.fault if self.faulty == "all" or seed in self.faulty else None
        if self.episode_fault == "first observation":
            self.place[0, 0] = np.nan
        return self.observe(), {}

    def step(self, action):
        assert ACTIONS.contains(action), action
        assert self.steps_left, "stepped after its end"
        self.place = self.place + 0.3 * action[0] * action[1]["gear"] + 0.01 * self.np_random.normal(size=2)
        self.steps_left -= 1
        reward = -float(np.abs(self.place).sum())
        if self.episode_fault == "exception":
            raise RuntimeError("the wheel came off")
        if self.episode_fault == "value error":
            raise ValueError("not enough values to unpack (expected 5, got 4)")  # as the old Gym interface causes
        if self.episode_fault == "crash":
            os._exit(1)
        if self.episode_fault == "hang":
            time.sleep(60)
        if self.episode_fault == "observation" or (self.episode_fault == "last observation" and not self.steps_left):
            self.place[0, 0] = np.inf
        if self.episode_fault == "reward":
            reward = np.nan
        terminated = self.steps_left == 0
        return self.observe(), reward, terminated, False, {}

    def observe(self):
        return {"place": self.place, "more": (self.steps_left % 3 - 1, np.array([4 + self.steps_left % 2, 7]))}


def walks(slots=3, mode="NextStep", parallel=False, copy=True, **arguments):
    kind = gymnasium.vector.AsyncVectorEnv if parallel else gymnasium.vector.SyncVectorEnv
    return kind([functools.partial(Walk, **arguments)] * slots, autoreset_mode=mode, copy=copy)


def unshared_walks():
    return gymnasium.vector.AsyncVectorEnv([Walk], shared_memory=False)


@es.episode(OBSERVATIONS, ACTIONS)
def walk(policy, seed, **arguments):
    env = Walk(**arguments)
    observation, _ = env.reset(seed=seed)
    rewards = []
    done = False
    while not done:
        observation, reward, done, _, _ = env.step(policy.act(observation))
        rewards.append(reward)
    return np.sum(rewards)


class Crowd:
    """PettingZoo's parallel interface around a `Walk` for each agent. Agent 2 joins late; each leaves at its end."""

    possible_agents = (0, 1, 2)
    JOINING_STEP = 1

    def __init__(self, **arguments):
        self.walks = [Walk(**arguments) for _ in self.possible_agents]

    def observation_space(self, agent):
        return OBSERVATIONS

    def action_space(self, agent):
        return ACTIONS

    def reset(self, seed=None, options=None):
        self.starts = [walk.reset(seed=seed + 1000 * agent)[0] for agent, walk in enumerate(self.walks)]
        self.agents = [0, 1]
        self.steps = 0
        return {agent: self.starts[agent] for agent in self.agents}, {}

    def step(self, actions):
        assert sorted(actions) == self.agents
        results = {agent: self.walks[agent].step(action) for agent, action in actions.items()}
        self.steps += 1
        if self.steps == self.JOINING_STEP:
            results[2] = (self.starts[2], 0.0, False, False, {})
        self.agents = [agent for agent, (_, _, terminated, _, _) in results.items() if not terminated]
        # PettingZoo has a dict by agent for each of the five parts of a step.
        return tuple({agent: result[part] for agent, result in results.items()} for part in range(5))


class WindyPoles(CartPoleVectorEnv):
    """It takes one seed. All slots draw their wind from one random stream, which the autoresets also use."""

    def reset(self, **arguments):
        wait_for_second_rank("native")
        return super().reset(**arguments)

    def step(self, action):
        self.state[3] += 0.05 * self.np_random.normal(size=self.num_envs)
        return super().step(action)


def mpe_on_several_ranks():
    from mpe2 import simple_adversary_v3
    from pettingzoo.utils import BaseParallelWrapper

    class OnSeveralRanks(BaseParallelWrapper):
        def reset(self, seed=None, options=None):
            wait_for_second_rank("mpe")
            return super().reset(seed, options)

    return OnSeveralRanks(simple_adversary_v3.parallel_env(max_cycles=4))


class Endless(CartPoleEnv):
    """Its episodes never end."""

    def step(self, action):
        return np.zeros(4, np.float32), 1.0, False, False, {}


class FourValues(CartPoleEnv):
    """Its `step` is that of the old Gym."""

    def step(self, action):
        observation, reward, done, _, info = super().step(action)
        return observation, reward, done, info


class BareReset(CartPoleEnv):
    """Its `reset` returns no info."""

    def reset(self, seed=None, options=None):
        return super().reset(seed=seed)[0]


class SeedlessReset(CartPoleEnv):
    """Its `reset` takes no seed."""

    def reset(self):
        return super().reset()[0]


class Ancient:
    """An environment with the whole interface of Gym 0.21."""

    def __init__(self):
        self.env = CartPoleEnv()
        self.observation_space = self.env.observation_space
        self.action_space = self.env.action_space

    def seed(self, seed):
        self.env.np_random = np.random.default_rng(seed)

    def reset(self):
        return self.env.reset()[0]

    def step(self, action):
        observation, reward, done, _, info = self.env.step(action)
        return observation, reward, done, info


class IgnoresSeed(Walk):
    """One seed gives different episodes."""

    def reset(self, *, seed=None, options=None):
        return super().reset()


class Remembers(Walk):
    """Its rewards depend on the episodes before."""

    episodes = 0

    def step(self, action):
        if self.steps_left == 1:
            self.episodes += 1
        observation, reward, *rest = super().step(action)
        return observation, reward + self.episodes, *rest


class KnowsItsProcess(Walk):
    """One seed gives another episode in each process."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed + os.getpid())


class Bonus(gymnasium.RewardWrapper):
    """Adds an amount to each reward."""

    def __init__(self, env, amount):
        super().__init__(env)
        self.amount = amount

    def reward(self, reward):
        return reward + self.amount
