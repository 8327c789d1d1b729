"""Pendulum-v1: a rod of unit mass and length, to be swung upright."""

import math
from typing import Any

import numpy as np

from es_native.episodes import Dynamics
from es_native.jit import part
from es_native.trigonometry import sincos

# The entries of the state. The angle's sine is kept so that a step needs only one `sincos`. Gravity is a constant.
ANGLE, SPEED, SINE, GRAVITY = range(4)

MAX_SPEED = 8.0
DT = 0.05


@part
def _set_state(state: Any, observation: Any, angle: float, speed: float) -> None:
    sine, cosine = sincos(angle)
    state[ANGLE] = angle
    state[SPEED] = speed
    state[SINE] = sine
    observation[0] = np.float32(cosine)
    observation[1] = np.float32(sine)
    observation[2] = np.float32(speed)


@part
def reset(state: Any, observation: Any, random: Any) -> None:
    angle = random.uniform(-math.pi, math.pi)
    speed = random.uniform(-1.0, 1.0)
    _set_state(state, observation, angle, speed)


@part(fastmath={"contract"})
def step(state: Any, action: Any, observation: Any, random: Any) -> tuple[float, bool]:
    angle = state[ANGLE]
    speed = state[SPEED]
    torque = action[0]
    from_upright = angle - math.tau * np.rint(angle * (1 / math.tau))
    cost = from_upright**2 + 0.1 * speed**2 + 0.001 * torque**2
    acceleration = 1.5 * state[GRAVITY] * state[SINE] + 3 * torque
    speed = min(max(speed + acceleration * DT, -MAX_SPEED), MAX_SPEED)
    _set_state(state, observation, angle + speed * DT, speed)
    return -cost, False


PENDULUM = Dynamics(reset, step, "pendulum")
