"""Checking an environment, and reading its spaces and limits."""

import os
import warnings
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from es_engine.errors import UsageError
from es_engine.policies.policy import DEFAULT_POLICY
from es_engine.rollouts.envs import mujoco_library
from es_engine.rollouts.envs.episode_function import EpisodeFunction
from es_engine.rollouts.envs.factory import EnvFactory
from es_engine.rollouts.envs.info import EnvInfo
from es_engine.rollouts.envs.interface import episode_subject
from es_engine.rollouts.envs.mujoco_faults import FaultGuard
from es_engine.rollouts.envs.old_gym import old_interface_error
from es_engine.rollouts.envs.policy_specs import PolicySpec, assign_policies
from es_engine.rollouts.envs.properties import has_agents, has_env_per_slot, own_step_limit, unwrapped, wrappers_of
from es_engine.rollouts.envs.registry import is_mujoco_task
from es_engine.rollouts.runners.function import FunctionRunner
from es_engine.rollouts.runners.gymnasium_env import GymnasiumRunner
from es_engine.rollouts.runners.pettingzoo_env import PettingZooRunner
from es_engine.rollouts.runners.vector_env import VectorRunner, autoreset_mode
from es_engine.rollouts.tasks import NotCompiled, compiled_task, is_compiled_by_user
from es_engine.user_code import call_user_code

# These wrappers keep statistics across episodes. Each has the reason why a run does not need it.
_WRAPPERS_WITH_STATISTICS = {
    "NormalizeObservation": "the policy's own filter does the same",
    "NormalizeReward": "the optimizers do not depend on the scale of rewards",
}


def inspect_env(env_factory: EnvFactory) -> EnvInfo:
    """Describe the environment, or raise a `UsageError` if it cannot be trained on.

    The environment stays open for the runners, as the factory's shared one.
    """
    _check_model_path(env_factory)
    try:
        return _inspect(env_factory, env_factory.shared_env())
    except BaseException:
        env_factory.shared.close()
        raise


def _inspect(env_factory: EnvFactory, env: Any) -> EnvInfo:
    if not isinstance(env, EpisodeFunction):
        _check_interface(env_factory.name, env)
    if has_agents(env):
        return _inspect_pettingzoo(env_factory, env)
    if env_factory.agents:
        raise UsageError(f"`agents` is for PettingZoo environments, and {env_factory.name} has one agent; leave it out")
    _warn_of_statistics(env)
    if isinstance(env, VectorEnv):
        return _inspect_vector(env)
    if isinstance(env, EpisodeFunction):
        return _inspect_function(env)
    return _inspect_gymnasium(env_factory, env)


def _inspect_pettingzoo(env_factory: EnvFactory, env: Any) -> EnvInfo:
    policy_specs = assign_policies(env, env_factory.agents)
    agent_count = sum(len(policy_spec.agents) for policy_spec in policy_specs.values())
    return EnvInfo(
        policy_specs=policy_specs,
        step_limit=own_step_limit(env),
        runner=PettingZooRunner.name,
        fallback_reason="1 agent" if agent_count == 1 else f"{agent_count:,} agents",
    )


def _inspect_vector(env: Any) -> EnvInfo:
    autoreset_mode(env)  # It refuses a mode in which episodes would not repeat.
    seeding = "a seed for each" if has_env_per_slot(env) else "one seed for all"
    return EnvInfo(
        policy_specs={DEFAULT_POLICY: PolicySpec(env.single_observation_space, env.single_action_space)},
        step_limit=own_step_limit(env),
        runner=VectorRunner.name,
        fallback_reason=f"{env.num_envs:,} slots, {seeding}",
        slots=int(env.num_envs),
    )


def _inspect_function(function: EpisodeFunction) -> EnvInfo:
    return EnvInfo(
        policy_specs={DEFAULT_POLICY: PolicySpec(function.observation_space, function.action_space)},
        step_limit=own_step_limit(function),
        runner=FunctionRunner.name,
        fallback_reason="it runs its own episodes",
    )


