"""Which runner an environment gets, and what it has to offer a policy."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from es_engine.errors import UsageError
from es_engine.policies.filter import ObservationFilter
from es_engine.policies.spaces import Space
from es_engine.policies.team import SOLE
from es_engine.rollouts.compiled import CompiledRunner
from es_engine.rollouts.environments import Source, close, old_style, own_step_limit
from es_engine.rollouts.outcomes import Conditions
from es_engine.rollouts.runner import Runner, Setup
from es_engine.rollouts.stepped import GymnasiumRunner
from es_engine.rollouts.tasks import NotCompiled, compiled_task
from es_engine.rollouts.tasks.custom import TaskEnv

RUNNERS: dict[str, type[Runner]] = {runner.name: runner for runner in (CompiledRunner, GymnasiumRunner)}
_COMPARED_STEPS = 20


@dataclass(frozen=True)
class Role:
    """The part that one policy plays."""

    observation_space: Space
    action_space: Space
    agents: tuple[str, ...] = ()


@dataclass(frozen=True)
class Survey:
    """What one look at the environment shows."""

    roles: dict[str, Role]  # by the name of the policy
    step_limit: int | None
    runner: str  # the one that steps the environment itself
    obstacle: str | None  # to the compiled runner


def survey(source: Source) -> Survey:
    env = source.make()
    try:
        for name in ("observation_space", "action_space", "reset", "step"):
            if not hasattr(env, name):
                raise UsageError(
                    f"{source.name} gave a {type(env).__name__}, which is no environment: it has no {name}"
                )
        if type(env.action_space).__module__.startswith("gym.spaces"):
            raise old_style(source.name)
        roles = {SOLE: Role(env.observation_space, env.action_space)}
        return Survey(roles, own_step_limit(env), GymnasiumRunner.name, _obstacle(source, env))
    finally:
        close(env)


def choose_runner(setup: Setup, found: Survey, compile: bool) -> tuple[str, str | None]:
    """The runner for training, and if it is not the compiled one, the reason."""
    reason = found.obstacle
    if reason is None and not compile:
        reason = "compile is off"
    if reason is None and setup.settings.behaviour:
        reason = "rollout.behaviour needs the environment itself"
    reason = reason or _disagreement(setup, min(_COMPARED_STEPS, setup.settings.limit(found.step_limit)))
    return (found.runner, reason) if reason else (CompiledRunner.name, None)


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
    return "the compiled task disagrees with the installed Gymnasium"
