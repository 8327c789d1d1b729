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

GRAVITY, DT = 9.8, 0.2
MAX_SPEEDS = (4 * math.pi, 9 * math.pi)
_RUNGE_KUTTA = ((0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6))  # how far each slope is taken, and its weight


@part
def _accelerations(upper: float, lower: float, spin: float, bend: float, torque: float) -> tuple[float, float]:
    (sin_upper, cos_upper), (sine, cosine) = sincos(upper), sincos(lower)
    inertia, coupling = 3.5 + cosine, 1.25 + 0.5 * cosine
    pull = 0.5 * GRAVITY * (sin_upper * cosine + cos_upper * sine)
    load = 1.5 * GRAVITY * sin_upper + pull - sine * bend * (0.5 * bend + spin)
    bending = (torque + coupling / inertia * load - 0.5 * spin**2 * sine - pull) / (1.25 - coupling**2 / inertia)
    return -(coupling * bending + load) / inertia, bending


@part
def _observe(state: Any, observation: Any) -> float:
    """Fill the observation, and return the height of the tip."""
    (sin_upper, cos_upper), (sine, cosine) = sincos(state[0]), sincos(state[1])
    values = (cos_upper, sin_upper, cosine, sine, state[2], state[3])
    for k in range(6):
        observation[k] = np.float32(values[k])
    return sin_upper * sine - cos_upper * cosine - cos_upper


@part
def reset(state: Any, observation: Any, random: Any) -> None:
    for k in range(4):
        state[k] = random.uniform(-0.1, 0.1)
    _observe(state, observation)


@part
def step(state: Any, action: Any, observation: Any, random: Any) -> tuple[float, bool]:
    upper, lower, spin, bend = state[0], state[1], state[2], state[3]
    slope = (0.0, 0.0, 0.0, 0.0)
    for reach, weight in _RUNGE_KUTTA:
        ahead = reach * DT
        speeds = (spin + ahead * slope[2], bend + ahead * slope[3])
        rates = _accelerations(upper + ahead * slope[0], lower + ahead * slope[1], speeds[0], speeds[1], action[0] - 1)
        slope = (speeds[0], speeds[1], rates[0], rates[1])
        for k in range(4):
            state[k] += weight * DT * slope[k]
    for k in range(2):
        state[k] -= math.tau * np.rint(state[k] / math.tau)
        state[2 + k] = min(max(state[2 + k], -MAX_SPEEDS[k]), MAX_SPEEDS[k])
    raised = _observe(state, observation) > 1.0
    return 0.0 if raised else -1.0, raised


ACROBOT = Dynamics(reset, step, "acrobot")
