"""The checks of `es-check` that run episodes of random policies: finite values, seeding, slots and speed."""

import dataclasses
import time
from collections.abc import Iterator

import numpy as np

from es_engine.arrays import Array
from es_engine.cluster import Isolation, Pool
from es_engine.experiments.findings import Finding
from es_engine.rollouts.job import RolloutJob
from es_engine.rollouts.repetition import RepeatingPlan, differs_elsewhere, random_job, same_episodes
from es_engine.rollouts.results import EpisodeResults
from es_engine.rollouts.runners.function import FunctionRunner
from es_engine.rollouts.worker import RolloutWorker
from es_engine.training.env_warnings import env_repetition_fault, instant_ending
from es_engine.training.problem import Problem

_RANDOM_POLICIES = 8
_SECONDS = 0.5  # roughly, for each set of episodes
_FIRST_STEP_LIMIT = 10
_STEP_LIMIT_GROWTH = 3
# A block is one episode for each slot of the environment.
_FEWEST_BLOCKS = 2
_MOST_BLOCKS = 32
_ENDLESS = 2**62  # more candidates than any check has time for


def check_episodes(pool: Pool, problem: Problem, seed: int) -> Iterator[Finding]:
    """Each finding comes as soon as it is known, so that the user sees which check is slow or hangs."""
    worker = RolloutWorker(problem.runner_spec)
    pool.install(worker)  # The pool closes it.
    fault = env_repetition_fault(pool, problem, seed)  # This comes before any episode has been cut short.
    job = _short_job(problem, worker, seed)
    block_count = len(job.plan) // problem.runner_spec.slots
    blocks = [worker(job, block, block + 1) for block in range(block_count)]
    results = EpisodeResults.join(blocks)
    yield _check_values(problem, job, results)
    ending = None if results.failed.any() else instant_ending(problem, results.lengths.mean())
    if ending is not None:
        yield Finding("lengths", ending, "warning")
    yield _check_seeding(pool, job, block_count, results, fault)
    if problem.runner_spec.slots > 1:
        yield _check_slots(worker, job, blocks[0])
    if not results.failed.all():
        yield _measure_speed(problem, worker, job)


def _short_job(problem: Problem, worker: RolloutWorker, seed: int) -> RolloutJob:
    """A job of random policies, with as many episodes, and as long ones, as fit in about `_SECONDS`."""
    _job(problem, seed, block_count=1, step_limit=1).warm(worker)

    def try_one_block(step_limit: int) -> tuple[int, float]:
        """The steps of its longest episode, and the seconds that it took."""
        results, seconds = _run_timed(worker, _job(problem, seed, 1, step_limit), 1)
        return int(results.lengths.max()), seconds

    step_limit = _FIRST_STEP_LIMIT
    longest, seconds = try_one_block(step_limit)
    allowed_seconds = seconds + _SECONDS  # the steps get their time even if a reset is slow
    while longest == step_limit and step_limit < problem.limit and seconds < allowed_seconds:
        step_limit *= _STEP_LIMIT_GROWTH
        longest, seconds = try_one_block(step_limit)
    if longest < step_limit:  # these episodes ended by themselves, but others may last longer
        affordable_steps = int(_SECONDS * longest / seconds)
        step_limit = max(step_limit, affordable_steps)

    affordable_blocks = int(_SECONDS / seconds)
    block_count = min(max(_FEWEST_BLOCKS, affordable_blocks), _MOST_BLOCKS)
    return _job(problem, seed, block_count, step_limit)


def _job(problem: Problem, seed: int, block_count: int, step_limit: int) -> RolloutJob:
    """Episodes in the user's own environment, even if training would use a compiled copy of it."""
    runner = problem.env_info.runner
    if runner == FunctionRunner.name:  # an episode function has its own loop, which cannot be cut short
        step_limit = problem.limit
    episodes = block_count * problem.runner_spec.slots
    limit = min(step_limit, problem.limit)
    return random_job(problem.policies, runner, seed, distinct=_RANDOM_POLICIES, episodes=episodes, limit=limit)


