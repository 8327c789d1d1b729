"""A task that a learner masters in a second."""

import os
import signal
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Aim(gymnasium.Env):
    """Each action should be the observed target, which is far from 0. Episodes end by chance, or after 12 steps."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Box(8.0, 12.0, (1,), np.float32)

    def __init__(self, breaks=0.0, scale=1.0, pause=0.0):
        self.breaks, self.scale, self.pause = breaks, scale, pause

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if (ranks := Path("ranks")).is_dir():
            (ranks / f"{os.getpid()} {'tensorflow' in sys.modules}").touch()
        self.steps = 0
        return self._next(), {}

    def step(self, action):
        if self.np_random.random() < self.breaks:
            raise ArithmeticError("the sight broke")
        if (trap := Path("trap")).exists():
            trap.unlink()
            os.kill(os.getpid(), signal.SIGINT)
        time.sleep(self.pause) if self.pause else None
        self.steps += 1
        reward = -self.scale * abs(float(action[0]) - self.target)
        return self._next(), reward, self.np_random.random() < 0.05, self.steps == 12, {}

    def _next(self):
        self.target = self.np_random.uniform(9, 11)
        return np.array([self.target, 100.0 + self.steps])
