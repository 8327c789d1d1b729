"""Gymnasium's classic control tasks, bound to their equations."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from es_engine.rollouts.tasks.base import CompiledTask
from es_native.episodes import Dynamics
from es_native.tasks.acrobot import ACROBOT
from es_native.tasks.cartpole import CARTPOLE
from es_native.tasks.mountain_car import MOUNTAIN_CAR, MOUNTAIN_CAR_CONTINUOUS
from es_native.tasks.pendulum import PENDULUM

StateOf = Callable[[Any], list[float]]  # from Gymnasium's environment to the kernel's state, constants included

EQUATIONS: dict[str, tuple[Dynamics, StateOf]] = {
    "classic_control.cartpole.CartPoleEnv": (
        CARTPOLE,
        lambda env: [*env.state, *((0.0, -1.0) if env._sutton_barto_reward else (1.0, 1.0))],
    ),
    "classic_control.pendulum.PendulumEnv": (PENDULUM, lambda env: [*env.state, math.sin(env.state[0]), env.g]),
    "classic_control.acrobot.AcrobotEnv": (ACROBOT, lambda env: [*env.state]),
    "classic_control.mountain_car.MountainCarEnv": (MOUNTAIN_CAR, lambda env: [*env.state, env.goal_velocity]),
    "classic_control.continuous_mountain_car.Continuous_MountainCarEnv": (
        MOUNTAIN_CAR_CONTINUOUS,
        lambda env: [*env.state, env.goal_velocity],
    ),
}


class EquationTask(CompiledTask):
    def __init__(self, env: Any, dynamics: Dynamics, state_of: StateOf) -> None:
        self.dynamics, self._env, self.state_of = dynamics, env, state_of
        env.reset(seed=0)
        self._template = np.array(state_of(env), np.float64)

    def states(self, count: int) -> NDArray[Any]:
        return np.tile(self._template, (count, 1))

    def start(self, seed: int, state: Any) -> Any:
        observation, _ = self._env.reset(seed=seed)
        state[:] = self.state_of(self._env)
        return observation