def _check_values(problem: Problem, job: RolloutJob, results: EpisodeResults) -> Finding:
    """Observations and rewards must be finite, and an optimizer needs returns that differ."""
    tried = f"{len(results):,} episodes of random policies"
    step_limit = job.options.limit
    if step_limit < problem.limit and results.lengths.max() == step_limit:
        tried += f", cut at {step_limit:,} steps"
    failed = int(results.failed.sum())
    if failed:
        return Finding("values", f"{results.cause()} in {failed:,} of {tried}", "FAILED")
    low, high = results.returns.min(), results.returns.max()
    if low == high:
        return Finding("values", f"finite, but a return of {low:g} in all {tried}: none can be ranked", "warning")
    return Finding("values", f"finite, with returns from {low:.4g} to {high:.4g} in {tried}")


def _check_seeding(
    pool: Pool, job: RolloutJob, block_count: int, expected: EpisodeResults, fault: str | None
) -> Finding:
    """The same seeds must give the same episodes again, and also in another process with its own environment."""
    if fault is not None:
        return Finding("seeding", f"{fault}. A run will not repeat", "FAILED")
    isolation = Isolation() if pool.size == 1 else None  # A pool of one rank then starts a child process.
    elsewhere = EpisodeResults.join(pool.submit(job, block_count, isolation=isolation).result())
    place = "on another rank" if pool.size > 1 else "in another process"
    if not same_episodes(expected, elsewhere):
        return Finding("seeding", f"{differs_elsewhere(place)}. A run will not repeat", "FAILED")
    return Finding("seeding", "one seed gives one episode" + (", on other ranks too" if pool.size > 1 else ""))


def _check_slots(worker: RolloutWorker, job: RolloutJob, first_block: EpisodeResults) -> Finding:
    """Give the odd slots of a vector environment other policies. The episodes in the even slots should not change."""
    assert isinstance(job.plan, RepeatingPlan)
    weights = job.plan.matrix.copy()
    weights[1::2] *= -1
    plan = dataclasses.replace(job.plan, matrix=weights)
    changed = worker(dataclasses.replace(job, plan=plan), 0, 1)

    same_scores = _equal(first_block.scores[::2], changed.scores[::2])
    same_behaviours = _equal(first_block.behaviours[::2], changed.behaviours[::2])
    if same_scores and same_behaviours:
        return Finding("slots", "an episode does not depend on the slots beside it")
    effect = "a run repeats only with the same number of slots"
    return Finding("slots", f"an episode depends on the slots beside it; {effect}", "warning")


def _measure_speed(problem: Problem, worker: RolloutWorker, job: RolloutJob) -> Finding:
    """Time the runner that training would use, on more and more blocks until the time is long enough to trust."""
    options = dataclasses.replace(job.options, behaviours=False)
    job = dataclasses.replace(job, runner=problem.runner, options=options)
    if problem.runner != problem.env_info.runner:
        worker(job, 0, 1)  # the first call loads the kernels, so it is not timed
    assert isinstance(job.plan, RepeatingPlan)
    job = dataclasses.replace(job, plan=dataclasses.replace(job.plan, length=_ENDLESS))

    block_count = 1
    results, seconds = _run_timed(worker, job, block_count)
    while seconds <= _SECONDS / 2:
        block_count *= 2
        results, seconds = _run_timed(worker, job, block_count)
    rate = float(f"{results.lengths.sum() / seconds:.2g}")  # rounded to two significant digits
    return Finding("speed", f"{rate:,.12g} steps a second on one rank, in episodes of {results.lengths.mean():,.0f}")


def _run_timed(worker: RolloutWorker, job: RolloutJob, block_count: int) -> tuple[EpisodeResults, float]:
    began = time.perf_counter()
    results = worker(job, 0, block_count)
    return results, time.perf_counter() - began


def _equal(first: Array, second: Array) -> bool:
    return np.array_equal(first, second, equal_nan=True)
