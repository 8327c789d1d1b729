"""Finding out whether an environment repeats an episode from its seed. Training and `es-check` both ask this."""

import dataclasses
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from es_engine.arrays import Array
from es_engine.cluster import LostItemError, Pool
from es_engine.optimizers.candidates import MatrixPlan
from es_engine.policies.observations import ObservationCodec, Writer
from es_engine.policies.policy_set import PolicySet
from es_engine.rollouts.job import RolloutJob
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults
from es_engine.rollouts.runners.base import EndEpisode, RunnerSpec
from es_engine.rollouts.runners.function import FunctionRunner
from es_engine.rollouts.seeds import Purpose
from es_engine.rollouts.worker import RolloutWorker
from es_native.episodes import FAILURE
from es_native.failure import Failure

_DIFFERS_IN_ONE_COPY = (
    "one seed gave two different episodes; draw all that is random from the seed that reset gets, and keep no state "
    "between episodes"
)

_SIGMA = 0.1  # the std of a random policy's weights around those of the initial policy
_POLICIES = 2
# No further block begins after so many blocks, steps or seconds. A block is one episode for each slot.
_MOST_BLOCKS = 4  # in all checks together
_ENOUGH_STEPS = 500
_ENOUGH_SECONDS = 0.25
# A first episode that takes longer than this is cut short, once it has had these steps.
_LONGEST_SECONDS = 1.0
_FEWEST_STEPS = 5


@dataclass(frozen=True, eq=False)
class RepeatingPlan(MatrixPlan):
    """Any number of candidates, which repeat the rows of a small matrix."""

    length: int = 0

    def __len__(self) -> int:
        return self.length

    def _fill(self, start: int, out: Array) -> None:
        np.take(self.matrix, range(start, start + len(out)), axis=0, out=out, mode="wrap")


def random_job(policies: PolicySet, runner: str, seed: int, *, distinct: int, episodes: int, limit: int) -> RolloutJob:
    """Episodes in which `distinct` random policies take turns. The results keep all that `same_episodes` compares."""
    centre = policies.weights
    noise = np.random.default_rng(seed).standard_normal((distinct, len(centre)), np.float32)
    return RolloutJob(
        runner=runner,
        plan=RepeatingPlan(centre + _SIGMA * noise, length=episodes),
        repeats=1,
        options=EpisodeOptions(policies.filters, limit, behaviours=True),
        seed=seed,
        purpose=Purpose.TRAINING,
        filter_fraction=1.0,
    )


def repetition_fault(
    pool: Pool, runner_spec: RunnerSpec, runner: str, policies: PolicySet, limit: int, seed: int
) -> str | None:
    """How the environment failed to repeat, with advice, or None if it did not. The pool must have a `RolloutWorker`.

    A pool of several ranks checks twice, on two ranks if a second one is ready in time.
    """
    check_count = min(2, pool.size)
    most_blocks = _MOST_BLOCKS // check_count
    episodes = most_blocks * runner_spec.slots
    job = random_job(policies, runner, seed, distinct=_POLICIES, episodes=episodes, limit=limit)
    isolation = job.isolation(runner_spec)
    if isolation is not None:
        timeout = isolation.timeout and 2 * (isolation.timeout + _LONGEST_SECONDS)  # Each episode runs twice.
        isolation = dataclasses.replace(isolation, on_lost=None, timeout=timeout)
    try:
        checks = pool.map(_RepetitionJob(job, most_blocks), check_count, isolation=isolation)
    except LostItemError:  # A crash or a hang shows nothing about seeds. Training meets it too, and names it.
        return None
    if not all(check.repeats for check in checks):
        return _DIFFERS_IN_ONE_COPY
    first_blocks = [check.first_block for check in checks if check.first_block is not None]
    if len(first_blocks) == 2 and not same_episodes(*first_blocks):
        return differs_elsewhere("on another rank")
    return None


