"""Evolution on a policy's weights: the trainer for every ask/tell optimizer in `train`."""

import warnings

import numpy as np

from es_engine.arrays import Array
from es_engine.cluster import Pool
from es_engine.errors import UsageError
from es_engine.optimizers import Optimizer, Plan, has_gained
from es_engine.optimizers.abilities import checked_overlap
from es_engine.optimizers.base import LARGEST_POPULATION
from es_engine.optimizers.for_engine import (
    overlap_of,
)
from es_engine.optimizers.restarts import StallDetector, restart
from es_engine.policies.policy_set import PolicySet
from es_engine.rollouts.seeds import Purpose, keys
from es_engine.search.evolution import Evolution
from es_engine.search.objective import Results
from es_engine.search.trainer import Metrics
from es_engine.storage import Tree
from es_engine.training.config.schema import Settings
from es_engine.training.input_sample import sample_inputs
from es_engine.training.objective import CandidateEpisodes, EpisodeObjective
from es_engine.training.problem import Problem
from es_engine.training.trainer import PolicyTrainer
from es_engine.training.whitening import Whitening, check_whitening

_TIED_GENERATIONS = 5  # in a row, before the warning
_GENERATIONS_PER_WHITENING = 10


class PolicyEvolution(Evolution, PolicyTrainer):
    """An optimizer on the objective of episodes. It restarts a search that has stalled, as `[restart]` says."""

    def __init__(self, algorithm: type[Optimizer], problem: Problem, settings: Settings) -> None:
        options = dict(settings.optimizer)
        if checked_overlap(algorithm, settings.overlap):
            options["overlap"] = settings.overlap
        optimizer = algorithm(problem.policies.weights, seed=settings.seed, direction="max", **options)
        self.options = optimizer.options
        self.width = optimizer.population * settings.rollout.episodes
        _check(algorithm, problem, settings, self.width)
        self._episodes = EpisodeObjective(
            problem, settings, batch_episodes=self.width, wants_behaviours=optimizer.uses_behaviour
        )
        super().__init__(optimizer, self._episodes)
        self._problem = problem
        self._settings = settings
        self._stall_detector = StallDetector(settings.restart)
        self._restarts = 0
        self._whitening: Whitening | None = None  # None until it is first fitted
        self._whitenings_in_flight: list[Whitening | None] = []  # with overlap: as each generation began
        self._tied_generations = 0
        self._has_warned_of_ties = False

    @property
    def policies(self) -> PolicySet:
        weights = self.optimizer.mean
        if self._whitening is not None:
            self._whitening.transform.apply(weights[None])
        return self._problem.policies.at(weights, self._episodes.filters)

    def collect(self, pool: Pool) -> Results:
        results = super().collect(pool)
        assert isinstance(results, CandidateEpisodes)
        if self._settings.whitening and (self.optimizer.generation + 1) % _GENERATIONS_PER_WHITENING == 0:
            job = self._episodes.job(self._for_objective(self.optimizer.ask().plan))
            results.inputs = sample_inputs(pool, self._problem.runner_spec, job, results.episodes.lengths.mean())
        return results

    def update(self, pool: Pool, collected: Results) -> Metrics:
        step_limit = self._episodes.step_limit  # of this generation, before the update moves it on
        metrics = super().update(pool, collected)
        del self._whitenings_in_flight[:1]
        self._warn_of_ties(collected.fitness)
        assert isinstance(collected, CandidateEpisodes)
        if collected.inputs is not None and len(collected.inputs.rows):
            whitening = self._whitening or Whitening.none(self._problem.policies)
            self._whitening = whitening.fitted(collected.inputs.rows, self._settings.whitening, self.optimizer.mean)
        if self._settings.restart.patience:
            if not self._episodes.failed_generations and self._has_stalled(metrics, step_limit):
                self._restart(self._restarts + 1)
            metrics["restarts"] = self._restarts
        if overlap_of(self.optimizer):  # now, so that the ranks have work during an evaluation and a checkpoint
            self._start_generations(pool)
        return metrics

    def state(self) -> Tree:
        own = {"optimizer": self.optimizer.state(), "stall": self._stall_detector.state(), "restarts": self._restarts}
        if self._whitening is not None:
            own["whitening"] = self._whitening.tree()
        if self._whitenings_in_flight:
            own["whitenings_in_flight"] = [None if each is None else each.tree() for each in self._whitenings_in_flight]
        return own | self._episodes.state()

    def load_state(self, tree: Tree) -> None:
        self._restart(tree["restarts"])  # for the seed, which the optimizer's state does not hold
        self.optimizer.load_state(tree["optimizer"])
        self._stall_detector.load_state(tree["stall"])
        self._episodes.load_state(tree)
        if "whitening" in tree:
            self._whitening = Whitening.from_tree(tree["whitening"])
        self._whitenings_in_flight = [
            None if each is None else Whitening.from_tree(each) for each in tree.get("whitenings_in_flight", ())
        ]

    def _for_objective(self, plan: Plan, ahead: int = 0) -> Plan:
        whitening = self._whitening
        if overlap_of(self.optimizer):
            if ahead == len(self._whitenings_in_flight):  # After a resume, the checkpoint has given it.
                self._whitenings_in_flight.append(whitening)
            whitening = self._whitenings_in_flight[ahead]
        return plan if whitening is None else whitening.plan(plan)

    def _restart(self, number: int) -> None:
        """Begin search number `number`, where 0 is the run's first. Each has a seed of its own."""
        seed = self._settings.seed
        if number > 0:
            seed = int(keys(seed, Purpose.RESTART, number, [0])[0])
        restart(self.optimizer, self._problem.policies.weights, seed, keep=["_revision"])
        self._stall_detector = StallDetector(self._settings.restart)
        self._restarts = number
        self._whitening = None
        self._whitenings_in_flight = []
        self._episodes.forget_in_flight()

    def _warn_of_ties(self, fitness: Array) -> None:
        """Ties are no fault where the search has worked its way up to them, as on a task that it has solved."""
        optimizer = self.optimizer
        rivals = fitness.reshape(-1, 2 if optimizer.mirrored else len(fitness))  # only these are compared
        is_tied = not optimizer.uses_behaviour and np.all(rivals == rivals[:, :1])
        self._tied_generations = self._tied_generations + 1 if is_tied else 0
        # If the return depends only on the seed, a lucky generation looks like a gain.
        has_learnt = has_gained(optimizer) and self._tied_generations < optimizer.generation
        if self._tied_generations >= _TIED_GENERATIONS and not has_learnt and not self._has_warned_of_ties:
            self._has_warned_of_ties = True
            warnings.warn(
                f"the candidates have tied for {self._tied_generations} generations, and equal returns give the "
                "search no direction; check that the reward depends on the actions, raise sigma, or try nsr-es",
                RuntimeWarning,
                stacklevel=2,
            )

    def _has_stalled(self, metrics: Metrics, step_limit: int) -> bool:
        mean_return = metrics["return_mean"]
        if mean_return < 0:  # longer episodes add up more costs, which does not mean that the policy is worse
            mean_return *= self._problem.limit / step_limit
        return self._stall_detector.stalled(mean_return, metrics["timesteps"])


def _check(algorithm: type[Optimizer], problem: Problem, settings: Settings, episodes: int) -> None:
    """Refuse the settings that this algorithm cannot honour. `episodes` is their number in a generation."""
    rollout = settings.rollout
    if episodes > LARGEST_POPULATION:
        raise UsageError(f"a generation may have {LARGEST_POPULATION:,} episodes, got {episodes:,}")
    if rollout.behaviour and not callable(problem.runner_spec.env_factory.find(rollout.behaviour)):
        raise UsageError(f"rollout.behaviour must name a function, and {rollout.behaviour} is none")
    if settings.whitening:
        check_whitening(problem.policies, settings)
    if rollout.min_steps and settings.overlap:
        raise UsageError("overlap needs generations of a known size; leave it out, or give --set rollout.min_steps=0")
    if rollout.min_steps and not algorithm.can_grow:
        raise UsageError(f"rollout.min_steps needs a population that can grow, and {settings.algorithm} has none")
