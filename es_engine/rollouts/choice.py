"""Which runner an environment gets, and what it has to offer a policy."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from es_engine.errors import UsageError
from es_engine.policies.filter import ObservationFilter
from es_engine.policies.team import SOLE
from es_engine.rollouts import simulator
from es_engine.rollouts.agents import PettingZooRunner
from es_engine.rollouts.compiled import CompiledRunner
from es_engine.rollouts.environments import Source, close, has_agents, is_mujoco_task, layers, own_step_limit
from es_engine.rollouts.episode_function import EpisodeFunction
from es_engine.rollouts.function import FunctionRunner
from es_engine.rollouts.old_gym import old_style
from es_engine.rollouts.outcomes import Conditions
from es_engine.rollouts.roles import Role, assign_roles
from es_engine.rollouts.runner import Runner, Setup
from es_engine.rollouts.simd.choice import Announce, simd_obstacle
from es_engine.rollouts.simd.runner import SimdRunner
from es_engine.rollouts.stepped import GymnasiumRunner
from es_engine.rollouts.tasks import NotCompiled, compiled_task
from es_engine.rollouts.tasks.custom import TaskEnv
from es_engine.rollouts.vector import VectorRunner, autoreset_mode, seeds_each_slot

RUNNERS: dict[str, type[Runner]] = {
    runner.name: runner
    for runner in (SimdRunner, CompiledRunner, GymnasiumRunner, VectorRunner, PettingZooRunner, FunctionRunner)
}
_STATISTICAL = {
    "NormalizeObservation": "the policy's own filter does the same",
    "NormalizeReward": "the optimizers do not depend on the scale of rewards",
}
_COMPARED_STEPS = 20


@dataclass(frozen=True)
class Survey:
    """What one look at the environment shows."""

    roles: dict[str, Role]  # by the name of the policy
    step_limit: int | None
    runner: str  # the one that steps the environment itself
    obstacle: str | None  # to the compiled runner
    slots: int = 1
    is_robot: bool = False  # MuJoCo simulates it


def survey(source: Source) -> Survey:
    _check_model_path(source)
    env = source.make()
    try:
        return _survey(source, env)
    finally:
        close(env)


def _survey(source: Source, env: Any) -> Survey:
    _check_interface(source, env)
    limit = own_step_limit(env)
    if has_agents(env):
        roles = assign_roles(env, source.agents)
        agents = sum(len(role.agents) for role in roles.values())
        return Survey(roles, limit, PettingZooRunner.name, f"{agents:,} agent" + "s" * (agents > 1))
    if source.agents:
        raise UsageError(f"`agents` is for PettingZoo environments, and {source.name} has one agent; leave it out")
    _warn_of_statistics(env)
    if isinstance(env, VectorEnv):
        autoreset_mode(env)
        roles = {SOLE: Role(env.single_observation_space, env.single_action_space)}
        slots = f"{env.num_envs:,} slots, " + ("a seed for each" if seeds_each_slot(env) else "one seed for all")
        return Survey(roles, limit, VectorRunner.name, slots, int(env.num_envs))
    roles = {SOLE: Role(env.observation_space, env.action_space)}
    if isinstance(env, EpisodeFunction):
        return Survey(roles, limit, FunctionRunner.name, "it runs its own episodes")
    _try_arguments(source, env)
    _check_actuators(source, env)
    if isinstance(inner := getattr(env, "unwrapped", env), TaskEnv):
        inner.compile()  # also on a resume, as the user's file may have changed
    return Survey(roles, limit, GymnasiumRunner.name, _obstacle(source, env), is_robot=simulator.is_robot(env))


def _check_model_path(source: Source) -> None:
    """Gymnasium looks for a model among its own, unless the path begins with a dot, a slash or a tilde."""
    path = source.arguments.get("xml_file")
    if not isinstance(path, str) or path.startswith((".", "/", "~")) or not os.path.isfile(path):
        return
    spec = gymnasium.registry.get(source.name)
    if spec is None or not is_mujoco_task(spec):
        return
    message = f"Gymnasium looks for xml_file={path} among its own models; for your file, write xml_file=./{path}"
    if not (Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets" / path).is_file():
        raise UsageError(message)
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def _check_actuators(source: Source, env: Any) -> None:
    """Gymnasium gives an actuator without a `ctrlrange` the range from 0 to 0."""
    space = env.action_space
    if not (simulator.is_robot(env) and isinstance(space, gymnasium.spaces.Box)):
        return
    stuck = np.flatnonzero((space.low == 0) & (space.high == 0)).tolist()
    if stuck:
        message = f"the actions {stuck} of {source.name} can only be 0; give each actuator in the model a ctrlrange"
        if len(stuck) == space.low.size:
            raise UsageError(message)
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _try_arguments(source: Source, env: Any) -> None:
    """Gymnasium's own tasks store most arguments unread, so a wrong one shows only in a step."""
    if source.arguments and type(getattr(env, "unwrapped", env)).__module__.startswith("gymnasium.envs."):
        env.action_space.seed(0)
        try:
            if simulator.is_robot(env):
                found, fixed = env.unwrapped.reset(seed=0)[0].shape, env.unwrapped.observation_space.shape
                if found != fixed:
                    raise ValueError(f"the model gives observations of shape {found}, and this task needs {fixed}")
            env.reset(seed=0)
            env.step(env.action_space.sample())
        except (TypeError, ValueError, LookupError) as error:
            raise UsageError(f"{source.name} cannot run with {source.arguments}: {error}") from error
        except Exception as error:
            if not (simulator.is_robot(env) and simulator.is_fatal(error)):  # that is only a failed episode
                raise


