"""The trainer for every ask/tell optimizer."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from es_engine.cluster import Pool
from es_engine.errors import EngineError, UsageError
from es_engine.optimizers import Optimizer
from es_engine.optimizers.base import LARGEST_POPULATION
from es_engine.optimizers.restarts import Stall
from es_engine.policies.filter import ObservationFilter
from es_engine.policies.policy_set import PolicySet
from es_engine.rollouts.job import RolloutJob
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults, episode_metrics
from es_engine.rollouts.seeds import Purpose, keys
from es_engine.search.trainer import Metrics
from es_engine.storage import Tree
from es_engine.training.config.schema import Settings
from es_engine.training.problem import Problem
from es_engine.training.trainer import PolicyTrainer

MOST_FAILED_GENERATIONS = 5
MOST_BATCHES = 64  # of a population that grows


class Evolution(PolicyTrainer):
    def __init__(self, algorithm: type[Optimizer], problem: Problem, settings: Settings) -> None:
        self._algorithm, self._problem, self._settings = algorithm, problem, settings
        self._filters = problem.policies.filters
        self._generation = self._timesteps = self._restarts = 0
        self._failures = 0  # generations in a row without a sound episode
        self._begin_search()
        self.options = self._optimizer.options
        self.width = self._optimizer.population * settings.rollout.episodes
        if self.width > LARGEST_POPULATION:
            raise UsageError(f"a generation may have {LARGEST_POPULATION:,} episodes, got {self.width:,}")
        if settings.rollout.behaviour and not callable(
            problem.runner_spec.env_factory.find(settings.rollout.behaviour)
        ):
            raise UsageError(f"rollout.behaviour must name a function, and {settings.rollout.behaviour} is none")
        if settings.rollout.min_steps and not algorithm.can_grow:
            raise UsageError(f"rollout.min_steps needs a population that can grow, and {settings.algorithm} has none")

    @property
    def policies(self) -> PolicySet:
        return self._problem.policies.at(self._optimizer.mean, self._filters)

    def start(self, pool: Pool) -> None:
        for table in self._optimizer.tables:
            pool.share(table)

    def collect(self, pool: Pool) -> EpisodeResults:
        rollout, optimizer = self._settings.rollout, self._optimizer
        limit = rollout.training_limit(self._problem.limit, self._timesteps)
        rules = (limit, rollout.reward_shift, rollout.reward_clip, self._settings.actions.noise)
        options = EpisodeOptions(self._filters, *rules, optimizer.uses_behaviour)
        job = functools.partial(
            RolloutJob,
            self._problem.runner,
            repeats=rollout.episodes,
            options=options,
            seed=self._settings.seed,
            purpose=Purpose.TRAINING,
            generation=self._generation,
            shared_seed=rollout.shared_seed,
            share=self._settings.filter.share,
        )
        results = job(optimizer.ask().plan).map(pool, self._problem.runner_spec)
        while results.lengths.sum() < rollout.min_steps and len(results) < MOST_BATCHES * self.width:
            more = job(optimizer.grow().plan, first=len(results)).map(pool, self._problem.runner_spec)
            results = EpisodeResults.join([results, more])
        return results

    def update(self, pool: Pool, collected: EpisodeResults) -> Metrics:
        optimizer, before = self._optimizer, self._optimizer.centre.copy()
        metrics = episode_metrics(collected, list(self._problem.policies))
        metrics |= {"population": len(optimizer.ask()), "sigma": float(optimizer.sigma)}
        fitness, behaviours = self._by_candidate(collected)
        if np.isnan(fitness).all():
            self._failures += 1
            if self._failures >= MOST_FAILED_GENERATIONS:
                raise EngineError(f"every candidate failed for {self._failures} generations: {collected.cause()}")
            optimizer.skip()
        else:
            self._failures = 0
            optimizer.parallel_map = (lambda job, count: pool.map(_Sum(job), count)) if pool.size > 1 else None
            optimizer.tell(fitness, behaviours=behaviours)
            self._filters = tuple(old.merged(rows) for old, rows in zip(self._filters, collected.moments, strict=True))
        metrics["update_size"] = math.sqrt(np.square(optimizer.centre - before).sum())
        if self._settings.restart.patience:
            if not self._failures and self._stalled(metrics):
                self._restarts += 1
                self._begin_search()
            metrics["restarts"] = self._restarts
        self._generation += 1
        self._timesteps += metrics["timesteps"]
        return metrics

    def state(self) -> Tree:
        return {
            "optimizer": self._optimizer.state(),
            "stall": self._stall.state(),
            "moments": [each.moments for each in self._filters],
            "generation": self._generation,
            "timesteps": self._timesteps,
            "restarts": self._restarts,
        }

    def load_state(self, tree: Tree) -> None:
        self._generation, self._timesteps, self._restarts = tree["generation"], tree["timesteps"], tree["restarts"]
        self._begin_search()
        self._optimizer.load_state(tree["optimizer"])
        self._stall.load_state(tree["stall"])
        pairs = zip(self._filters, tree["moments"], strict=True)
        self._filters = tuple(ObservationFilter(old.settings, moments) for old, moments in pairs)

    def close(self, pool: Pool) -> None:
        for table in self._optimizer.tables:
            pool.unshare(table)

    def _begin_search(self) -> None:
        seed = self._settings.seed
        if self._restarts:
            seed = int(keys(seed, Purpose.RESTART, self._restarts, [0])[0])
        start = self._problem.policies.weights
        self._optimizer = self._algorithm(start, seed=seed, direction="max", **self._settings.optimizer)
        self._stall = Stall(self._settings.restart)

    def _stalled(self, metrics: Metrics) -> bool:
        mean, full = metrics["return_mean"], self._problem.limit
        if mean < 0:  # costs add up as the episodes grow, which is no decline
            mean *= full / self._settings.rollout.training_limit(full, self._timesteps)
        return self._stall.stalled(mean, metrics["timesteps"])

    def _by_candidate(self, results: EpisodeResults) -> tuple[Any, Any]:
        """Each candidate's fitness, which is NaN if any of its episodes failed, and its mean behaviour."""
        rollout, wanted = self._settings.rollout, self._optimizer.uses_behaviour
        fitness, behaviours = np.where(results.failed, np.nan, results.fitness), results.behaviours
        if rollout.episodes > 1:
            grouped = fitness.reshape(-1, rollout.episodes)
            fitness = grouped.min(axis=1) if rollout.combine == "min" else grouped.mean(axis=1)
            behaviours = behaviours.reshape(*grouped.shape, -1).mean(axis=1) if behaviours.size else behaviours
        return fitness, behaviours if wanted else None


@dataclass(frozen=True)
class _Sum:
    """An optimizer's own arithmetic, as a job for the ranks."""

    job: Callable[[int, int], Any]

    def run(self, worker: object, start: int, stop: int) -> Any:
        return self.job(start, stop)
