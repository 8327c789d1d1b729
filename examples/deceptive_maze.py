"""A task whose reward leads into a dead end, after the trap of Conti et al. (2018).

A point (o) starts in a cup that opens downwards. It is rewarded for moving nearer to the flag (F) on the finishing
line. Moving up to the cup's lid returns 1. Reaching the line returns 3 to 5, but the point must first move away.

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

SIDE = 2.0  # the maze runs from x = -SIDE to x = SIDE
FLOOR = -1.5
FINISHING_LINE = 5.0
CUP_SIDE = 1.0
CUP_RIM = -0.25
CUP_LID = 1.0
SPEED = 0.4  # the longest move along each axis in one step
MAX_STEPS = 40


def distance_to_flag(x, y):
    return math.hypot(x, FINISHING_LINE - y)


class Maze(gymnasium.Env):
    """The observation is the position. Novelty search uses the last one as the episode's behaviour."""

    def __init__(self):
        self.observation_space = gymnasium.spaces.Box(np.float32([-SIDE, FLOOR]), np.float32([SIDE, FINISHING_LINE]))
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = 0.0
        self.y = 0.0
        return np.float32([self.x, self.y]), {}

    def step(self, action):
        across, up = action.tolist()
        distance_before = distance_to_flag(self.x, self.y)
        self._move_across(across)
        self._move_up(up)
        reward = distance_before - distance_to_flag(self.x, self.y)
        has_finished = self.y == FINISHING_LINE
        return np.float32([self.x, self.y]), reward, has_finished, False, {}

    def _move_across(self, across):
        x = min(max(self.x + SPEED * across, -SIDE), SIDE)
        is_level_with_cup = CUP_RIM < self.y < CUP_LID
        crosses_cup_side = (abs(x) < CUP_SIDE) != (abs(self.x) < CUP_SIDE)
        if not (is_level_with_cup and crosses_cup_side):
            self.x = x

    def _move_up(self, up):
        y = min(max(self.y + SPEED * up, FLOOR), FINISHING_LINE)
        was_below_lid = self.y < CUP_LID
        hits_lid = abs(self.x) < CUP_SIDE and (y < CUP_LID) != was_below_lid
        if not hits_lid:
            self.y = y
        elif was_below_lid:
            self.y = CUP_LID - 0.001
        else:
            self.y = CUP_LID


def make():
    return gymnasium.wrappers.TimeLimit(Maze(), MAX_STEPS)