def _check_interface(source: Source, env: Any) -> None:
    if isinstance(env, EpisodeFunction):
        return
    prefix = "single_" * isinstance(env, VectorEnv)
    for name in (f"{prefix}observation_space", f"{prefix}action_space", "reset", "step"):
        if not hasattr(env, name):
            raise UsageError(f"{source.name} gave a {type(env).__name__}, which is no environment: it has no {name}")
    if hasattr(env, "agent_iter"):
        raise UsageError(
            f"{source.name} is a turn-based (AEC) environment, and only PettingZoo's parallel ones can be trained; "
            "name the module's parallel_env, or adapt it with pettingzoo.utils.turn_based_aec_to_parallel"
        )
    if type(getattr(env, f"{prefix}action_space")).__module__.startswith("gym.spaces"):
        raise old_style(source.name)


def _warn_of_statistics(env: Any) -> None:
    for name in (type(wrapper).__name__ for wrapper in layers(env)):
        if name in _STATISTICAL:
            message = (
                f"the wrapper {name} carries statistics from one episode to the next, and no checkpoint or policy "
                f"holds them, so the run will not repeat; leave it out: {_STATISTICAL[name]}"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def choose_runner(setup: Setup, found: Survey, compile: bool) -> tuple[str, str | None]:
    """The runner for training, and if it is not the compiled one, the reason."""
    RUNNERS[found.runner].check(setup)
    obstacles = [architecture.network.obstacle for architecture in setup.architectures.values()]
    reason = "; ".join(dict.fromkeys(filter(None, [found.obstacle, *obstacles]))) or None
    reason = reason or _ruled_out(setup, compile)
    reason = reason or _disagreement(setup, min(_COMPARED_STEPS, setup.settings.limit(found.step_limit)))
    return (found.runner, reason) if reason else (CompiledRunner.name, None)


def simd_runner_obstacle(setup: Setup, found: Survey, compile: bool, announce: Announce) -> str | None:
    """Why training cannot use the SIMD simulator, or None."""
    if not found.is_robot:
        return "it is not a single MuJoCo environment"
    if reason := found.obstacle or _ruled_out(setup, compile):
        return reason
    env = setup.source.make()
    try:
        return simd_obstacle(env, announce)
    finally:
        close(env)


def _ruled_out(setup: Setup, compile: bool) -> str | None:
    """The setting that asks for the environment itself."""
    if not compile:
        return "compile is off"
    return "rollout.behaviour needs the environment itself" if setup.settings.behaviour else None


def _obstacle(source: Source, env: Any) -> str | None:
    try:
        compiled_task(env)
    except NotCompiled as reason:
        return str(reason)
    if source.find_factory() and not isinstance(env.unwrapped, TaskEnv):
        return "a factory may change the environment; name its registered id for the compiled task"
    return None


def _disagreement(setup: Setup, steps: int) -> str | None:
    """Run two short episodes both ways, from the same starts and with the same random weights."""
    (architecture,) = setup.architectures.values()
    size, inputs = architecture.network.size, architecture.observations.size
    weights = (np.random.default_rng(0).standard_normal((2, size)) / np.sqrt(size)).astype(np.float32)
    episodes = np.array([[0, 0, 0], [1, 1, 0]])
    conditions = Conditions((ObservationFilter.empty(architecture.filter, inputs),), steps, behaviours=True)
    real, compiled = GymnasiumRunner(setup), CompiledRunner(setup)
    is_own = isinstance(real.env.unwrapped, TaskEnv)
    try:
        expected = real.run(weights, episodes, conditions)
        found = compiled.run_from_gymnasium(weights, episodes, conditions)
    finally:
        real.close()
        compiled.close()
    sound = ~expected.failed
    pairs = [(found.scores, expected.scores), (found.behaviours, expected.behaviours)]
    if (found.failed == expected.failed).all() and all(np.allclose(a[sound], b[sound], 1e-3, 1e-4) for a, b in pairs):
        return None
    if is_own:
        return "the task gave two different episodes for one seed; draw all randomness from its `random` argument"
    return "the compiled task disagrees with the installed Gymnasium"
