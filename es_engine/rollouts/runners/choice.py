"""Choosing the fastest runner that gives the environment's own results."""

import numpy as np

from es_engine.policies.filter import ObservationFilter
from es_engine.rollouts.envs.info import EnvInfo
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults
from es_engine.rollouts.runners.base import Runner, RunnerSpec, episode_table
from es_engine.rollouts.runners.compiled import CompiledRunner
from es_engine.rollouts.runners.function import FunctionRunner
from es_engine.rollouts.runners.gymnasium_env import GymnasiumRunner
from es_engine.rollouts.runners.pettingzoo_env import PettingZooRunner
from es_engine.rollouts.runners.simd import SimdRunner
from es_engine.rollouts.runners.vector_env import VectorRunner
from es_engine.rollouts.simd.choice import Announce, simd_fallback_reason
from es_engine.rollouts.tasks import is_compiled_by_user

RUNNERS: dict[str, type[Runner]] = {
    runner.name: runner
    for runner in (SimdRunner, CompiledRunner, GymnasiumRunner, VectorRunner, PettingZooRunner, FunctionRunner)
}
"""Each runner's class, by the name that checkpoints store."""

_COMPARED_EPISODES = 2
_COMPARED_STEPS = 20


def choose_runner(runner_spec: RunnerSpec, env_info: EnvInfo, compile: bool) -> tuple[str, str | None]:
    """The name of the runner for training. If it is not the compiled one, the second value says why."""
    RUNNERS[env_info.runner].check(runner_spec)
    reason = (
        _reason_in_env_or_network(runner_spec, env_info)
        or _reason_in_settings(runner_spec, compile)
        or _reason_in_comparison(runner_spec, env_info)
    )
    if reason:
        return env_info.runner, reason
    return CompiledRunner.name, None


def simd_runner_fallback_reason(
    runner_spec: RunnerSpec, env_info: EnvInfo, compile: bool, announce: Announce
) -> str | None:
    """Why training cannot use the SIMD simulator, or None if it can."""
    if not env_info.is_robot:
        return "it is not a single MuJoCo environment"
    reason = env_info.fallback_reason or _reason_in_settings(runner_spec, compile)
    if reason:
        return reason
    return simd_fallback_reason(runner_spec.env_factory.shared_env(), announce)


def _reason_in_env_or_network(runner_spec: RunnerSpec, env_info: EnvInfo) -> str | None:
    reasons = [env_info.fallback_reason]
    reasons += [architecture.network.fallback_reason for architecture in runner_spec.architectures.values()]
    distinct = dict.fromkeys(reason for reason in reasons if reason)  # Unlike a set, this keeps the order.
    return "; ".join(distinct) or None


def _reason_in_settings(runner_spec: RunnerSpec, compile: bool) -> str | None:
    if not compile:
        return "compile is off"
    if runner_spec.settings.behaviour:
        return "rollout.behaviour needs the environment itself"
    return None


def _reason_in_comparison(runner_spec: RunnerSpec, env_info: EnvInfo) -> str | None:
    """Run a few short episodes in Gymnasium and in the compiled task, from the same starts with the same weights."""
    (architecture,) = runner_spec.architectures.values()
    size = architecture.network.size
    noise = np.random.default_rng(0).standard_normal((_COMPARED_EPISODES, size))
    weights = (noise / np.sqrt(size)).astype(np.float32)
    episodes = episode_table(rows=np.arange(_COMPARED_EPISODES), seeds=np.arange(_COMPARED_EPISODES))
    empty_filter = ObservationFilter.empty(architecture.filter, architecture.observations.size)
    steps = min(_COMPARED_STEPS, runner_spec.settings.limit(env_info.step_limit))
    options = EpisodeOptions((empty_filter,), steps, behaviours=True)

    expected = GymnasiumRunner(runner_spec).run(weights, episodes, options)
    found = CompiledRunner(runner_spec).run_from_gymnasium(weights, episodes, options)
    if _agree(found, expected):
        return None
    if is_compiled_by_user(runner_spec.env_factory.shared_env().unwrapped):
        return "the task gave two different episodes for one seed; draw all randomness from its `random` argument"
    return "the compiled task disagrees with the installed Gymnasium"


def _agree(found: EpisodeResults, expected: EpisodeResults) -> bool:
    if (found.failed != expected.failed).any():
        return False
    valid = ~expected.failed
    scores_agree = np.allclose(found.scores[valid], expected.scores[valid], rtol=1e-3, atol=1e-4)
    return scores_agree and np.allclose(found.behaviours[valid], expected.behaviours[valid], rtol=1e-3, atol=1e-4)
