"""`Sampler`: batches of transitions from a policy, on one worker or many."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

from es_engine import validation
from es_engine.cluster import PoolOwner
from es_engine.errors import UsageError
from es_engine.optimizers.candidates import MatrixPlan
from es_engine.policies.policy_set import PolicySet
from es_engine.rl.sampling.base import LARGEST_SEED, Postprocess, SamplerBase
from es_engine.rl.sampling.job import EnvProgress, SampleResult, SamplingJob, too_many_failures
from es_engine.rl.sampling.prefetcher import Prefetcher
from es_engine.rl.sampling.preparation import prepare_sampling
from es_engine.rollouts.runners.base import RunnerSpec
from es_engine.rollouts.settings import MOST_STEPS, RolloutSettings
from es_engine.rollouts.worker import RolloutWorker
from es_engine.user_code import engine_block

_MOST_ENVS = 100_000
_LARGEST_BATCH = 10**9
_MOST_BATCHES_AHEAD = 1000


class Sampler(SamplerBase, PoolOwner):
    """Collects batches of transitions. Close it, or use it in `with`. docs/api.md describes the keywords.

    Under `mpirun` every rank makes it. The other ranks work inside that call until the master closes its sampler, and
    then find `is_master` false.
    """

    @engine_block()
    def __init__(
        self,
        env: Any,
        policy: Any = "mlp:64,64",
        *,
        steps: int = 1000,
        whole_episodes: bool = False,
        envs: int = 1,
        horizon: int | None = None,
        soft_horizon: bool = False,
        explore: bool = True,
        deviation: Any = 0.5,
        reward_clip: Any = None,
        reward_filter: bool = False,
        postprocess: Postprocess | Mapping[str, Postprocess] | None = None,
        agents: Mapping[str, str] | None = None,
        env_args: Mapping[str, Any] | None = None,
        wrappers: Any = (),
        network: Mapping[str, Any] | None = None,
        background: int = 0,
        seed: int = 0,
        workers: int | None = None,
        comm: Any = None,
    ) -> None:
        self._envs = validation.whole("envs", envs, 1, _MOST_ENVS)
        self._steps_per_env = _steps_per_env(validation.whole("steps", steps, 1, _LARGEST_BATCH), self._envs)
        self._whole_episodes = validation.flag("whole_episodes", whole_episodes)
        self._seed = validation.whole("seed", seed, 0, LARGEST_SEED)
        rollout_settings, self._soft_horizon = _limits(horizon, soft_horizon)
        batches_ahead = _batches_ahead(background)
        self._progress = [EnvProgress() for _ in range(self._envs)]
        self._prefetcher: Prefetcher[list[SampleResult]] | None = None

        with contextlib.ExitStack() as resources:  # They are released here, unless the end of the block is reached.
            arguments = {"env": env, "env_args": env_args, "wrappers": wrappers, "seed": seed}
            self._join_pool(resources, workers, comm, arguments)
            if not self.is_master:
                return
            env_factory, env_info, policies = prepare_sampling(
                env, policy, env_args=env_args, wrappers=wrappers, agents=agents, network=network, seed=self._seed
            )
            super().__init__(
                policies,
                is_multi_agent=any(policy_spec.agents for policy_spec in env_info.policy_specs.values()),
                explore=explore,
                deviation=deviation,
                reward_clip=reward_clip,
                reward_filter=reward_filter,
                postprocess=postprocess,
            )
            self._runner_spec = RunnerSpec(env_factory, env_info.architectures_for(policies), rollout_settings)
            self._limit = rollout_settings.limit(env_info.step_limit)
            self._start(batches_ahead, resources)
            self._keep_open(resources, others_wait=batches_ahead > 0 or self._pool.size > 1)

    @engine_block()
    def sample(self) -> Any:
        """The next `Batch`, or for a PettingZoo environment a dict with one for each policy."""
        if not self.is_master:
            raise UsageError("only the master samples; check is_master")
        if not self._is_open:
            raise UsageError("this sampler is closed")
        if not self._pending:  # Steps are pending only if a hook failed in the last call.
            self._pending += self._prefetcher.take() if self._prefetcher else self._collect()
        return self._deliver()

    def _start(self, batches_ahead: int, resources: contextlib.ExitStack) -> None:
        self._pool.install(RolloutWorker(self._runner_spec))
        if batches_ahead:
            self._prefetcher = Prefetcher(self._collect, batches_ahead)
            resources.callback(self._prefetcher.close)

    @engine_block()
    def _collect(self) -> list[SampleResult]:
        """Sample the steps of one batch, with the weights and filters that the policies have now."""
        job = SamplingJob(
            plan=MatrixPlan(PolicySet(self._policies).weights[None]),
            options=self._episode_options(self._limit),
            explorations=self._explorations(),
            envs=self._envs,
            steps=self._steps_per_env,
            seed=self._seed,
            whole_episodes=self._whole_episodes,
            soft_horizon=self._soft_horizon,
            progress=self._progress,
        )
        parts = job.map(self._pool, self._runner_spec)
        self._progress = [part.progress for part in parts]
        for part in parts:
            if part.steps < self._steps_per_env:
                raise too_many_failures(part.results)
        return parts


def _steps_per_env(steps: int, envs: int) -> int:
    steps_per_env, remainder = divmod(steps, envs)
    if remainder:
        fewer = steps - remainder
        choices = f"{fewer:,} or {fewer + envs:,}" if fewer else f"{envs:,}"
        raise UsageError(f"{envs:,} environments cannot share {steps:,} steps evenly; use {choices} steps")
    return steps_per_env


def _limits(horizon: Any, soft_horizon: Any) -> tuple[RolloutSettings, float]:
    """The settings that say when the environment is reset, and the soft horizon, which is infinite if there is none."""
    is_soft = validation.flag("soft_horizon", soft_horizon)
    if horizon is None:
        if is_soft:
            raise UsageError("soft_horizon needs a horizon: the steps after which a new episode begins")
        return RolloutSettings(), math.inf
    steps = validation.whole("horizon", horizon, 1, MOST_STEPS)
    if is_soft:
        return RolloutSettings(max_steps=MOST_STEPS), steps  # Only the environment's own limit causes a reset.
    return RolloutSettings(max_steps=steps), math.inf


def _batches_ahead(background: Any) -> int:
    if isinstance(background, bool):
        return int(background)
    return validation.whole("background", background, 0, _MOST_BATCHES_AHEAD)
