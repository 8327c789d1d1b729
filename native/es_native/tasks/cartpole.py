"""CartPole-v1 (Barto, Sutton and Anderson 1983), by Euler's method."""

import math
from typing import Any

import numpy as np

from es_native.episodes import Dynamics
from es_native.jit import part
from es_native.trigonometry import sincos

# The entries of the state. The first four are the observation, and the rewards are constants.
POSITION, VELOCITY, ANGLE, ANGULAR_VELOCITY, STEP_REWARD, FALL_REWARD = range(6)

GRAVITY = 9.8
POLE_MASS = 0.1
TOTAL_MASS = 1.1
HALF_LENGTH = 0.5
FORCE = 10.0
DT = 0.02
MAX_POSITION = 2.4
MAX_ANGLE = math.radians(12)


@part
def reset(state: Any, observation: Any, random: Any) -> None:
    for k in range(4):
        state[k] = random.uniform(-0.05, 0.05)
        observation[k] = np.float32(state[k])


@part
def step(state: Any, action: Any, observation: Any, random: Any) -> tuple[float, bool]:
    sine, cosine = sincos(state[ANGLE])
    force = FORCE * (2 * action[0] - 1)
    centrifugal_force = POLE_MASS * HALF_LENGTH * state[ANGULAR_VELOCITY] ** 2 * sine
    push = (force + centrifugal_force) * (1 / TOTAL_MASS)
    effective_length = HALF_LENGTH * (4 / 3 - POLE_MASS / TOTAL_MASS * cosine**2)
    angular_acceleration = (GRAVITY * sine - cosine * push) / effective_length
    acceleration = push - POLE_MASS * HALF_LENGTH / TOTAL_MASS * angular_acceleration * cosine

    state[POSITION] += DT * state[VELOCITY]
    state[VELOCITY] += DT * acceleration
    state[ANGLE] += DT * state[ANGULAR_VELOCITY]
    state[ANGULAR_VELOCITY] += DT * angular_acceleration
    for k in range(4):
        observation[k] = np.float32(state[k])
    fallen = abs(state[POSITION]) > MAX_POSITION or abs(state[ANGLE]) > MAX_ANGLE
    reward = state[FALL_REWARD] if fallen else state[STEP_REWARD]
    return reward, fallen


CARTPOLE = Dynamics(reset, step, "cartpole")
