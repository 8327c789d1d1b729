"""The job that samples transitions, for the `Sampler` and the gradient learners."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Any

from es_engine.cluster import Pool, naming_lost_item
from es_engine.errors import EngineError, UsageError
from es_engine.rl.sampling.batch import Batch
from es_engine.rl.sampling.exploration import Exploration
from es_engine.rl.sampling.runner import EpisodeState, Fragment, FragmentRequest, SamplingRunner
from es_engine.rollouts.envs.info import EnvInfo
from es_engine.rollouts.episode_job import EpisodeJob
from es_engine.rollouts.results import EpisodeResults
from es_engine.rollouts.runners.base import RunnerSpec, Weights
from es_engine.rollouts.runners.function import FunctionRunner
from es_engine.rollouts.runners.vector_env import VectorRunner
from es_engine.rollouts.worker import RolloutWorker

MOST_FAILURES = 20  # After so many failed episodes in a row, an environment returns fewer steps than it was asked for.


@dataclass
class EnvProgress:
    """How far one environment has come. The master keeps it between two jobs."""

    episodes: int = 0  # that have ended
    unrolls: int = 0  # that it has returned
    state: EpisodeState | None = None  # None if the next step needs a reset

    def copy(self) -> "EnvProgress":
        if self.state is None:
            return replace(self)
        return replace(self, state=self.state.copy())

    def abandon_episode(self) -> None:
        self.episodes += 1
        self.state = None

    def advance(self, fragment: Fragment) -> None:
        """Count a fragment that did not fail."""
        assert self.state is not None
        self.unrolls += len(fragment.unrolls)
        if fragment.ends_episode:
            self.episodes += 1
        if fragment.needs_reset:
            self.state = None
        elif fragment.ends_episode:
            self.state.restart_counts()


@dataclass
class SampleResult:
    """What one environment gave, or several joined. A failed episode has a row of scores, but no transitions."""

    batches: list[Batch]  # one for each policy
    results: EpisodeResults  # the scores of the episodes that ended, and the moments of the batches' observations
    steps: int  # the steps of the environment that the batches hold
    progress: EnvProgress = field(default_factory=EnvProgress)  # for the next job of this environment
    summary: Any = None  # what the job's `summarise` returned

    @classmethod
    def join(cls, parts: Sequence["SampleResult"]) -> "SampleResult":
        batches_by_policy = zip(*(part.batches for part in parts), strict=True)
        return cls(
            batches=[Batch.concatenate(batches) for batches in batches_by_policy],
            results=EpisodeResults.join([part.results for part in parts]),
            steps=sum(part.steps for part in parts),
        )


@dataclass(frozen=True, kw_only=True)
class SamplingJob(EpisodeJob[list[SampleResult]]):
    """Samples `steps` steps in each of `envs` environments. An item is one environment.

    The plan has one row of weights for all environments, or a row for each. The environments number their episodes
    and unrolls in turn: of 4 environments, the first has the ids 0, 4, 8 and so on.
    """

    explorations: tuple[Exploration, ...]  # one for each policy
    envs: int
    steps: int
    whole_episodes: bool = True  # If so, the last episode runs to its end, and there may be more than `steps` steps.
    soft_horizon: float = math.inf  # After so many steps a new episode begins, without a reset.
    progress: Sequence[EnvProgress] = ()  # of each environment, after the last job; empty for a fresh start
    log_actions: bool = False  # whether another process may take a paused episode over; `map` sets it

    only_env: int | None = None
    """The job's only item is this one of the environments. Ape-X starts each of its actors separately."""

    summarise: Callable[[SampleResult], Any] | None = None
    """The worker calls this for each result that has steps. Ape-X computes the first priorities in it."""

    @property
    def pauses(self) -> bool:
        """Whether the job may leave an environment that the next job must go on with."""
        return not self.whole_episodes or self.soft_horizon < math.inf

    def map(self, pool: Pool, runner_spec: RunnerSpec) -> list[SampleResult]:
        """A result for each environment. The pool must have a `RolloutWorker` for this `runner_spec`."""
        job = replace(self, log_actions=self.pauses and pool.size > 1)
        # A pinned map gives a worker the same environments each time, so that it need not replay their episodes.
        with naming_lost_item(lambda item: f"an episode of environment {self._env_indices[item]}"):
            parts = pool.map(job, len(self._env_indices), pinned=self.pauses, isolation=self.isolation(runner_spec))
        return [result for part in parts for result in part]

    def submit(self, pool: Pool, runner_spec: RunnerSpec) -> Future[list[list[SampleResult]]]:
        """Start a job of whole episodes, and return at once. The future has a list for each range of items."""
        return pool.submit(self, len(self._env_indices), isolation=self.isolation(runner_spec))

    def run(self, worker: RolloutWorker, start: int, stop: int) -> list[SampleResult]:
        results = []
        for env in self._env_indices[start:stop]:
            result = self._sample(self._runner(worker, env), env)
            if self.summarise is not None and result.steps:
                result.summary = self.summarise(result)
            results.append(result)
        return results

    def _runner(self, worker: RolloutWorker, env: int = 0) -> SamplingRunner:
        """A paused environment needs a runner of its own. Otherwise one runner serves all, one after the other."""
        return worker.runner_of_class(SamplingRunner, copy=env if self.pauses else 0)

    def _most_attempts(self, runner_spec: RunnerSpec) -> int:
        return self.steps + MOST_FAILURES  # Each episode might have only one step.

    def _lost_item(self, runner_spec: RunnerSpec, item: int) -> list[SampleResult]:
        no_transitions = [Batch() for _ in self.explorations]
        return [SampleResult(no_transitions, self._lost_episodes(1), steps=0)]

    @property
    def _env_indices(self) -> range:
        if self.only_env is None:
            return range(self.envs)
        return range(self.only_env, self.only_env + 1)

    def _sample(self, runner: SamplingRunner, env: int) -> SampleResult:
        """Run fragments in one environment until they have enough steps."""
        row = env % len(self.plan)
        weights = self.plan.rows(row, row + 1)[0]
        progress = self._starting_progress(runner, env)
        batches = [[empty] for empty in runner.empty_batches]  # a list for each policy
        results = [EpisodeResults.blank(0, self.options)]
        steps = 0
        failures = 0
        while steps < self.steps and failures < MOST_FAILURES:
            fragment = runner.run_fragment(self._request(weights, env, progress, self.steps - steps))
            results.append(fragment.results)
            if fragment.results.failed[0] or not fragment.steps:
                fragment.results.drop_moments()
                progress.abandon_episode()
                failures += 1
                continue
            if not fragment.ends_episode:
                fragment.results.drop_scores()
            for unroll in fragment.unrolls:
                batches[unroll.policy].append(unroll.batch)
            progress.advance(fragment)
            steps += fragment.steps
            failures = 0
        joined = [Batch.concatenate(policy_batches) for policy_batches in batches]
        return SampleResult(joined, EpisodeResults.join(results), steps, progress)

    def _starting_progress(self, runner: SamplingRunner, env: int) -> EnvProgress:
        """A copy, because the job must stay as it is: the pool may run an item again."""
        if not self.progress:
            return EnvProgress()
        progress = self.progress[env].copy()
        if progress.state is not None and not self.log_actions and not runner.is_paused_at(progress.state):
            # An error or Ctrl-C ended the last job, and without its actions the episode cannot be replayed.
            progress.abandon_episode()
        return progress

    def _request(self, weights: Weights, env: int, progress: EnvProgress, steps_left: int) -> FragmentRequest:
        """The request for an environment's next fragment. If that begins with a reset, `progress` gets a new state."""
        episode_id = progress.episodes * self.envs + env
        if progress.state is None:
            (seed,) = self._reset_seeds([episode_id], [progress.episodes]).tolist()
            (noise_key,) = self._noise_keys([episode_id]).tolist()
            progress.state = EpisodeState(seed, noise_key)
        return FragmentRequest(
            state=progress.state,
            weights=weights,
            options=self.options,
            explorations=self.explorations,
            episode_id=episode_id,
            first_unroll_id=progress.unrolls * self.envs + env,
            unroll_id_stride=self.envs,
            most_steps=math.inf if self.whole_episodes else steps_left,
            soft_horizon=self.soft_horizon,
            log_actions=self.log_actions,
        )


def check_steppable(name: str, env_info: EnvInfo) -> None:
    """Refuse an environment whose transitions the sampling runner cannot collect."""
    if env_info.runner == VectorRunner.name:
        raise UsageError(f"{name} is a vector environment; for trajectories give a plain one, and their number as envs")
    if env_info.runner == FunctionRunner.name:
        raise UsageError(f"{name} runs its own episodes and shows no transitions; give an environment instead")


def too_many_failures(results: EpisodeResults) -> EngineError:
    """The error for an environment that reached `MOST_FAILURES`."""
    cause = results.cause() if results.failed.any() else "no agent had a step to take"
    return EngineError(f"episodes failed until the environment gave up: {cause}")
