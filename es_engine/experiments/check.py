"""Finding out in a few seconds whether a long job would work."""

import dataclasses
import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from es_engine.cluster import INSTALL_MPI, Pool, describe_mpi
from es_engine.optimizers.candidates import MatrixPlan
from es_engine.rollouts.job import RolloutJob
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults
from es_engine.rollouts.runners.function import FunctionRunner
from es_engine.rollouts.seeds import Purpose
from es_engine.rollouts.worker import RolloutWorker
from es_engine.training.config.parse import Request
from es_engine.training.preparation import Prepared, prepare
from es_engine.training.problem import Problem
from es_native.cache import cache_folder

_POLICIES = 8  # random ones, around the first
_SIGMA = 0.1
_FEWEST_STEPS = 10
_MOST_BLOCKS = 32
_SECONDS = 0.5  # roughly, for each set of episodes
_LONGEST_TEXT = 300


class Finding(NamedTuple):
    label: str
    text: str
    status: Literal["ok", "warning", "FAILED"] = "ok"

    def __str__(self) -> str:
        return f"{self.status:<8} {self.label:<14} {self.text}"


def check_machine(pool: Pool) -> Iterator[Finding]:
    found = describe_mpi()
    if found["library"]:
        yield Finding("MPI library", found["library"])
    else:
        yield Finding("MPI library", f"none, so a run has one rank; {INSTALL_MPI}", "warning")
    if launcher := found["launcher"] or found["mpirun"]:
        ranks = f"; {pool.size:,} ranks on {len(pool.ranks_per_node):,} node{'s' * (len(pool.ranks_per_node) > 1)}"
        yield Finding("launcher", launcher + ranks * (pool.size > 1))
    else:
        yield Finding("launcher", "no mpirun or mpiexec on PATH", "warning")
    yield Finding("shared memory", str(found["shared_memory"]))
    if folder := cache_folder():
        yield Finding("kernel cache", str(folder))
    else:
        yield Finding("kernel cache", "none, so every rank compiles at every start; set NUMBA_CACHE_DIR", "warning")


