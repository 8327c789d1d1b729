"""Environments whose return depends only on their arguments, so that a study's right answer is known."""

import itertools
import os
import signal
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from es_engine.rollouts.seeds import SEED_MASK, Purpose, keys

# The reset seeds with which the runs of seeds 0 to 2 begin an evaluation.
_RESET_SEEDS_OF_FIRST_RUNS = {int(keys(seed, Purpose.EVALUATION, 0, [0])[0]) & SEED_MASK for seed in range(3)}
_EPISODE_NUMBERS = itertools.count(1)  # in this process


class Dial(gymnasium.Env):
    """One step, which pays -|dial - 3|.

    With a `fault` it pays far more for `good_episodes` episodes, and then the fault happens.
    With `barrier`, no episode ends until that many processes have begun one.
    The process sends itself the signal $SIGNAL in its episode number $SIGNAL_AT.
    """

    observation_space = Box(-np.inf, np.inf, (2,), np.float64)
    action_space = Box(-1, 1, (1,))

    def __init__(self, dial=0.0, fault="none", good_episodes=0, barrier=0):
        self.dial = dial
        self.fault = fault
        self.good_episodes = good_episodes
        self.barrier = barrier
        self.episodes = 0

    def reset(self, *, seed=None, options=None):
        if str(next(_EPISODE_NUMBERS)) == os.environ.get("SIGNAL_AT"):
            os.kill(os.getpid(), getattr(signal, os.environ["SIGNAL"]))
        if self.barrier:
            _wait_for_processes(self.barrier)
        self.episodes += 1
        return np.zeros(2), {}

    def step(self, action):
        reward = -abs(self.dial - 3) if self.fault == "none" else 100.0
        fault = self.fault if self.episodes > self.good_episodes else "none"
        match fault:
            case "raise":
                raise ZeroDivisionError("the dial broke")
            case "exit":
                sys.exit(3)
            case "crash in a child" if os.getsid(0) == os.getpid():  # A child process leads its own session.
                os._exit(1)
            case "nan":
                reward = np.nan
        return np.zeros(2), reward, True, False, {}


def _wait_for_processes(count):
    Path(f"present-{os.getpid()}").touch()
    deadline = time.monotonic() + 120
    while len(list(Path().glob("present-*"))) < count:
        assert time.monotonic() < deadline
        time.sleep(0.01)


class ReversedInFinal(Dial):
    """Pays the dial in a study's search, and minus the dial in its final, whose runs have the seeds 0 to 2.

    In the final it raises if the dial equals $BAD_DIAL.
    """

    in_final = False

    def reset(self, *, seed=None, options=None):
        if seed in _RESET_SEEDS_OF_FIRST_RUNS:
            self.in_final = True
        return np.zeros(2), {}

    def step(self, action):
        if self.in_final:
            assert str(self.dial) != os.environ.get("BAD_DIAL")
        reward = -self.dial if self.in_final else self.dial
        return np.zeros(2), reward, True, False, {}


class Lamp(Dial):
    """Five steps, each rendered brighter than the last. The frame's width and height are odd."""

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(2), {}

    def step(self, action):
        self.steps += 1
        return np.zeros(2), 1.0, self.steps == 5, False, {}

    def render(self):
        if self.render_mode != "rgb_array":
            return None
        return np.full((21, 33, 3), 40 * self.steps, np.uint8)
