"""Small environments with one oddity each."""

import os

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from es_engine.cluster import launcher_rank


class Line(gymnasium.Env):
    """Ten steps along a line towards 1. With some `chance`, an episode has the `fault` at its fifth step."""

    def __init__(self, fault=None, chance=1.0, scale=1.0, reuse=False, trigger=None):
        self.observation_space = Box(-np.inf, np.inf, (2,), np.float64)
        self.action_space = Box(-1, 1, (1,))
        self.fault = fault
        self.chance = chance
        self.scale = scale
        self.reuse = reuse
        self.trigger = trigger
        self.buffer = np.zeros(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1, 1)
        self.steps = 0
        self.faulty = self.np_random.random() < self.chance and (not self.trigger or os.path.exists(self.trigger))
        return self.observe(), {}

    def step(self, action):
        self.place += 0.3 * float(action[0])
        self.steps += 1
        observation = self.observe()
        reward = -abs(self.place - 1)
        match self.fault if self.faulty and self.steps == 5 else None:
            case "reward":
                reward = np.nan
            case "huge reward":
                reward = np.inf
            case "observation":
                observation[0] = -np.inf
            case "exception":
                raise ZeroDivisionError("the toy broke")
            case "exception elsewhere" if launcher_rank():
                raise ZeroDivisionError("the toy broke")
        return observation, 1.0 if self.fault == "flat" else reward, self.steps == 10, False, {}

    def observe(self):
        self.buffer[:] = self.place * self.scale, self.steps * self.scale
        return self.buffer if self.reuse else self.buffer.copy()
