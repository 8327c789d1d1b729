"""A task whose reward leads into a dead end, after the trap of Conti et al. (2018).

A point starts inside a cup that opens downwards, and is paid for the height that it gains. The cup's lid is worth 1.
The exit is worth 5, and the way there begins with a step down.

    +---- exit ----+    es-train examples/deceptive_maze.py:make --algorithm openai --generations 300
    |              |    es-train examples/deceptive_maze.py:make --algorithm ns-es --generations 300
    |   +------+   |    es-train examples/deceptive_maze.py:make --algorithm nsr-es --generations 300
    |   |  o   |   |
    |              |
    +--------------+
"""

import gymnasium
import numpy as np

SIDE, FLOOR, EXIT = 2.0, -1.5, 5.0
CUP_SIDE, CUP_RIM, CUP_LID = 1.0, -0.5, 1.0
SPEED = 0.4  # along each axis, a step
STEPS = 40


class Maze(gymnasium.Env):
    """The observation is the position, so the last one is the behaviour that novelty search needs."""

    def __init__(self):
        self.observation_space = gymnasium.spaces.Box(np.float32([-SIDE, FLOOR]), np.float32([SIDE, EXIT]))
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.y = 0.0
        return np.float32([self.x, self.y]), {}

    def step(self, action):
        across, up = (SPEED * np.clip(action, -1, 1)).tolist()
        x = min(max(self.x + across, -SIDE), SIDE)
        if CUP_RIM < self.y < CUP_LID and (abs(x) < CUP_SIDE) != (abs(self.x) < CUP_SIDE):
            x = self.x  # against a side of the cup
        y = min(max(self.y + up, FLOOR), EXIT)
        if abs(x) < CUP_SIDE and (y < CUP_LID) != (self.y < CUP_LID):
            y = self.y  # against its lid
        gain, self.x, self.y = y - self.y, x, y
        return np.float32([x, y]), gain, y == EXIT, False, {}


def make():
    return gymnasium.wrappers.TimeLimit(Maze(), STEPS)
