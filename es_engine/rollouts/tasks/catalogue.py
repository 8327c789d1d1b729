"""Finds the compiled form of an environment."""

from typing import Any

import gymnasium
from gymnasium import wrappers

from es_engine.rollouts.tasks.base import CompiledTask, NotCompiled
from es_engine.rollouts.tasks.custom import CustomTask, TaskEnv
from es_engine.rollouts.tasks.equations import EQUATIONS, EquationTask
from es_engine.rollouts.tasks.robot import RobotTask
from es_engine.rollouts.tasks.robots import ROBOTS

_HARMLESS = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)


def compiled_task(env: Any) -> CompiledTask:
    """Raises `NotCompiled` unless the environment is exactly one that a kernel reproduces."""
    inner = getattr(env, "unwrapped", env)
    kind = f"{type(inner).__module__.removeprefix('gymnasium.envs.')}.{type(inner).__name__}"
    if type(inner) is not TaskEnv and kind not in EQUATIONS and kind not in ROBOTS:
        raise NotCompiled("this environment has no compiled form")
    while isinstance(env, gymnasium.Wrapper):
        if type(env) not in _HARMLESS:
            raise NotCompiled(f"the wrapper {type(env).__name__} has no compiled form")
        env = env.env
    if inner.render_mode == "human":
        raise NotCompiled("the environment draws each step")
    try:
        if isinstance(inner, TaskEnv):
            return CustomTask(inner.task)
        return EquationTask(inner, *EQUATIONS[kind]) if kind in EQUATIONS else RobotTask(inner, ROBOTS[kind])
    except (AttributeError, OSError, ValueError) as error:
        raise NotCompiled(f"the installed Gymnasium or MuJoCo differs from the compiled task: {error}") from error