def check_run(pool: Pool, request: Request) -> Iterator[Finding]:
    prepared = prepare(request)
    problem = prepared.problem
    yield from _description(prepared)
    worker, fresh = RolloutWorker(problem.runner_spec), RolloutWorker(problem.runner_spec)
    try:
        job = _trial(problem, worker, prepared.settings.seed)
        blocks = range(len(job.plan) // problem.runner_spec.slots)
        parts = [worker(job, block, block + 1) for block in blocks]
        results = EpisodeResults.join(parts)
        yield _values(results, problem, job.options.limit)
        yield _seeding(pool, problem, job, results, [fresh(job, block, block + 1) for block in blocks[::-1]][::-1])
        if problem.runner_spec.slots > 1:
            yield _neighbours(job, worker, parts[0])
        if not results.failed.all():
            yield _speed(problem, job, worker)
    finally:
        worker.close()
        fresh.close()


def _description(prepared: Prepared) -> Iterator[Finding]:
    problem, settings = prepared.problem, prepared.settings
    limit = f"{settings.env}, up to {problem.limit:,} steps an episode"
    if problem.env_info.step_limit or settings.rollout.max_steps:
        yield Finding("task", limit)
    else:
        yield Finding("task", f"{limit}: the default, as it states no limit; set rollout.max_steps", "warning")
    for name, each in problem.runner_spec.architectures.items():
        if each.agents:
            yield Finding("agents", f"policy {name} plays {_brief(', '.join(each.agents))}")
        yield Finding("observations", f"{_brief(each.observations.space)} as {each.observations.size:,} inputs")
        yield Finding("actions", f"{_brief(each.actions.space)} from {each.actions.outputs:,} outputs")
    yield Finding("policy", f"{settings.policy}, {len(problem.policies.weights):,} parameters, by {settings.algorithm}")
    for label, text in problem.summary():
        yield Finding(label, text)


@dataclass(frozen=True, eq=False)
class _Cycle(MatrixPlan):
    """Any number of candidates, from the rows of a small matrix in turn."""

    length: int = 0

    def __len__(self) -> int:
        return self.length

    def _fill(self, start: int, out: Any) -> None:
        np.take(self.matrix, range(start, start + len(out)), axis=0, out=out, mode="wrap")


def _trial(problem: Problem, worker: RolloutWorker, seed: int) -> RolloutJob:
    """Episodes of random policies in the environment itself: as many and as long as a moment allows."""
    centre, slots, runner = problem.policies.weights, problem.runner_spec.slots, problem.env_info.runner
    matrix = centre + _SIGMA * np.random.default_rng(seed).standard_normal((_POLICIES, len(centre)), np.float32)

    def job(blocks: int, limit: int) -> RolloutJob:
        limit = problem.limit if runner == FunctionRunner.name else min(limit, problem.limit)  # it cannot be cut short
        options = EpisodeOptions(problem.policies.filters, limit, behaviours=True)
        return RolloutJob(runner, _Cycle(matrix, length=blocks * slots), 1, options, seed, Purpose.TRAINING, share=1)

    job(1, 1).warm(worker)
    limit = _FEWEST_STEPS
    results, seconds = _timed(worker, job(1, limit), 1)
    allowed = seconds + _SECONDS  # a slow reset must not leave no time for steps
    while results.lengths.max() == limit < problem.limit and seconds < allowed:
        limit *= 3
        results, seconds = _timed(worker, job(1, limit), 1)
    if results.lengths.max() < limit:  # it ended by itself, and others may last longer
        limit = max(limit, int(_SECONDS * results.lengths.max() / seconds))
    return job(min(max(2, int(_SECONDS / seconds)), _MOST_BLOCKS), limit)


def _values(results: EpisodeResults, problem: Problem, limit: int) -> Finding:
    tried = f"{len(results):,} episodes of random policies"
    if limit < problem.limit and results.lengths.max() == limit:
        tried += f", cut at {limit:,} steps"
    if failed := int(results.failed.sum()):
        return Finding("values", f"{results.cause()} in {failed:,} of {tried}", "FAILED")
    low, high = results.returns.min(), results.returns.max()
    if low == high:
        return Finding("values", f"finite, but a return of {low:g} in all {tried}: none can be ranked", "warning")
    return Finding("values", f"finite, with returns from {low:.4g} to {high:.4g} in {tried}")


def _seeding(
    pool: Pool, problem: Problem, job: RolloutJob, expected: EpisodeResults, repeated: list[EpisodeResults]
) -> Finding:
    """`repeated` are the same blocks from a new copy of the environment, which met them in the opposite order."""
    if not _same(expected, EpisodeResults.join(repeated)):
        cause = "draw all that is random from the seed, and keep no state between episodes"
        return Finding("seeding", f"one seed gave two different episodes, so a run will not repeat; {cause}", "FAILED")
    if pool.size == 1:
        return Finding("seeding", "one seed gives one episode")
    pool.install(RolloutWorker(problem.runner_spec))
    if not _same(expected, EpisodeResults.join(pool.submit(job, len(repeated)).result())):
        cause = "look for something drawn at import, the order of a set, or another kind of processor"
        return Finding("seeding", f"one seed gave a different episode on another rank; {cause}", "FAILED")
    return Finding("seeding", "one seed gives one episode, on other ranks too")


def _neighbours(job: RolloutJob, worker: RolloutWorker, expected: EpisodeResults) -> Finding:
    """Give the odd slots other policies, and watch the even ones."""
    assert isinstance(job.plan, _Cycle)
    matrix = job.plan.matrix.copy()
    matrix[1::2] *= -1
    found = worker(dataclasses.replace(job, plan=dataclasses.replace(job.plan, matrix=matrix)), 0, 1)
    if _equal([expected.scores[::2], expected.behaviours[::2]], [found.scores[::2], found.behaviours[::2]]):
        return Finding("slots", "an episode does not depend on the slots beside it")
    effect = "a run repeats only with the same number of slots"
    return Finding("slots", f"an episode depends on the slots beside it; {effect}", "warning")


def _speed(problem: Problem, job: RolloutJob, worker: RolloutWorker) -> Finding:
    options = dataclasses.replace(job.options, behaviours=False)
    job = dataclasses.replace(job, runner=problem.runner, options=options)
    if problem.runner != problem.env_info.runner:
        worker(job, 0, 1)  # the first call loads kernels
    assert isinstance(job.plan, _Cycle)
    endless = dataclasses.replace(job, plan=dataclasses.replace(job.plan, length=2**62))
    for doublings in itertools.count():
        results, seconds = _timed(worker, endless, 2**doublings)
        if seconds > _SECONDS / 2:
            break
    rate = float(f"{results.lengths.sum() / seconds:.2g}")
    return Finding("speed", f"{rate:,.12g} steps a second on one rank, in episodes of {results.lengths.mean():,.0f}")


def _timed(worker: RolloutWorker, job: RolloutJob, blocks: int) -> tuple[EpisodeResults, float]:
    began = time.perf_counter()
    results = worker(job, 0, blocks)
    return results, time.perf_counter() - began


def _same(first: EpisodeResults, second: EpisodeResults) -> bool:
    return _equal(*([each.scores, each.behaviours[~each.failed], *each.moments] for each in (first, second)))


def _equal(first: list[Any], second: list[Any]) -> bool:
    return all(np.array_equal(a, b, equal_nan=True) for a, b in zip(first, second, strict=True))


def _brief(thing: object) -> str:
    text = " ".join(str(thing).split())
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."
