"""MountainCar-v0 and MountainCarContinuous-v0 (Moore 1990).

State: position, velocity; then the least velocity that counts at the goal.
"""

from typing import Any

import numpy as np

from es_native.episodes import Dynamics
from es_native.jit import part
from es_native.trigonometry import sincos

LEFT, RIGHT, MAX_SPEED, GRAVITY = -1.2, 0.6, 0.07, 0.0025


@part
def reset(state: Any, observation: Any, random: Any) -> None:
    state[0], state[1] = random.uniform(-0.6, -0.4), 0.0
    observation[0], observation[1] = np.float32(state[0]), 0.0


@part
def _drive(state: Any, observation: Any, push: float, goal: float) -> bool:
    velocity = min(max(state[1] + (push - GRAVITY * sincos(3 * state[0])[1]), -MAX_SPEED), MAX_SPEED)
    position = min(max(state[0] + velocity, LEFT), RIGHT)
    if position == LEFT and velocity < 0:
        velocity = 0.0
    state[0], state[1] = position, velocity
    observation[0], observation[1] = np.float32(position), np.float32(velocity)
    return bool(position >= goal and velocity >= state[2])


@part
def step(state: Any, action: Any, observation: Any, random: Any) -> tuple[float, bool]:
    return -1.0, _drive(state, observation, 0.001 * (action[0] - 1), 0.5)


@part
def step_continuous(state: Any, action: Any, observation: Any, random: Any) -> tuple[float, bool]:
    arrived = _drive(state, observation, 0.0015 * action[0], 0.45)
    state[0], state[1] = observation[0], observation[1]  # this task keeps its state in float32
    return 100.0 * arrived - 0.1 * action[0] ** 2, arrived


MOUNTAIN_CAR = Dynamics(reset, step, "mountain_car")
MOUNTAIN_CAR_CONTINUOUS = Dynamics(reset, step_continuous, "mountain_car_continuous")
