"""What the pool runs: a worker on each rank, and the jobs that the master sends it."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from es_engine.cluster import Pool
from es_engine.optimizers import Plan
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults
from es_engine.rollouts.runners.base import RunnerSpec
from es_engine.rollouts.runners.choice import RUNNERS
from es_engine.rollouts.seeds import SEED_BITS, Purpose, keys
from es_engine.rollouts.worker import RolloutWorker
from es_native.episodes import FAILURE, NOISE_KEY, ROW, SEED
from es_native.failure import Failure

GRACE_SECONDS = 5.0  # for an episode's own alarm, before the pool gives its rank up


@dataclass(frozen=True)
class RolloutJob:
    """A job of `repeats` episodes for each candidate of a plan, from episode `first` on.

    The pool's item is a block of episodes, one for each slot of the environment or lane of the simulator.
    """

    runner: str
    plan: Plan
    repeats: int
    options: EpisodeOptions
    seed: int
    purpose: Purpose | None  # without one, the reset seeds count up from `seed`
    generation: int = 0
    first: int = 0
    shared_seed: bool = False
    filter_fraction: float = 0.0  # of the episodes that feed the filter
    share: float = 0.0  # the same, until all callers say `filter_fraction`

    def __post_init__(self) -> None:
        object.__setattr__(self, "filter_fraction", self.filter_fraction or self.share)
        object.__setattr__(self, "share", self.filter_fraction)

    def map(self, pool: Pool, runner_spec: RunnerSpec) -> EpisodeResults:
        """Run them all on a pool that has a `RolloutWorker` for this setup."""
        settings = runner_spec.settings
        runner = RUNNERS[self.runner]
        block = runner.block(runner_spec)
        blocks = math.ceil((len(self.plan) * self.repeats - self.first) / block)
        timed = settings.timeout and runner.can_hang
        parts = pool.map(
            self,
            blocks,
            grain=runner.grain(blocks, pool.working_ranks()),
            lost=functools.partial(self._lost, block) if settings.on_error == "fail" else None,
            timeout=(1 + runner_spec.slots) * settings.timeout + GRACE_SECONDS
            if timed
            else None,  # slots may run again
            kind=(self.runner, self.purpose),
        )
        return EpisodeResults.join(parts)

    def warm(self, worker: RolloutWorker) -> None:
        """Make the environment and compile the kernels, which must not count against an episode's time limit."""
        worker.runner(self.runner)
        self._table(np.arange(1))
        self.plan.fill(0, 1, np.empty((1, len(self.plan.example)), np.float32))

    def run(self, worker: RolloutWorker, start: int, stop: int) -> EpisodeResults:
        runner = worker.runner(self.runner)
        size = sum(architecture.network.size for architecture in worker.runner_spec.architectures.values())
        indices = self._indices(runner.block(worker.runner_spec), start, stop)
        episodes = self._table(indices)
        held = max(
            size, sum(each.kernel_spec.size for each in worker.runner_spec.architectures.values())
        )  # with frozen ones
        chunk = max(1, runner.chunk_bytes // (4 * held * runner.width)) * runner.width
        # A row more, for a range that begins among a candidate's repeats.
        weights = np.empty((min(chunk, episodes[-1, ROW] - episodes[0, ROW]) + 1, size), np.float32)
        parts = []
        for first in range(0, len(episodes), chunk * self.repeats):
            rows = episodes[first : first + chunk * self.repeats]
            low, high = int(rows[0, ROW]), int(rows[-1, ROW]) + 1
            self.plan.fill(low, high, weights[: high - low])
            rows[:, ROW] -= low
            parts.append(runner.run(weights, rows, self.options))
        return self._with_fed_moments(EpisodeResults.join(parts), indices)

    def _indices(self, slots: int, start: int, stop: int) -> NDArray[np.int64]:
        return np.arange(self.first + start * slots, min(self.first + stop * slots, len(self.plan) * self.repeats))

    def _table(self, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        episodes = np.zeros((len(indices), 3), np.int64)
        episodes[:, ROW], repeat = np.divmod(indices, self.repeats)
        starts = repeat if self.shared_seed else (episodes[:, ROW] >> self.plan.mirrored) * self.repeats + repeat
        if self.purpose is None:
            episodes[:, SEED] = self.seed + starts
        else:
            episodes[:, SEED] = keys(self.seed, self.purpose, self.generation, starts) & SEED_BITS
        if self.options.noise:
            episodes[:, NOISE_KEY] = keys(self.seed, Purpose.ACTION_NOISE, self.generation, indices)
        return episodes

    def _with_fed_moments(self, results: EpisodeResults, indices: NDArray[np.int64]) -> EpisodeResults:
        feeds = ~results.failed
        if self.share < 1:  # evenly spaced, from the first episode on
            feeds &= np.ceil((indices + 1) * self.share) > np.ceil(indices * self.share)
        if not feeds.all():
            results.moments = [rows[feeds] for rows in results.moments]
        return results

    def _lost(self, slots: int, block: int) -> EpisodeResults:
        indices = self._indices(slots, block, block + 1)
        results = EpisodeResults.blank(len(indices), self.options)
        results.scores[:, FAILURE] = Failure.LOST
        return self._with_fed_moments(results, indices)
