"""The setting `physics`: whether the SIMD simulator or MuJoCo itself runs a task."""

import sys
import warnings
from collections.abc import Callable
from typing import Any, Literal

from es_engine.errors import UsageError
from es_engine.rollouts.envs.properties import unwrapped
from es_engine.rollouts.simd.agreement import disagreement
from es_engine.rollouts.simd.base import SimdTaskBase
from es_engine.rollouts.simd.task import SimdTask
from es_engine.rollouts.tasks import NotCompiled, compiled_task
from es_engine.rollouts.user_robots.on_mujoco import UserRobotTask, is_users_robot
from es_native.physics.compiler import is_cached, this_processor

Physics = Literal["auto", "simd", "mujoco"]
Announce = Callable[[str], None] | None  # shows a line that says why the start takes long


def simd_task(env: Any) -> SimdTaskBase:
    """Raises `NotCompiled`, with the reason, if the SIMD simulator cannot run this environment."""
    if not is_users_robot(unwrapped(env)):
        return SimdTask(env)
    from es_engine.rollouts.user_robots.on_lanes import UserSimdTask  # This imports MuJoCo.

    task = compiled_task(env)  # It refuses wrappers.
    assert isinstance(task, UserRobotTask)
    return UserSimdTask(task.compiled)


def simd_fallback_reason(env: Any, announce: Announce) -> str | None:
    """Why the SIMD simulator cannot run this environment, or None."""
    try:
        task = simd_task(env)
    except NotCompiled as reason:
        return str(reason)
    width = this_processor().width
    if announce and not is_cached(task.program, width):
        announce(f"Compiling this model's physics for {width} SIMD lanes. That takes some seconds, once.")
    return disagreement(env, task, width)


def warn_of_solver_cap(env: Any) -> None:
    """For an environment that will run on the SIMD simulator."""
    from es_engine.rollouts.simd.solver_cap import solver_cap  # This imports MuJoCo.

    if message := solver_cap(env.unwrapped.model):
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def announce_on_stderr(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def refusal(name: str, fallback_reason: str) -> UsageError:
    """The error for a user who asked for the SIMD simulator, where it cannot run the environment `name`."""
    return UsageError(f"physics simd cannot run {name}: {fallback_reason}. Use physics auto or mujoco")
