"""Pendulum-v1: a rod of unit mass and length, to be swung upright.

State: angle, angular velocity, the angle's sine; then gravity.
"""

import math
from typing import Any

import numpy as np

from es_native.episodes import Dynamics
from es_native.jit import part
from es_native.trigonometry import sincos

MAX_SPEED, DT = 8.0, 0.05


@part
def _move(state: Any, observation: Any, angle: float, speed: float) -> None:
    sine, cosine = sincos(angle)
    state[0], state[1], state[2] = angle, speed, sine
    observation[0], observation[1], observation[2] = np.float32(cosine), np.float32(sine), np.float32(speed)


@part
def reset(state: Any, observation: Any, random: Any) -> None:
    _move(state, observation, random.uniform(-math.pi, math.pi), random.uniform(-1.0, 1.0))


@part(fastmath={"contract"})
def step(state: Any, action: Any, observation: Any, random: Any) -> tuple[float, bool]:
    angle, speed, torque = state[0], state[1], action[0]
    from_upright = angle - math.tau * np.rint(angle * (1 / math.tau))
    cost = from_upright**2 + 0.1 * speed**2 + 0.001 * torque**2
    speed = min(max(speed + (1.5 * state[3] * state[2] + 3 * torque) * DT, -MAX_SPEED), MAX_SPEED)
    _move(state, observation, angle + speed * DT, speed)
    return -cost, False


PENDULUM = Dynamics(reset, step, "pendulum")
