"""Finds the compiled form of an environment."""

from collections.abc import Collection
from typing import Any

from gymnasium import wrappers

from es_engine.rollouts.tasks.base import CompiledTask, NotCompiled
from es_engine.rollouts.tasks.custom import CustomTask, TaskEnv
from es_engine.rollouts.tasks.equations import EQUATIONS, EquationTask
from es_engine.rollouts.tasks.robot import RobotTask
from es_engine.rollouts.tasks.robots import ROBOTS
from es_engine.rollouts.tasks.variants import changed_member, stock_class
from es_engine.rollouts.user_robots.on_mujoco import UserRobotTask, is_users_robot

# `gymnasium.make` adds these. They change no step, and the fused loop has a step limit of its own.
_HARMLESS_WRAPPERS = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)


def compiled_task(env: Any) -> CompiledTask:
    """Raises `NotCompiled` unless the environment is exactly one that a kernel reproduces."""
    inner = getattr(env, "unwrapped", env)
    class_name = _class_name(inner)
    if not (is_compiled_by_user(inner) or class_name in EQUATIONS or class_name in ROBOTS):
        raise NotCompiled("this environment has no compiled form")
    _check_wrappers(env, inner)
    if inner.render_mode == "human":
        raise NotCompiled("the environment draws each step")
    stock = stock_class(type(inner))
    if class_name in EQUATIONS:  # Their kernels have the constants built in, so compare with a new instance.
        _check_unchanged(inner, stock(), EQUATIONS[class_name].arguments)
    else:  # A robot's kernel reads its constants from the environment.
        _check_unchanged(inner, stock)
    if is_users_robot(inner):
        return UserRobotTask(inner)
    try:
        if type(inner) is TaskEnv:
            return CustomTask(inner.task)
        if class_name in EQUATIONS:
            return EquationTask(inner, EQUATIONS[class_name])
        return RobotTask(inner, ROBOTS[class_name])
    except (AttributeError, OSError, ValueError) as error:
        raise NotCompiled(f"the installed Gymnasium or MuJoCo differs from the compiled task: {error}") from error


def is_compiled_by_user(env: Any) -> bool:
    """Whether an unwrapped environment is that of an `es.Task` or an `es.Robot`. It then has `compile`."""
    return type(env) is TaskEnv or is_users_robot(env)


def _class_name(env: Any) -> str:
    """The key into the tables. A subclass has another name, so it is not mistaken for the task that it changes."""
    module = type(env).__module__.removeprefix("gymnasium.envs.")
    return f"{module}.{type(env).__name__}"


def _check_wrappers(env: Any, inner: Any) -> None:
    while env is not inner:
        if type(env) not in _HARMLESS_WRAPPERS:
            raise NotCompiled(f"the wrapper {type(env).__name__} has no compiled form")
        _check_unchanged(env, stock_class(type(env)))
        env = env.env


def _check_unchanged(env: Any, original: Any, arguments: Collection[str] = ()) -> None:
    name = changed_member(env, original, arguments)
    if name is not None:
        raise NotCompiled(f"the compiled task disagrees with this {type(env).__name__}, whose {name} was changed")