def _inspect_gymnasium(env_factory: EnvFactory, env: Any) -> EnvInfo:
    is_robot = mujoco_library.is_robot(env)
    inner = unwrapped(env)
    if env_factory.arguments and type(inner).__module__.startswith("gymnasium.envs."):
        call_user_code(episode_subject(0), _try_one_step, env_factory, env, is_robot)
    if is_robot:
        _check_actuators(env_factory.name, env.action_space)
    if is_compiled_by_user(inner):
        inner.compile()  # A resumed run compiles it too, because the user's file may have changed.
    return EnvInfo(
        policy_specs={DEFAULT_POLICY: PolicySpec(env.observation_space, env.action_space)},
        step_limit=own_step_limit(env),
        runner=GymnasiumRunner.name,
        fallback_reason=_fallback_reason(env_factory, env),
        is_robot=is_robot,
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
    gymnasium_model = Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets" / path
    if not gymnasium_model.is_file():
        raise UsageError(message)
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def _check_interface(name: str, env: Any) -> None:
    prefix = "single_" if isinstance(env, VectorEnv) else ""
    for attribute in (f"{prefix}observation_space", f"{prefix}action_space", "reset", "step"):
        if not hasattr(env, attribute):
            raise UsageError(f"{name} gave a {type(env).__name__}, which is no environment: it has no {attribute}")
    if hasattr(env, "agent_iter"):
        raise UsageError(
            f"{name} is a turn-based (AEC) environment, and only PettingZoo's parallel ones can be trained; "
            "name the module's parallel_env, or adapt it with pettingzoo.utils.turn_based_aec_to_parallel"
        )
    action_space = getattr(env, f"{prefix}action_space")
    if type(action_space).__module__.startswith("gym.spaces"):
        raise old_interface_error(name)


def _warn_of_statistics(env: Any) -> None:
    for wrapper in wrappers_of(env):
        name = type(wrapper).__name__
        if name in _WRAPPERS_WITH_STATISTICS:
            message = (
                f"the wrapper {name} carries statistics from one episode to the next, and no checkpoint or policy "
                f"holds them, so the run will not repeat; leave it out: {_WRAPPERS_WITH_STATISTICS[name]}"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def _try_one_step(env_factory: EnvFactory, env: Any, is_robot: bool) -> None:
    """Gymnasium's own tasks store most arguments without reading them, so a wrong one shows only in a step."""
    env.action_space.seed(0)
    try:
        with FaultGuard(env):  # A fault of MuJoCo would only fail an episode, so it is no reason to refuse.
            if is_robot:
                _check_observation_shape(env.unwrapped)
            env.reset(seed=0)
            env.step(env.action_space.sample())
    except (TypeError, ValueError, LookupError) as error:
        raise UsageError(f"{env_factory.name} cannot run with {env_factory.arguments}: {error}") from error


def _check_observation_shape(robot: Any) -> None:
    """Some tasks have a fixed observation space, which the user's own model may not fit."""
    observation, _ = robot.reset(seed=0)
    needed = robot.observation_space.shape
    if observation.shape != needed:
        raise ValueError(f"the model gives observations of shape {observation.shape}, and this task needs {needed}")


def _check_actuators(name: str, action_space: Any) -> None:
    """Gymnasium gives an actuator without a `ctrlrange` the range from 0 to 0."""
    if not isinstance(action_space, gymnasium.spaces.Box):
        return
    stuck = np.flatnonzero((action_space.low == 0) & (action_space.high == 0)).tolist()
    if not stuck:
        return
    message = f"the actions {stuck} of {name} can only be 0; give each actuator in the model a ctrlrange"
    if len(stuck) == action_space.low.size:
        raise UsageError(message)
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def _fallback_reason(env_factory: EnvFactory, env: Any) -> str | None:
    """Why the compiled runner cannot run this environment, or None if it can."""
    try:
        compiled_task(env)
    except NotCompiled as reason:
        return str(reason)
    if env_factory.find_factory() and not is_compiled_by_user(env.unwrapped):
        return "a factory may change the environment; name its registered id for the compiled task"
    return None
