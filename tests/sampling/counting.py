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
    """Sees its step and a position that the actions move. Step k pays k, from 1."""

    observation_space, action_space = OBSERVATIONS, ACTIONS

    def __init__(self, length=10, truncates=False, breaks_at=0, spoils=0.0, seeded=True, log=None):
        self.length, self.truncates, self.breaks_at, self.spoils = length, truncates, breaks_at, spoils
        self.seeded, self.log, self.total = seeded, log, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed if self.seeded else int.from_bytes(os.urandom(4)))
        self.state = np.array([0.0, self.np_random.uniform()])
        self.spoilt = self.state[1] < self.spoils
        return self.state, {}  # the same array every time

    def step(self, action):
        assert self.action_space.contains(action)
        self.state += 1, action[0]
        self.total += 1
        if self.total == self.breaks_at:
            raise ArithmeticError("the counter broke")
        if self.log:
            with open(self.log, "a") as file:
                print(os.getpid(), "tensorflow" in sys.modules, file=file)
        over, reward = self.state[0] == self.length, np.nan if self.spoilt and self.state[0] == 2 else self.state[0]
        return self.state, reward, over and not self.truncates, over and self.truncates, {}


class Race(ParallelEnv):
    """The hares finish after 2 and 3 steps, and the tortoise is cut off after 5. Agent k is paid 10**k a step."""

    possible_agents = ("hare_0", "hare_1", "tortoise")

    def observation_space(self, agent):
        return OBSERVATIONS

    def action_space(self, agent):
        return spaces.Discrete(3, start=1) if agent == "tortoise" else ACTIONS

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return self._seen(), {}

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items())
        self.time += 1
        seen, paid = self._seen(), {agent: 10.0 ** self.possible_agents.index(agent) for agent in actions}
        terminated = {agent: agent == f"hare_{self.time - 2}" for agent in actions}
        truncated = dict.fromkeys(actions, self.time == 5)
        self.agents = [agent for agent in actions if not (terminated[agent] or truncated[agent])]
        return seen, paid, terminated, truncated, {}

    def _seen(self):
        return {agent: np.array([self.time, self.possible_agents.index(agent)], float) for agent in self.agents}
