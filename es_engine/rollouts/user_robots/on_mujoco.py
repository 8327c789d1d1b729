"""A user's robot as the compiled runner runs it, on MuJoCo itself."""

import contextlib
import sys
from typing import Any

from es_engine.arrays import Array
from es_engine.rollouts.tasks.base import CompiledTask
from es_native.user_robots.on_mujoco import ON_MUJOCO


def is_users_robot(env: Any) -> bool:
    """Whether this is exactly the environment of an `es.Robot`, without wrappers. This does not import MuJoCo."""
    module = sys.modules.get("es_engine.rollouts.user_robots.env")
    return module is not None and type(env) is module.RobotEnv


class UserRobotTask(CompiledTask):
    """The kernel runs one episode at a time, in the model and the data of the robot's Gymnasium environment."""

    dynamics = ON_MUJOCO
    most_lanes = 1

    def __init__(self, env: Any) -> None:
        self._memory = env.compile()
        self.compiled = self._memory.compiled
        self.info_names = tuple(env.robot.info)

    def states(self, count: int) -> Array:
        robots: Array = self._memory.robots
        return robots

    def start(self, seed: int, state: Any) -> None:
        return None

    def naming_slips(self) -> contextlib.AbstractContextManager[None]:
        guard: contextlib.AbstractContextManager[None] = self.compiled.naming_slips()
        return guard
