"""MountainCar-v0 and MountainCarContinuous-v0 (Moore 1990)."""

from typing import Any

import numpy as np

from es_native.episodes import Dynamics
from es_native.jit import part
from es_native.trigonometry import sincos

# The entries of the state. The first two are the observation. The last is a constant: the least velocity at the goal.
POSITION, VELOCITY, GOAL_VELOCITY = range(3)

MIN_POSITION, MAX_POSITION = -1.2, 0.6
MAX_SPEED = 0.07
GRAVITY = 0.0025
DISCRETE_FORCE = 0.001
DISCRETE_GOAL = 0.5
CONTINUOUS_FORCE = 0.0015
CONTINUOUS_GOAL = 0.45


@part
def _set_state(state: Any, observation: Any, position: float, velocity: float) -> None:
    state[POSITION] = position
    state[VELOCITY] = velocity
    observation[POSITION] = np.float32(position)
    observation[VELOCITY] = np.float32(velocity)


@part
def _drive(state: Any, observation: Any, force: float, goal: float) -> bool:
    """Move the car, and return whether it has reached the goal."""
    _, slope = sincos(3 * state[POSITION])
    acceleration = force - GRAVITY * slope
    velocity = min(max(state[VELOCITY] + acceleration, -MAX_SPEED), MAX_SPEED)
    position = min(max(state[POSITION] + velocity, MIN_POSITION), MAX_POSITION)
    if position == MIN_POSITION and velocity < 0:
        velocity = 0.0
    _set_state(state, observation, position, velocity)
    return bool(position >= goal and velocity >= state[GOAL_VELOCITY])


@part
def reset(state: Any, observation: Any, random: Any) -> None:
    _set_state(state, observation, random.uniform(-0.6, -0.4), 0.0)


@part
def step(state: Any, action: Any, observation: Any, random: Any) -> tuple[float, bool]:
    reached_goal = _drive(state, observation, DISCRETE_FORCE * (action[0] - 1), DISCRETE_GOAL)
    return -1.0, reached_goal


@part
def step_continuous(state: Any, action: Any, observation: Any, random: Any) -> tuple[float, bool]:
    reached_goal = _drive(state, observation, CONTINUOUS_FORCE * action[0], CONTINUOUS_GOAL)
    # Gymnasium keeps this task's state in float32.
    state[POSITION] = observation[POSITION]
    state[VELOCITY] = observation[VELOCITY]
    bonus = 100.0 if reached_goal else 0.0
    return bonus - 0.1 * action[0] ** 2, reached_goal


MOUNTAIN_CAR = Dynamics(reset, step, "mountain_car")
MOUNTAIN_CAR_CONTINUOUS = Dynamics(reset, step_continuous, "mountain_car_continuous")
