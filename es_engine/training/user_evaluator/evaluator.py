"""`Evaluator`: the episodes of `es.train` for weights from any optimizer."""

import contextlib
import dataclasses
from typing import Any

import numpy as np

from es_engine import validation
from es_engine.arrays import Array
from es_engine.cluster import PoolOwner, configure_logging
from es_engine.errors import UsageError
from es_engine.forms.arrays import library_of, to_numpy
from es_engine.optimizers import Candidates, Plan
from es_engine.optimizers.base import LARGEST_POPULATION
from es_engine.optimizers.candidates import MatrixPlan
from es_engine.policies.networks import Floats
from es_engine.rollouts.job import RolloutJob
from es_engine.rollouts.results import EpisodeResults
from es_engine.rollouts.seeds import SEED_MASK
from es_engine.rollouts.worker import RolloutWorker
from es_engine.training.objective import EpisodeObjective
from es_engine.training.user_evaluator.preparation import prepare_evaluator
from es_engine.training.user_evaluator.results import BatchResults
from es_engine.user_code import engine_block


class Evaluator(PoolOwner):
    """Scores rows of weights by their episodes. Close it, or use it in `with`. docs/api.md describes the keywords.

    Under `mpirun` every rank makes it. The other ranks work inside that call until the master closes its evaluator,
    and then find `is_master` false. One that goes on to use the evaluator ends there, with status 0.
    """

    @engine_block()
    def __init__(
        self,
        env: Any = None,
        policy: Any = None,
        *,
        workers: int | None = None,
        comm: Any = None,
        log_level: str | None = None,
        **settings: Any,
    ) -> None:
        configure_logging(log_level)
        with contextlib.ExitStack() as resources:  # They are released here, unless the end of the block is reached.
            self._join_pool(resources, workers, comm, {"env": env, **settings})
            if not self.is_master:
                return
            self._settings, self._problem, self._policies = prepare_evaluator(env, policy, settings)
            self._objective = EpisodeObjective(self._problem, self._settings, batch_episodes=0, wants_behaviours=True)
            self._pool.install(RolloutWorker(self._problem.runner_spec))
            self._keep_open(resources, others_wait=self._pool.size > 1)

    @property
    def size(self) -> int:
        """The number of weights in a row."""
        self._end_if_worker()
        return self._problem.runner_spec.weight_count

    @property
    def initial_weights(self) -> Floats:
        """A copy of those from which `es.train` would start."""
        self._end_if_worker()
        return self._policies.weights

    def evaluate(self, weights: Any, seed: int = 0) -> BatchResults:
        """Run the episodes of each row. The same rows, seed and filter give the same results on any workers."""
        self._end_if_worker()
        if not self._is_open:
            raise UsageError("this evaluator is closed")
        with engine_block():
            job = self._job(self._plan(weights), validation.whole("seed", seed, 0, SEED_MASK))
            if len(job.plan):
                episodes = job.map(self._pool, self._problem.runner_spec)
            else:
                episodes = EpisodeResults.blank(0, job.options)
            return BatchResults.of(episodes, self._objective.fitness(episodes), job)

    def update_filter(self, results: BatchResults) -> None:
        """Add the observations of these results to the filter. That changes what any weights do from now on."""
        self._end_if_worker()
        filters = self._objective.filters
        if not isinstance(results, BatchResults) or not results.fits(filters):
            raise UsageError(f"update_filter takes what evaluate returned for this environment, got {results!r:.80}")
        with engine_block():
            self._objective.filters = tuple(
                old.merged(rows) if len(rows) and users.settings.enabled else old
                for old, users, rows in zip(filters, self._policies.filters, results.moments, strict=True)
            )

    def policy(self, weights: Any) -> Any:
        """A `Policy` with one row of weights, and the filter as it is now. For several agents it is a `PolicySet`."""
        self._end_if_worker()
        vector = _floats(weights)
        if vector.shape != (self.size,):
            raise UsageError(f"policy takes one row of {self.size:,} weights, got shape {vector.shape}")
        _require_finite(vector[None])
        origin = {"settings": self._settings.tree(), "folders": self._problem.runner_spec.env_factory.folders}
        return self._policies.at(vector, self._objective.filters).for_users(origin)

    def __repr__(self) -> str:
        if not self.is_master:
            return "<Evaluator on a worker>"
        how = ", ".join(f"{label} {text}" for label, text in self._problem.summary())
        return f"<Evaluator of {self._settings.policy} on {self._settings.env}: {self.size:,} weights, {how}>"

    def _end_if_worker(self) -> None:
        """The master has been through this block already. So a script for one process also runs under `mpirun`."""
        if not self.is_master:
            raise SystemExit(0)

    def _plan(self, weights: Any) -> Plan:
        if isinstance(weights, Candidates):  # Any worker can build those of our own optimizers.
            shape: tuple[int, ...] = weights.shape
            plan = weights.plan
        else:
            matrix = _floats(weights)
            shape = matrix.shape
            plan = MatrixPlan(matrix)
        if shape[1:] != (self.size,):
            hint = "; weights[None] makes one row a matrix" if shape == (self.size,) else ""
            raise UsageError(f"weights must have a row of {self.size:,} for each candidate, got shape {shape}{hint}")
        episodes = shape[0] * self._settings.rollout.episodes
        if episodes > LARGEST_POPULATION:
            raise UsageError(f"one call may have {LARGEST_POPULATION:,} episodes, got {episodes:,}")
        if isinstance(plan, MatrixPlan):
            _require_finite(plan.matrix)
        return plan

    def _job(self, plan: Plan, seed: int) -> RolloutJob:
        """With shared seeds, every row's k episodes begin with `reset(seed=k * seed)` and the seeds after that."""
        job = self._objective.job(plan)
        if job.shared_seed:
            return dataclasses.replace(job, seed=seed * job.repeats, purpose=None)
        return dataclasses.replace(job, seed=seed)


def _floats(weights: Any) -> Floats:
    """Without a copy, if they are float32 already."""
    array = to_numpy(weights) if library_of(weights) != "numpy" else weights
    if type(array) is not np.ndarray or array.dtype.kind != "f":
        array = validation.real_array("weights", array)
    with np.errstate(over="ignore"):
        return np.asarray(array, np.float32)


def _require_finite(matrix: Array) -> None:
    is_finite = np.isfinite(matrix).all(axis=1)
    if not is_finite.all():
        raise UsageError(f"row {is_finite.argmin()} of the weights holds NaN, or a number beyond the range of float32")
