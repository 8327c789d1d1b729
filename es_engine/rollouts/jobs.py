"""What the pool runs: a worker on each rank, and the jobs that the master sends it."""

import enum
import functools
import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from es_engine.cluster import Pool
from es_engine.optimizers import Plan
from es_engine.rollouts.choice import RUNNERS
from es_engine.rollouts.outcomes import Conditions, Outcomes
from es_engine.rollouts.runner import Runner, Setup
from es_native.episodes import FAILURE, NOISE_KEY, ROW, SEED
from es_native.lanes import Failure
from es_native.randomness import fill_keys

SEED_BITS = 2**31 - 1  # what every simulator accepts
GRACE_SECONDS = 5.0  # for an episode's own alarm, before the pool gives its rank up


class Purpose(enum.IntEnum):
    """Each use of randomness has addresses of its own. The numbers are part of what a seed means."""

    WEIGHTS = 0
    TRAINING = 1
    ACTION_NOISE = 2
    EVALUATION = 3
    CLOSING = 4
    RESTART = 5


def keys(seed: int, purpose: Purpose, generation: int, indices: Any) -> NDArray[np.int64]:
    """A random key of 63 bits for each index."""
    found = np.array(indices, np.int64)
    fill_keys(seed, int(purpose), generation, found, found)
    return found


class Job(Protocol):
    def run(self, worker: "Worker", start: int, stop: int) -> Any: ...


class Worker:
    """Keeps a rank's runners between jobs."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._runners: dict[str, Runner] = {}

    def __call__(self, job: Job, start: int, stop: int) -> Any:
        return job.run(self, start, stop)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.setup,)

    def warm(self, job: Job) -> None:
        if hasattr(job, "warm"):
            job.warm(self)

    def runner(self, name: str, kind: type[Runner] | None = None) -> Runner:
        if name not in self._runners:
            self._runners[name] = (kind or RUNNERS[name])(self.setup)
        return self._runners[name]

    def close(self) -> None:
        while self._runners:
            self._runners.popitem()[1].close()


@dataclass(frozen=True)
class Episodes:
    """A job of `repeats` episodes for each candidate of a plan, from episode `first` on.

    The pool's item is a block of episodes, one for each slot of the environment or lane of the simulator.
    """

    runner: str
    plan: Plan
    repeats: int
    conditions: Conditions
    seed: int
    purpose: Purpose | None  # without one, the reset seeds count up from `seed`
    generation: int = 0
    first: int = 0
    shared_seed: bool = False
    share: float = 0.0  # of the episodes that feed the filter

    def map(self, pool: Pool, setup: Setup) -> Outcomes:
        """Run them all on a pool that has a `Worker` for this setup."""
        settings = setup.settings
        runner = RUNNERS[self.runner]
        block = runner.block(setup)
        blocks = math.ceil((len(self.plan) * self.repeats - self.first) / block)
        timed = settings.timeout and runner.can_hang
        parts = pool.map(
            self,
            blocks,
            grain=runner.grain(blocks, pool.working_ranks()),
            lost=functools.partial(self._lost, block) if settings.on_error == "fail" else None,
            timeout=(1 + setup.slots) * settings.timeout + GRACE_SECONDS if timed else None,  # slots may run again
            kind=(self.runner, self.purpose),
        )
        return Outcomes.join(parts)

    def warm(self, worker: Worker) -> None:
        """Make the environment and compile the kernels, which must not count against an episode's time limit."""
        worker.runner(self.runner)
        self._table(np.arange(1))
        self.plan.fill(0, 1, np.empty((1, len(self.plan.example)), np.float32))

    def run(self, worker: Worker, start: int, stop: int) -> Outcomes:
        runner = worker.runner(self.runner)
        size = sum(architecture.network.size for architecture in worker.setup.architectures.values())
        indices = self._indices(runner.block(worker.setup), start, stop)
        episodes = self._table(indices)
        held = max(size, sum(each.blueprint.size for each in worker.setup.architectures.values()))  # with frozen ones
        chunk = max(1, runner.chunk_bytes // (4 * held * runner.width)) * runner.width
        # A row more, for a range that begins among a candidate's repeats.
        weights = np.empty((min(chunk, episodes[-1, ROW] - episodes[0, ROW]) + 1, size), np.float32)
        parts = []
        for first in range(0, len(episodes), chunk * self.repeats):
            rows = episodes[first : first + chunk * self.repeats]
            low, high = int(rows[0, ROW]), int(rows[-1, ROW]) + 1
            self.plan.fill(low, high, weights[: high - low])
            rows[:, ROW] -= low
            parts.append(runner.run(weights, rows, self.conditions))
        return self._with_fed_moments(Outcomes.join(parts), indices)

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
        if self.conditions.noise:
            episodes[:, NOISE_KEY] = keys(self.seed, Purpose.ACTION_NOISE, self.generation, indices)
        return episodes

    def _with_fed_moments(self, outcomes: Outcomes, indices: NDArray[np.int64]) -> Outcomes:
        feeds = ~outcomes.failed
        if self.share < 1:  # evenly spaced, from the first episode on
            feeds &= np.ceil((indices + 1) * self.share) > np.ceil(indices * self.share)
        if not feeds.all():
            outcomes.moments = [rows[feeds] for rows in outcomes.moments]
        return outcomes

    def _lost(self, slots: int, block: int) -> Outcomes:
        indices = self._indices(slots, block, block + 1)
        outcomes = Outcomes.blank(len(indices), self.conditions)
        outcomes.scores[:, FAILURE] = Failure.LOST
        return self._with_fed_moments(outcomes, indices)
