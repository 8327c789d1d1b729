"""Which runner an environment gets, and what it has to offer a policy."""

import numpy as np

from es_engine.policies.filter import ObservationFilter
from es_engine.rollouts.envs.factory import close
from es_engine.rollouts.envs.info import EnvInfo
from es_engine.rollouts.results import EpisodeOptions
from es_engine.rollouts.runners.base import Runner, RunnerSpec
from es_engine.rollouts.runners.compiled import CompiledRunner
from es_engine.rollouts.runners.function import FunctionRunner
from es_engine.rollouts.runners.gymnasium_env import GymnasiumRunner
from es_engine.rollouts.runners.pettingzoo_env import PettingZooRunner
from es_engine.rollouts.runners.simd import SimdRunner
from es_engine.rollouts.runners.vector_env import VectorRunner
from es_engine.rollouts.simd.choice import Announce, simd_fallback_reason
from es_engine.rollouts.tasks.custom import TaskEnv

RUNNERS: dict[str, type[Runner]] = {
    runner.name: runner
    for runner in (SimdRunner, CompiledRunner, GymnasiumRunner, VectorRunner, PettingZooRunner, FunctionRunner)
}
_COMPARED_STEPS = 20


def choose_runner(runner_spec: RunnerSpec, found: EnvInfo, compile: bool) -> tuple[str, str | None]:
    """The runner for training, and if it is not the compiled one, the reason."""
    RUNNERS[found.runner].check(runner_spec)
    obstacles = [architecture.network.fallback_reason for architecture in runner_spec.architectures.values()]
    reason = "; ".join(dict.fromkeys(filter(None, [found.fallback_reason, *obstacles]))) or None
    reason = reason or _ruled_out(runner_spec, compile)
    reason = reason or _disagreement(runner_spec, min(_COMPARED_STEPS, runner_spec.settings.limit(found.step_limit)))
    return (found.runner, reason) if reason else (CompiledRunner.name, None)


def simd_runner_fallback_reason(
    runner_spec: RunnerSpec, found: EnvInfo, compile: bool, announce: Announce
) -> str | None:
    """Why training cannot use the SIMD simulator, or None."""
    if not found.is_robot:
        return "it is not a single MuJoCo environment"
    if reason := found.fallback_reason or _ruled_out(runner_spec, compile):
        return reason
    env = runner_spec.env_factory.make()
    try:
        return simd_fallback_reason(env, announce)
    finally:
        close(env)


def _ruled_out(runner_spec: RunnerSpec, compile: bool) -> str | None:
    """The setting that asks for the environment itself."""
    if not compile:
        return "compile is off"
    return "rollout.behaviour needs the environment itself" if runner_spec.settings.behaviour else None


def _disagreement(runner_spec: RunnerSpec, steps: int) -> str | None:
    """Run two short episodes both ways, from the same starts and with the same random weights."""
    (architecture,) = runner_spec.architectures.values()
    size, inputs = architecture.network.size, architecture.observations.size
    weights = (np.random.default_rng(0).standard_normal((2, size)) / np.sqrt(size)).astype(np.float32)
    episodes = np.array([[0, 0, 0], [1, 1, 0]])
    options = EpisodeOptions((ObservationFilter.empty(architecture.filter, inputs),), steps, behaviours=True)
    real, compiled = GymnasiumRunner(runner_spec), CompiledRunner(runner_spec)
    is_own = isinstance(real.env.unwrapped, TaskEnv)
    try:
        expected = real.run(weights, episodes, options)
        found = compiled.run_from_gymnasium(weights, episodes, options)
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
