"""CartPole-v1 (Barto, Sutton and Anderson 1983), by Euler's method.

State: position, velocity, angle, angular velocity; then the reward for a step, and for the step that falls.
"""

import math
from typing import Any

import numpy as np

from es_native.episodes import Dynamics
from es_native.jit import part
from es_native.trigonometry import sincos

GRAVITY, POLE_MASS, TOTAL_MASS, HALF_LENGTH, FORCE, DT = 9.8, 0.1, 1.1, 0.5, 10.0, 0.02
MAX_POSITION, MAX_ANGLE = 2.4, math.radians(12)


@part
def reset(state: Any, observation: Any, random: Any) -> None:
    for k in range(4):
        state[k] = random.uniform(-0.05, 0.05)
        observation[k] = np.float32(state[k])


@part
def step(state: Any, action: Any, observation: Any, random: Any) -> tuple[float, bool]:
    sine, cosine = sincos(state[2])
    push = (FORCE * (2 * action[0] - 1) + POLE_MASS * HALF_LENGTH * state[3] ** 2 * sine) * (1 / TOTAL_MASS)
    turning = (GRAVITY * sine - cosine * push) / (HALF_LENGTH * (4 / 3 - POLE_MASS / TOTAL_MASS * cosine**2))
    state[0] += DT * state[1]
    state[1] += DT * (push - POLE_MASS * HALF_LENGTH / TOTAL_MASS * turning * cosine)
    state[2] += DT * state[3]
    state[3] += DT * turning
    for k in range(4):
        observation[k] = np.float32(state[k])
    fallen = abs(state[0]) > MAX_POSITION or abs(state[2]) > MAX_ANGLE
    return state[5] if fallen else state[4], fallen


CARTPOLE = Dynamics(reset, step, "cartpole")
