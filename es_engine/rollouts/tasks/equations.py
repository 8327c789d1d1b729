"""Gymnasium's classic control tasks, bound to their equations in `es_native.tasks`."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from es_engine.arrays import Array
from es_engine.rollouts.tasks.base import CompiledTask
from es_native.episodes import Dynamics
from es_native.tasks.acrobot import ACROBOT
from es_native.tasks.cartpole import CARTPOLE
from es_native.tasks.mountain_car import MOUNTAIN_CAR, MOUNTAIN_CAR_CONTINUOUS
from es_native.tasks.pendulum import PENDULUM


class Equations(NamedTuple):
    """A task's compiled equations, and how to read their state from Gymnasium's environment."""

    dynamics: Dynamics
    state_of: Callable[[Any], list[float]]  # the state includes the task's constants
    arguments: tuple[str, ...] = ()  # the attributes that `state_of` reads those constants from


class EquationTask(CompiledTask):
    """A classic control task, with the constants of one Gymnasium environment."""

    def __init__(self, env: Any, equations: Equations) -> None:
        self.dynamics = equations.dynamics
        self.state_of = equations.state_of
        self._env = env
        env.reset(seed=0)  # the environment has no state before
        self._first_state = np.array(self.state_of(env), np.float64)

    def states(self, count: int) -> Array:
        return np.tile(self._first_state, (count, 1))

    def start(self, seed: int, state: Any) -> Any:
        observation, _ = self._env.reset(seed=seed)
        state[:] = self.state_of(self._env)
        return observation


def _cartpole_state(env: Any) -> list[float]:
    """Ends with the reward for a step, and that for the step in which the pole falls."""
    if env._sutton_barto_reward:  # Gymnasium keeps this argument only in a private field
        return [*env.state, 0.0, -1.0]
    return [*env.state, 1.0, 1.0]


def _pendulum_state(env: Any) -> list[float]:
    angle, speed = env.state
    return [angle, speed, math.sin(angle), env.g]


def _acrobot_state(env: Any) -> list[float]:
    return list(env.state)


def _mountain_car_state(env: Any) -> list[float]:
    return [*env.state, env.goal_velocity]


# By the name of the environment's class below `gymnasium.envs`.
EQUATIONS = {
    "classic_control.cartpole.CartPoleEnv": Equations(CARTPOLE, _cartpole_state, ("_sutton_barto_reward",)),
    "classic_control.pendulum.PendulumEnv": Equations(PENDULUM, _pendulum_state, ("g",)),
    "classic_control.acrobot.AcrobotEnv": Equations(ACROBOT, _acrobot_state),
    "classic_control.mountain_car.MountainCarEnv": Equations(MOUNTAIN_CAR, _mountain_car_state, ("goal_velocity",)),
    "classic_control.continuous_mountain_car.Continuous_MountainCarEnv": Equations(
        MOUNTAIN_CAR_CONTINUOUS, _mountain_car_state, ("goal_velocity",)
    ),
}
