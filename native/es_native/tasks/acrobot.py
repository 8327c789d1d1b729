"""Acrobot-v1 (Sutton and Barto 1998, section 11.3), by one Runge-Kutta step.

State: two angles, then their velocities. Both links have unit mass, length and moment of inertia, and their centres of
mass halfway along.
"""

import math
from typing import Any

import numpy as np

from es_native.episodes import Dynamics
from es_native.jit import part
from es_native.trigonometry import sincos

GRAVITY = 9.8
DT = 0.2
MAX_SPEEDS = (4 * math.pi, 9 * math.pi)
GOAL_HEIGHT = 1.0
# For each stage: the fraction of the step at which its slope is taken, and the slope's weight.
_RUNGE_KUTTA = ((0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6))


@part
def _accelerations(angle1: float, angle2: float, speed1: float, speed2: float, torque: float) -> tuple[float, float]:
    """The angular accelerations of both joints. The names d1, d2, phi1 and phi2 are the book's."""
    sin1, cos1 = sincos(angle1)
    sin2, cos2 = sincos(angle2)
    d1 = 3.5 + cos2
    d2 = 1.25 + 0.5 * cos2
    phi2 = 0.5 * GRAVITY * (sin1 * cos2 + cos1 * sin2)
    phi1 = 1.5 * GRAVITY * sin1 + phi2 - sin2 * speed2 * (0.5 * speed2 + speed1)
    acceleration2 = (torque + d2 / d1 * phi1 - 0.5 * speed1**2 * sin2 - phi2) / (1.25 - d2**2 / d1)
    acceleration1 = -(d2 * acceleration2 + phi1) / d1
    return acceleration1, acceleration2


@part
def _observe(state: Any, observation: Any) -> float:
    """Fill the observation, and return the height of the tip."""
    sin1, cos1 = sincos(state[0])
    sin2, cos2 = sincos(state[1])
    values = (cos1, sin1, cos2, sin2, state[2], state[3])
    for k in range(6):
        observation[k] = np.float32(values[k])
    return sin1 * sin2 - cos1 * cos2 - cos1


@part
def reset(state: Any, observation: Any, random: Any) -> None:
    for k in range(4):
        state[k] = random.uniform(-0.1, 0.1)
    _observe(state, observation)


@part
def step(state: Any, action: Any, observation: Any, random: Any) -> tuple[float, bool]:
    torque = action[0] - 1
    start = (state[0], state[1], state[2], state[3])
    slope = (0.0, 0.0, 0.0, 0.0)
    for fraction, weight in _RUNGE_KUTTA:
        time = fraction * DT
        angle1 = start[0] + time * slope[0]
        angle2 = start[1] + time * slope[1]
        speed1 = start[2] + time * slope[2]
        speed2 = start[3] + time * slope[3]
        acceleration1, acceleration2 = _accelerations(angle1, angle2, speed1, speed2, torque)
        slope = (speed1, speed2, acceleration1, acceleration2)
        for k in range(4):
            state[k] += weight * DT * slope[k]
    for k in range(2):
        state[k] -= math.tau * np.rint(state[k] / math.tau)  # to within ±π
        state[2 + k] = min(max(state[2 + k], -MAX_SPEEDS[k]), MAX_SPEEDS[k])
    reached_goal = _observe(state, observation) > GOAL_HEIGHT
    reward = 0.0 if reached_goal else -1.0
    return reward, reached_goal


ACROBOT = Dynamics(reset, step, "acrobot")
