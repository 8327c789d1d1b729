"""The job that samples: one item for each environment. It carries all that its result depends on."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from es_engine.cluster import Pool
from es_engine.errors import EngineError, UsageError
from es_engine.optimizers import Plan
from es_engine.rl.sampling.batch import Batch
from es_engine.rl.sampling.exploration import Exploration
from es_engine.rl.sampling.runner import EpisodeState, Fragment, SamplingRunner
from es_engine.rollouts.envs.info import EnvInfo
from es_engine.rollouts.job import GRACE_SECONDS
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults
from es_engine.rollouts.runners.base import RunnerSpec
from es_engine.rollouts.runners.pettingzoo_env import EpisodeRewards
from es_engine.rollouts.seeds import SEED_BITS, Purpose, keys
from es_engine.rollouts.worker import RolloutWorker
from es_native.episodes import FAILURE
from es_native.failure import Failure

MOST_FAILURES = 20  # in a row, after which an environment gives up its share of a batch


@dataclass(frozen=True)
class Cursor:
    """Where an environment stands between two batches."""

    episodes: int = 0  # that have ended
    unrolls: int = 0
    course: EpisodeState | None = None


@dataclass
class SampleResult:
    """Failed episodes leave a row of `results`, and no transitions or moments."""

    batches: list[Batch]  # one a policy
    results: EpisodeResults  # the scores of the episodes that ended, and the moments of all that the batches hold
    steps: int  # of the environment, in the batches
    cursor: Cursor = Cursor()
    summary: Any = None  # what the job's `summarise` made of it

    @classmethod
    def join(cls, parts: Sequence["SampleResult"]) -> "SampleResult":
        batches = [Batch.concatenate(each) for each in zip(*(part.batches for part in parts), strict=True)]
        return cls(batches, EpisodeResults.join([part.results for part in parts]), sum(part.steps for part in parts))


@dataclass(frozen=True)
class SamplingJob:
    plan: Plan  # the team's weights: one row for all environments, or a row for each
    options: EpisodeOptions
    explorations: tuple[Exploration, ...]  # one a policy
    envs: int
    steps: int  # for each environment
    seed: int
    generation: int = 0
    whole: bool = True  # episodes, and so at least `steps`
    soft_horizon: float = math.inf
    shared_seed: bool = False
    cursors: Sequence[Cursor] = ()
    travels: bool = False  # an episode may go on on another rank
    only_env: int | None = None
    summarise: Callable[[RunnerSpec, SampleResult], Any] | None = None

    def submit(self, pool: Pool, runner_spec: RunnerSpec) -> Any:
        return pool.submit(self, 1, **guards(runner_spec, self.steps, self.lost))

    @property
    def pauses(self) -> bool:
        """Whether an environment may be left in the middle of its course."""
        return not self.whole or self.soft_horizon < math.inf

    def map(self, pool: Pool, runner_spec: RunnerSpec) -> list[SampleResult]:
        """A harvest for each environment, from a pool that has a `RolloutWorker` for this setup."""
        job = replace(self, travels=self.pauses and pool.size > 1)
        parts = pool.map(job, self.envs, pinned=self.pauses, **guards(runner_spec, self.steps, self.lost))
        return [harvest for part in parts for harvest in part]

    def warm(self, worker: RolloutWorker) -> None:
        self._runner(worker, 0)
        keys(self.seed, Purpose.TRAINING, 0, [0])

    def run(self, worker: RolloutWorker, start: int, stop: int) -> list[SampleResult]:
        envs = range(start, stop) if self.only_env is None else [self.only_env]
        results = [self._sample(worker, env) for env in envs]
        for result in results:
            if self.summarise and result.steps:
                result.summary = self.summarise(worker.runner_spec, result)
        return results

    def _runner(self, worker: RolloutWorker, env: int) -> Any:
        return worker.runner(f"{SamplingRunner.name} {env * self.pauses}", SamplingRunner)

    def _sample(self, worker: RolloutWorker, env: int) -> SampleResult:
        runner: SamplingRunner = self._runner(worker, env)
        weights = self.plan.rows(row := env % len(self.plan), row + 1)[0]
        cursor = self.cursors[env] if self.cursors else Cursor()
        episodes, unrolls, course = cursor.episodes, cursor.unrolls, cursor.course and cursor.course.copy()
        if course and not self.travels and not runner.stands_at(course):  # an error or Ctrl-C spoilt the last batch
            episodes, course = episodes + 1, None
        batches, parts = [[blank] for blank in runner.blanks()], [EpisodeResults.blank(0, self.options)]
        steps = failures = 0
        while steps < self.steps and failures < MOST_FAILURES:
            course = course or self._new_course(episodes, env)
            ids = episodes * self.envs + env, range(unrolls * self.envs + env, 2**63 - 1, self.envs)
            most = math.inf if self.whole else self.steps - steps
            leg = Fragment(course, self.explorations, *ids, most, self.soft_horizon, self.travels)
            parts.append(results := runner.play(weights, leg, self.options))
            if results.failed[0] or not leg.steps:
                results.moments = [rows[:0] for rows in results.moments]
                episodes, failures, course = episodes + 1, failures + 1, None
                continue
            for policy, batch in leg.unrolls:
                batches[policy].append(batch)
            steps, unrolls, failures = steps + leg.steps, unrolls + len(leg.unrolls), 0
            if leg.ends_episode:
                episodes, course = episodes + 1, None if leg.ends_course else _next_episode(course)
            else:
                results.scores, results.behaviours = results.scores[:0], results.behaviours[:0]
        joined = [Batch.concatenate(each) for each in batches]
        return SampleResult(joined, EpisodeResults.join(parts), steps, Cursor(episodes, unrolls, course))

    def _new_course(self, episodes: int, env: int) -> EpisodeState:
        index = episodes * self.envs + env
        (seed,) = keys(self.seed, Purpose.TRAINING, self.generation, [episodes if self.shared_seed else index]).tolist()
        (noise_key,) = keys(self.seed, Purpose.ACTION_NOISE, self.generation, [index]).tolist()
        return EpisodeState(seed & SEED_BITS, noise_key)

    def lost(self, index: int) -> list[SampleResult]:
        results = EpisodeResults.blank(1, self.options)
        results.scores[0, FAILURE], results.moments = Failure.LOST, [rows[:0] for rows in results.moments]
        return [SampleResult([Batch() for _ in self.explorations], results, 0)]


def guards(runner_spec: RunnerSpec, steps: int, lost: Callable[[int], Any]) -> dict[str, Any]:
    """The pool's keywords. Each episode has its own alarm; the pool's is for an item, of up to an episode a step."""
    seconds, lenient = runner_spec.settings.timeout, runner_spec.settings.on_error == "fail"
    timeout = (steps + MOST_FAILURES) * seconds + GRACE_SECONDS if seconds else None
    return {"lost": lost if lenient else None, "timeout": timeout}


def check_steppable(name: str, found: EnvInfo) -> None:
    if found.runner == "vector":
        raise UsageError(f"{name} is a vector environment; for trajectories give a plain one, and their number as envs")
    if found.runner == "function":
        raise UsageError(f"{name} runs its own episodes and shows no transitions; give an environment instead")


def share_of(steps: int, envs: int) -> int:
    """The steps for each environment."""
    if steps % envs:
        choices = " or ".join(f"{n:,}" for n in (steps - steps % envs, steps - steps % envs + envs) if n)
        raise UsageError(f"{envs:,} environments cannot share {steps:,} steps evenly; use {choices} steps")
    return steps // envs


def shortfall(results: EpisodeResults) -> str:
    """Why an environment gave up."""
    cause = results.cause() if results.failed.any() else "no agent had a step to take"
    return f"episodes failed until the environment gave up: {cause}"


def _next_episode(course: EpisodeState) -> EpisodeState:
    """After a soft horizon, the agents keep their memory."""
    for trace in course.traces.values():
        trace.step = 0
    return replace(course, earnings=EpisodeRewards())


def too_many_failures(results: EpisodeResults) -> EngineError:
    return EngineError(shortfall(results))
