"""What all jobs of episodes have in common: their seeds, their warm-up and their handling of faults."""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from es_engine.cluster import Isolation
from es_engine.optimizers import Plan
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults
from es_engine.rollouts.runners.base import EnvOwner, RunnerSpec
from es_engine.rollouts.seeds import SEED_MASK, Purpose, keys
from es_engine.rollouts.worker import RolloutWorker
from es_engine.search.time_limit import GRACE_SECONDS
from es_native.episodes import FAILURE
from es_native.failure import Failure

RangeResult = TypeVar("RangeResult")


@dataclass(frozen=True, kw_only=True)
class EpisodeJob(ABC, Generic[RangeResult]):
    """Episodes that the master sends to a pool of `RolloutWorker`s, divided into numbered items.

    A job holds all that its results depend on. So any worker can run any item, and gets the same bits.
    `RolloutJob` gives the scores of episodes. `SamplingJob`, in rl/sampling, also keeps their transitions.
    """

    plan: Plan  # It builds the weights. A row has those of all policies, end to end.
    options: EpisodeOptions
    seed: int
    purpose: Purpose | None = Purpose.TRAINING  # With None, the reset seeds count up from `seed`.
    generation: int = 0
    shared_seed: bool = False  # whether all candidates, or all environments, get the same reset seeds

    @abstractmethod
    def run(self, worker: RolloutWorker, start: int, stop: int) -> RangeResult:
        """Run the items from `start` to `stop` - 1. The pool calls this on a worker."""

    @abstractmethod
    def _runner(self, worker: RolloutWorker) -> EnvOwner:
        """The worker's runner for this job."""

    @abstractmethod
    def _most_attempts(self, runner_spec: RunnerSpec) -> int:
        """How often one item may start the clock of `rollout.timeout`, or 0 if its episodes cannot hang."""

    @abstractmethod
    def _lost_item(self, runner_spec: RunnerSpec, item: int) -> RangeResult:
        """What `run` would give for an item that killed or hung the workers that ran it. See `_lost_episodes`."""

    def warm(self, worker: RolloutWorker) -> None:
        """Make the environment and compile the kernels, so that neither counts against a time limit."""
        self._runner(worker)
        self._noise_keys([0])
        self.plan.fill(0, 1, np.empty((1, len(self.plan.example)), np.float32))

    def isolation(self, runner_spec: RunnerSpec) -> Isolation | None:
        """What the pool must do about an item that crashes or hangs, by `rollout.on_error` and `rollout.timeout`."""
        settings = runner_spec.settings
        on_lost = None
        if settings.on_error == "fail":
            on_lost = functools.partial(self._lost_item, runner_spec)
        timeout = None
        item_seconds = self._most_attempts(runner_spec) * settings.timeout
        if item_seconds:
            timeout = item_seconds + GRACE_SECONDS
        if on_lost is None and timeout is None:
            return None
        return Isolation(on_lost=on_lost, timeout=timeout)

    def _reset_seeds(self, addresses: ArrayLike, positions: ArrayLike) -> NDArray[np.int64]:
        """The seed for `env.reset` of each episode. Episodes with the same address start in the same state.

        An episode's position counts the earlier episodes of its candidate or environment. With `shared_seed`, the
        position serves as the address.
        """
        if self.shared_seed:
            addresses = positions
        if self.purpose is None:
            return self.seed + np.asarray(addresses, np.int64)
        return keys(self.seed, self.purpose, self.generation, addresses) & SEED_MASK

    def _noise_keys(self, episode_ids: ArrayLike) -> NDArray[np.int64]:
        """The key for the action noise of each episode. No two episodes have the same, even with `shared_seed`."""
        return keys(self.seed, Purpose.ACTION_NOISE, self.generation, episode_ids)

    def _lost_episodes(self, count: int) -> EpisodeResults:
        """The results of episodes that no worker could finish. They fail, and do not feed the filter."""
        results = EpisodeResults.blank(count, self.options)
        results.scores[:, FAILURE] = Failure.LOST
        results.drop_moments()
        return results
