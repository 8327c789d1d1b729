"""Environments whose observations tell exactly where they are."""

import os
import sys

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

OBSERVATIONS = spaces.Box(-np.inf, np.inf, (2,), np.float64)
ACTIONS = spaces.Box(-1.0, 1.0, (1,), np.float32)


class Counter(gymnasium.Env):
    """The observation is the number of the step, and a position that the actions move. Step k pays k, from 1.

    It raises an error in its step `breaks_at`, counted over all episodes. The fraction `nan_fraction` of its episodes
    have a reward of NaN. With `log`, it writes a line to that file for each step.
    """

    observation_space = OBSERVATIONS
    action_space = ACTIONS

    def __init__(self, length=10, truncates=False, breaks_at=0, nan_fraction=0.0, seeded=True, log=None):
        self.length = length
        self.truncates = truncates
        self.breaks_at = breaks_at
        self.nan_fraction = nan_fraction
        self.seeded = seeded
        self.log = log
        self.total = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed if self.seeded else int.from_bytes(os.urandom(4)))
        self.state = np.array([0.0, self.np_random.uniform()])
        self.has_nan = self.state[1] < self.nan_fraction
        return self.state, {}  # It is the same array every time, so a sampler must copy it.

    def step(self, action):
        assert self.action_space.contains(action)
        self.state += 1, action[0]
        self.total += 1
        if self.total == self.breaks_at:
            raise ArithmeticError("the counter broke")
        if self.log:
            with open(self.log, "a") as file:
                print(os.getpid(), "tensorflow" in sys.modules, file=file)
        step = self.state[0]
        reward = np.nan if self.has_nan and step == 2 else step
        is_last = step == self.length
        terminated = is_last and not self.truncates
        truncated = is_last and self.truncates
        return self.state, reward, terminated, truncated, {}


class Race(ParallelEnv):
    """The hares finish after 2 and 3 steps, and the tortoise is cut off after 5. Agent k is paid 10**k a step."""

    possible_agents = ("hare_0", "hare_1", "tortoise")

    def observation_space(self, agent):
        return OBSERVATIONS

    def action_space(self, agent):
        return spaces.Discrete(3, start=1) if agent == "tortoise" else ACTIONS

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.time = 0
        return self._observations(), {}

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items())
        self.time += 1
        observations = self._observations()
        rewards = {agent: 10.0 ** self.possible_agents.index(agent) for agent in actions}
        terminated = {agent: agent == f"hare_{self.time - 2}" for agent in actions}
        truncated = dict.fromkeys(actions, self.time == 5)
        self.agents = [agent for agent in actions if not (terminated[agent] or truncated[agent])]
        return observations, rewards, terminated, truncated, {}

    def _observations(self):
        return {agent: np.array([self.time, self.possible_agents.index(agent)], float) for agent in self.agents}
