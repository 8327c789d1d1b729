"""Episodes as an objective: a candidate is a policy's weights, and its fitness comes from the rewards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from es_engine.arrays import Array
from es_engine.cluster import Pool, StartedWork
from es_engine.errors import EngineError
from es_engine.optimizers import Plan
from es_engine.policies.filter import ObservationFilter
from es_engine.rollouts.job import RolloutJob
from es_engine.rollouts.moment_table import MomentTable, moment_budget
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults, episode_metrics
from es_engine.rollouts.seeds import Purpose
from es_engine.search.objective import Objective, Results
from es_engine.search.trainer import Metrics
from es_engine.storage import Tree
from es_engine.training.config.schema import Settings
from es_engine.training.input_sample import InputSample
from es_engine.training.problem import Problem

MOST_FAILED_GENERATIONS = 5  # in a row
MOST_BATCHES = 64  # of a population that grows


@dataclass(slots=True, kw_only=True)
class CandidateEpisodes(Results):
    """Each candidate's fitness, and the episodes that it comes from."""

    episodes: EpisodeResults  # without their moments
    moments: list[MomentTable]  # one for each policy
    inputs: InputSample | None = None  # in a generation after which the whitening is fitted again


class _Conditions(NamedTuple):
    """What a generation's episodes take from the moment at which it begins."""

    filters: tuple[ObservationFilter, ...]
    step_limit: int


