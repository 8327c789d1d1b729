"""The job that scores candidates: it runs whole episodes, and keeps no transitions."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from es_engine.cluster import Pool, StartedWork, naming_lost_item
from es_engine.rollouts.episode_job import EpisodeJob
from es_engine.rollouts.moment_table import moment_budget
from es_engine.rollouts.results import EpisodeResults
from es_engine.rollouts.runners.base import EpisodeTable, Runner, RunnerSpec, episode_table
from es_engine.rollouts.runners.choice import RUNNERS
from es_engine.rollouts.worker import RolloutWorker
from es_native.arrays import FLOAT32_BYTES
from es_native.episodes import ROW, SEED

_LEAST_BLOCKS_PER_RANK = 4  # in a map, so that the ranks do not mostly wait for the slowest
_ADVICE_ON_LOST_EPISODE = 'With rollout.on_error = "fail", a run goes on without such an episode'


@dataclass(frozen=True, kw_only=True)
class RolloutJob(EpisodeJob[EpisodeResults]):
    """Runs `repeats` episodes for each candidate of the plan.

    The episodes are numbered candidate by candidate: with 3 repeats, candidate 0 has the episodes 0, 1 and 2.
    An item is a block of episodes, one for each slot of a vector environment or lane of the SIMD simulator.
    """

    runner: str  # a name in `RUNNERS`
    repeats: int
    first: int = 0  # Earlier episodes are left out. A population that has grown ran those in an earlier job.
    filter_fraction: float = 0.0  # the fraction of the episodes whose observations feed the filter

    def map(self, pool: Pool, runner_spec: RunnerSpec) -> EpisodeResults:
        """Run all episodes. The pool must have a `RolloutWorker` for this `runner_spec`."""
        return EpisodeResults.join(list(self.map_in_parts(pool, runner_spec)))

    def map_in_parts(self, pool: Pool, runner_spec: RunnerSpec) -> Iterator[EpisodeResults]:
        """Run all episodes in order, in as few maps as keep the moments of each within `moment_budget`."""
        for job, blocks in self._parts(pool, runner_spec):
            yield job._map_blocks(pool, runner_spec, blocks)

    def start_in_parts(self, pool: Pool, runner_spec: RunnerSpec) -> StartedWork[Iterator[EpisodeResults]]:
        """`map_in_parts`, of which the first map starts now."""
        (_, first_blocks), *others = self._parts(pool, runner_spec)
        started = pool.start(self, first_blocks, **self._map_options(pool, runner_spec, first_blocks))

        def finish() -> Iterator[EpisodeResults]:
            yield self._joined(runner_spec, started.finish)
            for job, blocks in others:
                yield job._map_blocks(pool, runner_spec, blocks)

        return StartedWork(finish, started.cancel)

    def run(self, worker: RolloutWorker, start: int, stop: int) -> EpisodeResults:
        return self._run_in_groups(self._runner(worker), self._episode_ids(worker.runner_spec, start, stop))

    def _parts(self, pool: Pool, runner_spec: RunnerSpec) -> Iterator[tuple["RolloutJob", int]]:
        """The job of each map, with its number of blocks."""
        block = RUNNERS[self.runner].block(runner_spec)
        blocks = math.ceil((self._episode_count - self.first) / block)
        blocks_per_map = blocks
        if self.filter_fraction:
            block_bytes = block * self.filter_fraction * self.options.moment_bytes
            blocks_that_fit = int(min(moment_budget(pool.size) / block_bytes, blocks))
            blocks_per_map = max(blocks_that_fit, _LEAST_BLOCKS_PER_RANK * pool.size)
        yield self, min(blocks_per_map, blocks)
        for start in range(blocks_per_map, blocks, blocks_per_map):
            yield dataclasses.replace(self, first=self.first + start * block), min(blocks_per_map, blocks - start)

    def _map_blocks(self, pool: Pool, runner_spec: RunnerSpec, blocks: int) -> EpisodeResults:
        options = self._map_options(pool, runner_spec, blocks)
        return self._joined(runner_spec, functools.partial(pool.map, self, blocks, **options))

    def _map_options(self, pool: Pool, runner_spec: RunnerSpec, blocks: int) -> dict[str, Any]:
        return {
            "grain": RUNNERS[self.runner].grain(blocks, pool.working_ranks()),
            "kind": (self.runner, self.purpose),
            "isolation": self.isolation(runner_spec),
        }

    def _joined(self, runner_spec: RunnerSpec, finish_map: Callable[[], list[EpisodeResults]]) -> EpisodeResults:
        with naming_lost_item(functools.partial(self._item_name, runner_spec), _ADVICE_ON_LOST_EPISODE):
            return EpisodeResults.join(finish_map())

    def _runner(self, worker: RolloutWorker) -> Runner:
        return worker.runner(self.runner)

    def _most_attempts(self, runner_spec: RunnerSpec) -> int:
        if not RUNNERS[self.runner].can_hang:
            return 0
        return 1 + runner_spec.slots  # After a fault in a block, each of its slots runs again alone.

    def _lost_item(self, runner_spec: RunnerSpec, item: int) -> EpisodeResults:
        return self._lost_episodes(len(self._episode_ids(runner_spec, item, item + 1)))

    def _item_name(self, runner_spec: RunnerSpec, item: int) -> str:
        episodes = self._table(self._episode_ids(runner_spec, item, item + 1))
        seeds = dict.fromkeys(episodes[:, SEED].tolist())
        return f"an episode with seed {' or '.join(map(str, seeds))}"

    @property
    def _episode_count(self) -> int:
        return len(self.plan) * self.repeats

    def _episode_ids(self, runner_spec: RunnerSpec, start: int, stop: int) -> NDArray[np.int64]:
        """The numbers of the episodes in a range of items. The last block may not be full."""
        block = RUNNERS[self.runner].block(runner_spec)
        end = min(self.first + stop * block, self._episode_count)
        return np.arange(self.first + start * block, end)

    def _table(self, episode_ids: NDArray[np.int64]) -> EpisodeTable:
        candidates, positions = np.divmod(episode_ids, self.repeats)
        # The two candidates of a mirrored pair get the same reset seeds, so that only their weights differ.
        seed_groups = candidates // 2 if self.plan.mirrored else candidates
        seeds = self._reset_seeds(seed_groups * self.repeats + positions, positions)
        noise_keys = self._noise_keys(episode_ids) if self.options.noise else 0
        return episode_table(candidates, seeds, noise_keys)

    def _run_in_groups(self, runner: Runner, episode_ids: NDArray[np.int64]) -> EpisodeResults:
        """Build the weights of a few candidates at a time, so that they stay in the processor's cache."""
        episodes = self._table(episode_ids)
        group_candidates = _candidates_per_group(runner)
        # A runner gives the moments of every episode, also of those that do not feed the filter.
        widths_that_fit = max(1, moment_budget(ranks=1) // (self.options.moment_bytes * runner.width))
        group_episodes = min(group_candidates * self.repeats, widths_that_fit * runner.width)
        candidate_span = episodes[-1, ROW] - episodes[0, ROW]
        # A group that begins among a candidate's repeats reaches into one more candidate.
        most_rows = min(group_candidates, candidate_span) + 1
        weights = np.empty((most_rows, runner.runner_spec.weight_count), np.float32)
        parts = []
        for begin in range(0, len(episodes), group_episodes):
            group = episodes[begin : begin + group_episodes]
            low, high = int(group[0, ROW]), int(group[-1, ROW]) + 1
            self.plan.fill(low, high, weights[: high - low])
            group[:, ROW] -= low  # Now the column points into `weights`, and no longer into the plan.
            results = runner.run(weights, group, self.options)
            self._keep_moments_for_filter(results, episode_ids[begin : begin + group_episodes])
            parts.append(results)
        return EpisodeResults.join(parts)

    def _keep_moments_for_filter(self, results: EpisodeResults, episode_ids: NDArray[np.int64]) -> None:
        feeds_filter = ~results.failed
        fraction = self.filter_fraction
        if fraction < 1:
            # The chosen episodes are evenly spaced: a fraction of 0.25 takes the episodes 0, 4, 8 and so on.
            feeds_filter &= np.ceil((episode_ids + 1) * fraction) > np.ceil(episode_ids * fraction)
        if not feeds_filter.all():
            results.moments = [rows[feeds_filter] for rows in results.moments]


def _candidates_per_group(runner: Runner) -> int:
    """As many as fit in the runner's `call_bytes`, in a multiple of the episodes that it runs side by side."""
    runner_spec = runner.runner_spec
    # The kernels also hold frozen weights, which training does not change.
    kernel_weights = sum(architecture.kernel_spec.size for architecture in runner_spec.architectures.values())
    candidate_bytes = FLOAT32_BYTES * max(runner_spec.weight_count, kernel_weights)
    multiple = max(1, runner.call_bytes // (candidate_bytes * runner.width))
    return multiple * runner.width
