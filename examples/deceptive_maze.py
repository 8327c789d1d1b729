"""A task whose reward leads into a dead end, after the trap of Conti et al. (2018).

A point (o) starts in a cup that opens downwards, and is paid for getting nearer to the flag (F) on the finishing line.
The cup's lid is worth 1. The line is worth 3 to 5, and the way there begins with a step back.

    +- - - F - - -+
    |             |
    |   +-----+   |
    |   |  o  |   |
    |             |
    +-------------+

es-train examples/deceptive_maze.py:make --generations 150 --target-return 3 --algorithm openai
es-train examples/deceptive_maze.py:make --generations 150 --target-return 3 --algorithm ns-es
es-train examples/deceptive_maze.py:make --generations 150 --target-return 3 --algorithm nsr-es
"""

import math

import gymnasium
import numpy as np

SIDE, FLOOR, LINE = 2.0, -1.5, 5.0
CUP_SIDE, CUP_RIM, CUP_LID = 1.0, -0.25, 1.0
SPEED = 0.4  # along each axis, a step
STEPS = 40


class Maze(gymnasium.Env):
    """The observation is the position, so the last one is the behaviour that novelty search needs."""

    def __init__(self):
        self.observation_space = gymnasium.spaces.Box(np.float32([-SIDE, FLOOR]), np.float32([SIDE, LINE]))
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.y = 0.0
        return np.float32([self.x, self.y]), {}

    def step(self, action):
        across, up = action.tolist()
        x = min(max(self.x + SPEED * across, -SIDE), SIDE)
        if CUP_RIM < self.y < CUP_LID and (abs(x) < CUP_SIDE) != (abs(self.x) < CUP_SIDE):
            x = self.x  # against a side of the cup
        y = min(max(self.y + SPEED * up, FLOOR), LINE)
        if abs(x) < CUP_SIDE and (y < CUP_LID) != (self.y < CUP_LID):
            y = CUP_LID - 0.001 if self.y < CUP_LID else CUP_LID  # against its lid
        reward = math.hypot(self.x, LINE - self.y) - math.hypot(x, LINE - y)
        self.x, self.y = x, y
        return np.float32([x, y]), reward, y == LINE, False, {}


def make():
    return gymnasium.wrappers.TimeLimit(Maze(), STEPS)
