"""Making the environment once, to check it and to read its spaces and limits."""

import os
import warnings
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from es_engine.errors import UsageError
from es_engine.policies.policy_set import DEFAULT_POLICY
from es_engine.rollouts.envs import mujoco_library
from es_engine.rollouts.envs.episode_function import EpisodeFunction
from es_engine.rollouts.envs.factory import EnvFactory, close, has_agents, is_mujoco_task, layers, own_step_limit
from es_engine.rollouts.envs.info import EnvInfo
from es_engine.rollouts.envs.old_gym import old_style
from es_engine.rollouts.envs.policy_specs import PolicySpec, assign_policies
from es_engine.rollouts.runners.function import FunctionRunner
from es_engine.rollouts.runners.gymnasium_env import GymnasiumRunner
from es_engine.rollouts.runners.pettingzoo_env import PettingZooRunner
from es_engine.rollouts.runners.vector_env import VectorRunner, autoreset_mode, seeds_each_slot
from es_engine.rollouts.tasks import NotCompiled, compiled_task
from es_engine.rollouts.tasks.custom import TaskEnv

_STATISTICAL = {
    "NormalizeObservation": "the policy's own filter does the same",
    "NormalizeReward": "the optimizers do not depend on the scale of rewards",
}


def inspect_env(env_factory: EnvFactory) -> EnvInfo:
    _check_model_path(env_factory)
    env = env_factory.make()
    try:
        return _inspect(env_factory, env)
    finally:
        close(env)


def _inspect(env_factory: EnvFactory, env: Any) -> EnvInfo:
    _check_interface(env_factory, env)
    limit = own_step_limit(env)
    if has_agents(env):
        policy_specs = assign_policies(env, env_factory.agents)
        agents = sum(len(role.agents) for role in policy_specs.values())
        return EnvInfo(policy_specs, limit, PettingZooRunner.name, f"{agents:,} agent" + "s" * (agents > 1))
    if env_factory.agents:
        raise UsageError(f"`agents` is for PettingZoo environments, and {env_factory.name} has one agent; leave it out")
    _warn_of_statistics(env)
    if isinstance(env, VectorEnv):
        autoreset_mode(env)
        policy_specs = {DEFAULT_POLICY: PolicySpec(env.single_observation_space, env.single_action_space)}
        slots = f"{env.num_envs:,} slots, " + ("a seed for each" if seeds_each_slot(env) else "one seed for all")
        return EnvInfo(policy_specs, limit, VectorRunner.name, slots, int(env.num_envs))
    policy_specs = {DEFAULT_POLICY: PolicySpec(env.observation_space, env.action_space)}
    if isinstance(env, EpisodeFunction):
        return EnvInfo(policy_specs, limit, FunctionRunner.name, "it runs its own episodes")
    _try_arguments(env_factory, env)
    _check_actuators(env_factory, env)
    if isinstance(inner := getattr(env, "unwrapped", env), TaskEnv):
        inner.compile()  # also on a resume, as the user's file may have changed
    return EnvInfo(
        policy_specs,
        limit,
        GymnasiumRunner.name,
        _fallback_reason(env_factory, env),
        is_robot=mujoco_library.is_robot(env),
    )


def _check_model_path(env_factory: EnvFactory) -> None:
    """Gymnasium looks for a model among its own, unless the path begins with a dot, a slash or a tilde."""
    path = env_factory.arguments.get("xml_file")
    if not isinstance(path, str) or path.startswith((".", "/", "~")) or not os.path.isfile(path):
        return
    spec = gymnasium.registry.get(env_factory.name)
    if spec is None or not is_mujoco_task(spec):
        return
    message = f"Gymnasium looks for xml_file={path} among its own models; for your file, write xml_file=./{path}"
    if not (Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets" / path).is_file():
        raise UsageError(message)
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def _check_actuators(env_factory: EnvFactory, env: Any) -> None:
    """Gymnasium gives an actuator without a `ctrlrange` the range from 0 to 0."""
    space = env.action_space
    if not (mujoco_library.is_robot(env) and isinstance(space, gymnasium.spaces.Box)):
        return
    stuck = np.flatnonzero((space.low == 0) & (space.high == 0)).tolist()
    if stuck:
        message = (
            f"the actions {stuck} of {env_factory.name} can only be 0; give each actuator in the model a ctrlrange"
        )
        if len(stuck) == space.low.size:
            raise UsageError(message)
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _try_arguments(env_factory: EnvFactory, env: Any) -> None:
    """Gymnasium's own tasks store most arguments unread, so a wrong one shows only in a step."""
    if env_factory.arguments and type(getattr(env, "unwrapped", env)).__module__.startswith("gymnasium.envs."):
        env.action_space.seed(0)
        try:
            if mujoco_library.is_robot(env):
                found, fixed = env.unwrapped.reset(seed=0)[0].shape, env.unwrapped.observation_space.shape
                if found != fixed:
                    raise ValueError(f"the model gives observations of shape {found}, and this task needs {fixed}")
            env.reset(seed=0)
            env.step(env.action_space.sample())
        except (TypeError, ValueError, LookupError) as error:
            raise UsageError(f"{env_factory.name} cannot run with {env_factory.arguments}: {error}") from error
        except Exception as error:
            if not (mujoco_library.is_robot(env) and mujoco_library.is_fatal(error)):  # that is only a failed episode
                raise


def _check_interface(env_factory: EnvFactory, env: Any) -> None:
    if isinstance(env, EpisodeFunction):
        return
    prefix = "single_" * isinstance(env, VectorEnv)
    for name in (f"{prefix}observation_space", f"{prefix}action_space", "reset", "step"):
        if not hasattr(env, name):
            raise UsageError(
                f"{env_factory.name} gave a {type(env).__name__}, which is no environment: it has no {name}"
            )
    if hasattr(env, "agent_iter"):
        raise UsageError(
            f"{env_factory.name} is a turn-based (AEC) environment, and only PettingZoo's parallel ones can be trained; "
            "name the module's parallel_env, or adapt it with pettingzoo.utils.turn_based_aec_to_parallel"
        )
    if type(getattr(env, f"{prefix}action_space")).__module__.startswith("gym.spaces"):
        raise old_style(env_factory.name)


def _warn_of_statistics(env: Any) -> None:
    for name in (type(wrapper).__name__ for wrapper in layers(env)):
        if name in _STATISTICAL:
            message = (
                f"the wrapper {name} carries statistics from one episode to the next, and no checkpoint or policy "
                f"holds them, so the run will not repeat; leave it out: {_STATISTICAL[name]}"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def _fallback_reason(env_factory: EnvFactory, env: Any) -> str | None:
    try:
        compiled_task(env)
    except NotCompiled as reason:
        return str(reason)
    if env_factory.find_factory() and not isinstance(env.unwrapped, TaskEnv):
        return "a factory may change the environment; name its registered id for the compiled task"
    return None