class EpisodeObjective(Objective):
    """Runs each candidate's episodes, and keeps the observation filters, which are frozen within a generation."""

    def __init__(self, problem: Problem, settings: Settings, *, batch_episodes: int, wants_behaviours: bool) -> None:
        """`batch_episodes` is the number of episodes for one population."""
        self._problem = problem
        self._settings = settings
        self._batch_episodes = batch_episodes
        self._wants_behaviours = wants_behaviours
        self.filters = problem.policies.filters
        self.failed_generations = 0  # in a row, in which every candidate failed
        self._generation = 0
        self._timesteps = 0
        self._in_flight: list[_Conditions] = []  # with overlap: of the generations that have begun, the oldest first

    @property
    def step_limit(self) -> int:
        """The most steps of an episode in the generation that ends next. It may grow during a run."""
        return self._conditions(ahead=0).step_limit

    def evaluate(self, pool: Pool, plan: Plan, earlier: Results | None) -> CandidateEpisodes:
        job = self.job(plan, first=0 if earlier is None else len(_episodes_of(earlier)))
        return self._gathered(pool, job.map_in_parts(pool, self._problem.runner_spec), earlier)

    def begin(self, pool: Pool, plan: Plan, earlier_sizes: Sequence[int]) -> StartedWork[Results]:
        ahead = len(earlier_sizes)
        if ahead == len(self._in_flight):  # After a resume, the checkpoint has given them.
            self._in_flight.append(self._conditions(ahead))
        started = self.job(plan, ahead=ahead).start_in_parts(pool, self._problem.runner_spec)
        return StartedWork(lambda: self._gathered(pool, started.finish(), earlier=None), started.cancel)

    def forget_in_flight(self) -> None:
        self._in_flight.clear()

    def wants_more(self, results: Results) -> bool:
        episodes = _episodes_of(results)
        has_room = len(episodes) < MOST_BATCHES * self._batch_episodes
        return has_room and bool(episodes.lengths.sum() < self._settings.rollout.min_steps)

    def record(self, results: Results) -> bool:
        episodes = _episodes_of(results)
        self._generation += 1
        del self._in_flight[:1]
        self._timesteps += _steps_of(results)
        if np.isnan(results.fitness).all():
            self.failed_generations += 1
            if self.failed_generations >= MOST_FAILED_GENERATIONS:
                raise EngineError(
                    f"every candidate failed for {self.failed_generations} generations: {episodes.cause()}"
                )
            return False
        self.failed_generations = 0
        pairs = zip(self.filters, _moments_of(results), strict=True)
        self.filters = tuple(table.merged_into(old) for old, table in pairs)
        return True

    def metrics(self, results: Results) -> Metrics:
        metrics = episode_metrics(_episodes_of(results), list(self._problem.policies))
        metrics["timesteps"] = _steps_of(results)
        return metrics

    def state(self) -> Tree:
        tree = {"moments": _moments(self.filters), "generation": self._generation, "timesteps": self._timesteps}
        if self._in_flight:
            tree["in_flight"] = [{"moments": _moments(filters), "limit": limit} for filters, limit in self._in_flight]
        return tree

    def load_state(self, tree: Tree) -> None:
        self._generation = tree["generation"]
        self._timesteps = tree["timesteps"]
        self.filters = self._filters_with(tree["moments"])
        in_flight = tree.get("in_flight", ())
        self._in_flight = [_Conditions(self._filters_with(each["moments"]), each["limit"]) for each in in_flight]

    def job(self, plan: Plan, first: int = 0, ahead: int = 0) -> RolloutJob:
        """The job for the plan's episodes from number `first` on. `ahead` generations are running before this one."""
        conditions = self._conditions(ahead)
        settings = self._settings
        options = EpisodeOptions(
            filters=conditions.filters,
            limit=conditions.step_limit,
            shift=settings.rollout.reward_shift,
            clip=settings.rollout.reward_clip,
            noise=settings.actions.noise,
            behaviours=self._wants_behaviours,
        )
        return RolloutJob(
            runner=self._problem.runner,
            plan=plan,
            repeats=settings.rollout.episodes,
            options=options,
            seed=settings.seed,
            purpose=Purpose.TRAINING,
            generation=self._generation + ahead,
            first=first,
            shared_seed=settings.rollout.shared_seed,
            filter_fraction=settings.filter.share,
        )

    def fitness(self, episodes: EpisodeResults) -> Array:
        """A candidate's fitness is NaN if any of its episodes failed."""
        rollout = self._settings.rollout
        fitness: Array = np.where(episodes.failed, np.nan, episodes.fitness)
        if rollout.episodes > 1:
            by_candidate = fitness.reshape(-1, rollout.episodes)
            fitness = by_candidate.min(axis=1) if rollout.combine == "min" else by_candidate.mean(axis=1)
        return fitness

    def _conditions(self, ahead: int) -> _Conditions:
        if ahead < len(self._in_flight):
            return self._in_flight[ahead]
        return _Conditions(self.filters, self._settings.rollout.training_limit(self._problem.limit, self._timesteps))

    def _filters_with(self, moments: Sequence[Array]) -> tuple[ObservationFilter, ...]:
        return tuple(old.with_moments(each) for old, each in zip(self.filters, moments, strict=True))

    def _gathered(self, pool: Pool, new_parts: Iterator[EpisodeResults], earlier: Results | None) -> CandidateEpisodes:
        if earlier is None:
            parts = []
            tables = [MomentTable(moment_budget(pool.size)) for _ in self.filters]
        else:
            parts = [_episodes_of(earlier)]
            tables = _moments_of(earlier)
        for part in new_parts:
            for table, rows in zip(tables, part.moments, strict=True):
                table.add(rows)
            part.drop_moments()
            parts.append(part)
        episodes = EpisodeResults.join(parts)
        return CandidateEpisodes(self.fitness(episodes), self._behaviours(episodes), episodes=episodes, moments=tables)

    def _behaviours(self, episodes: EpisodeResults) -> Array | None:
        """A candidate's behaviour is the mean over its episodes."""
        if not self._wants_behaviours:
            return None
        repeats = self._settings.rollout.episodes
        behaviours: Array = episodes.behaviours
        if repeats > 1 and behaviours.size:
            behaviours = behaviours.reshape(len(episodes) // repeats, repeats, -1).mean(axis=1)
        return behaviours


def _moments(filters: Sequence[ObservationFilter]) -> list[Array]:
    return [each.moments for each in filters]


def _episodes_of(results: Results) -> EpisodeResults:
    assert isinstance(results, CandidateEpisodes)
    return results.episodes


def _steps_of(results: Results) -> int:
    assert isinstance(results, CandidateEpisodes)
    steps = int(results.episodes.lengths.sum())
    return steps if results.inputs is None else steps + results.inputs.steps


def _moments_of(results: Results) -> list[MomentTable]:
    assert isinstance(results, CandidateEpisodes)
    return results.moments
