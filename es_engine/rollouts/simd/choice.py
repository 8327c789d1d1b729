"""The setting `physics`: whether the SIMD simulator or MuJoCo itself runs a task."""

from collections.abc import Callable
from typing import Any, Literal

from es_engine.errors import UsageError
from es_engine.rollouts.simd.agreement import disagreement
from es_engine.rollouts.simd.task import SimdTask
from es_engine.rollouts.tasks import NotCompiled

Physics = Literal["auto", "simd", "mujoco"]


def simd_obstacle(env: Any, announce: Callable[[str], None]) -> str | None:
    """Why the SIMD simulator cannot run this environment, or None. `announce` is told of a long compilation."""
    try:
        task = SimdTask(env)
    except NotCompiled as reason:
        return str(reason)
    return disagreement(env, task, announce)


def refusal(name: str, obstacle: str) -> UsageError:
    return UsageError(f"physics simd cannot run {name}: {obstacle}. Use physics auto or mujoco")
