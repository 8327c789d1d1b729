"""A task that a learner masters in a second."""

import os
import signal
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

PROCESSES = Path("processes")  # if a test makes this folder, each process that samples leaves a file in it
INTERRUPT = Path("interrupt")  # if a test makes this file, the next step sends its own process a Ctrl-C


class Aim(gymnasium.Env):
    """Each action should be the observed target, which is far from 0. Episodes end by chance, or after 12 steps."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Box(8.0, 12.0, (1,), np.float32)

    def __init__(self, breaks=0.0, scale=1.0, pause=0.0):
        self.breaks = breaks  # the chance that a step raises
        self.scale = scale  # of the rewards
        self.pause = pause  # seconds for each step

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if PROCESSES.is_dir():
            has_tensorflow = "tensorflow" in sys.modules
            (PROCESSES / f"{os.getpid()} {has_tensorflow}").touch()
        self.steps = 0
        return self._next_target(), {}

    def step(self, action):
        if self.np_random.random() < self.breaks:
            raise ArithmeticError("the sight broke")
        if INTERRUPT.exists():
            INTERRUPT.unlink()
            os.kill(os.getpid(), signal.SIGINT)
        if self.pause:
            time.sleep(self.pause)
        self.steps += 1
        reward = -self.scale * abs(float(action[0]) - self.target)
        observation = self._next_target()
        terminated = self.np_random.random() < 0.05
        return observation, reward, terminated, self.steps == 12, {}

    def _next_target(self):
        self.target = self.np_random.uniform(9, 11)
        return np.array([self.target, 100.0 + self.steps])