def differs_elsewhere(place: str) -> str:
    """The fault of an environment whose copies differ from one another, with advice."""
    causes = "something drawn at import or in the constructor, state kept between episodes, the order of a set"
    return f"one seed gave a different episode {place}; look for {causes}, or another kind of processor"


def same_episodes(first: EpisodeResults, second: EpisodeResults) -> bool:
    """Whether the scores, the last observations and the moments of all observations have the same bits."""
    pairs = [
        (first.scores, second.scores),
        (first.behaviours[~first.failed], second.behaviours[~second.failed]),
        *zip(first.moments, second.moments, strict=True),
    ]
    return all(np.array_equal(one, other, equal_nan=True) for one, other in pairs)


class _Repetition(NamedTuple):
    """What one worker found."""

    repeats: bool
    first_block: EpisodeResults | None = None  # None unless its episodes ran to their end


@dataclass(frozen=True)
class _RepetitionJob:
    """An item runs some blocks, and then the same blocks from last to first, all on one worker.

    The episodes are whole ones unless they are slow, because an environment may clean up only at an episode's end.
    """

    job: RolloutJob
    most_blocks: int

    def warm(self, worker: RolloutWorker) -> None:
        self.job.warm(worker)

    def run(self, worker: RolloutWorker, start: int, stop: int) -> _Repetition:
        self.warm(worker)
        job = self.job
        # An episode function has its own loop, which cannot be cut short.
        first_worker = worker if job.runner == FunctionRunner.name else _timed_worker(worker)
        first_worker.runner(job.runner)
        began = time.monotonic()
        try:
            blocks = [first_worker(job, 0, 1)]
        except EndEpisode as too_slow:
            (steps,) = too_slow.args
            job = dataclasses.replace(job, options=dataclasses.replace(job.options, limit=steps))
            blocks = [worker(job, 0, 1)]
        while len(blocks) < self.most_blocks and _wants_more(blocks, time.monotonic() - began):
            blocks.append(worker(job, len(blocks), len(blocks) + 1))

        for block in reversed(range(len(blocks))):
            if _had_error(blocks[block]):
                return _Repetition(repeats=True)
            again = worker(job, block, block + 1)
            if not same_episodes(blocks[block], again):
                return _Repetition(repeats=_had_error(again))
        return _Repetition(repeats=True, first_block=blocks[0] if job is self.job else None)


def _wants_more(blocks: list[EpisodeResults], seconds: float) -> bool:
    steps = sum(block.lengths.max() for block in blocks)
    is_enough = steps >= _ENOUGH_STEPS or seconds >= _ENOUGH_SECONDS
    return not is_enough and not _had_error(blocks[-1])


def _had_error(results: EpisodeResults) -> bool:
    """An exception or a time-out may have its cause outside the environment, so it proves nothing."""
    return bool(np.isin(results.scores[:, FAILURE], (Failure.EXCEPTION, Failure.TIMEOUT)).any())


def _timed_worker(worker: RolloutWorker) -> RolloutWorker:
    """A worker with the same environment, whose one episode raises `EndEpisode(steps)` if it takes long."""
    runner_spec = worker.runner_spec
    architectures = {
        name: dataclasses.replace(architecture, observations=_TimedCodec(architecture.observations.space))
        for name, architecture in runner_spec.architectures.items()
    }
    return RolloutWorker(dataclasses.replace(runner_spec, architectures=architectures))


class _TimedCodec(ObservationCodec):
    """A codec that watches the clock from an episode's first observation on."""

    def writer(self, vector: Array) -> Writer:
        write = super().writer(vector)
        steps = 0
        deadline = 0.0

        def write_in_time(observation: Any) -> None:
            nonlocal steps, deadline
            if steps == 0:
                deadline = time.monotonic() + _LONGEST_SECONDS
            elif steps >= _FEWEST_STEPS and time.monotonic() > deadline:
                raise EndEpisode(steps)
            steps += 1
            write(observation)

        return write_in_time
