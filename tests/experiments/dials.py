"""An environment whose return is set by its arguments alone, so that a study's right answer is known."""

import itertools
import os
import signal
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from es_engine.rollouts.seeds import SEED_BITS, Purpose, keys

_FIRST_STARTS = {int(keys(seed, Purpose.EVALUATION, 0, [0])[0]) & SEED_BITS for seed in range(3)}
_EPISODES = itertools.count(1)  # of this process


class Dial(gymnasium.Env):
    """One step, which pays -|dial - 3|. A `fault` pays far more, until it strikes after `sound` episodes."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,), np.float64), Box(-1, 1, (1,))

    def __init__(self, dial=0.0, fault="none", sound=0, meeting=0):
        self.dial, self.fault, self.sound, self.meeting = dial, fault, sound, meeting

    def reset(self, *, seed=None, options=None):
        if str(next(_EPISODES)) == os.environ.get("SIGNAL_AT"):
            os.kill(os.getpid(), getattr(signal, os.environ["SIGNAL"]))
        if self.meeting:  # no episode ends before so many processes are inside one
            Path(f"present-{os.getpid()}").touch()
            deadline = time.monotonic() + 120
            while len(list(Path().glob("present-*"))) < self.meeting:
                assert time.monotonic() < deadline
                time.sleep(0.01)
        self.sound -= 1
        return np.zeros(2), {}

    def step(self, action):
        reward = -abs(self.dial - 3) if self.fault == "none" else 100.0
        match self.fault if self.sound < 0 else None:
            case "raise":
                raise ZeroDivisionError("the dial broke")
            case "exit":
                sys.exit(3)
            case "nan":
                reward = np.nan
        return np.zeros(2), reward, True, False, {}


class Fickle(Dial):
    """Runs with the seeds 0 to 2 earn minus the dial, or break if it is BAD_DIAL. Any other earns the dial."""

    early = False

    def reset(self, *, seed=None, options=None):
        self.early = self.early or seed in _FIRST_STARTS
        return np.zeros(2), {}

    def step(self, action):
        assert not (self.early and str(self.dial) == os.environ.get("BAD_DIAL"))
        return np.zeros(2), -self.dial if self.early else self.dial, True, False, {}


class Lamp(Dial):
    """Five steps, drawn ever brighter, on a canvas with odd sides."""

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(2), {}

    def step(self, action):
        self.steps += 1
        return np.zeros(2), 1.0, self.steps == 5, False, {}

    def render(self):
        return np.full((21, 33, 3), 40 * self.steps, np.uint8) if self.render_mode == "rgb_array" else None
