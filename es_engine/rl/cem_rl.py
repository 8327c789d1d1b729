"""CEM-RL (Pourchot and Sigaud 2019): the cross-entropy method, in which half of the candidates take TD3's steps.

It is not an ask/tell optimizer, because its candidates change between being drawn and being ranked. The losses and the
gradient step are in actor_critic.py.
"""

from dataclasses import dataclass, field
from typing import Annotated, ClassVar

import numpy as np
from annotated_types import Interval

from es_engine.arrays import Array
from es_engine.cluster import Pool
from es_engine.rl.actor_critic import ActorCriticLearner, ActorCriticOptions, CriticCount
from es_engine.rl.learner import GenerationContext
from es_engine.rl.off_policy import OffPolicyState
from es_engine.rl.options import AboveZero, UpToThousand, ZeroOrMore, ZeroToOne
from es_engine.rl.replay_model import UpdateRatio
from es_engine.rl.sampling.exploration import Exploration
from es_engine.rl.sampling.job import SampleResult
from es_engine.rl.trainer import SinglePolicyTrainer, TrainerState, join_samples
from es_engine.search.trainer import Metrics
from es_engine.storage import Tree
from es_engine.storage.records import Stored
from es_engine.training.config.schema import Flat


@dataclass(frozen=True)
class CEMRLOptions(ActorCriticOptions):
    """CEM-RL's settings under [optimizer]. Those of the gradient step have TD3's defaults."""

    updates: UpdateRatio = 0.5
    critics: CriticCount = 2
    policy_delay: UpToThousand = 2
    target_noise: ZeroOrMore = 0.2
    priority_exponent: ZeroToOne = 0.0

    population: Annotated[int, Interval(ge=2, le=10_000)] = 10
    """Candidates in a generation. Each has an environment of its own."""
    sigma: AboveZero = 0.03
    """The first std of each weight. Its square is also the first floor that is added to the variances."""
    sigma_final: AboveZero = 0.003
    """The floor decays towards the square of this."""
    floor_decay: ZeroToOne = 0.95
    """The fraction of the floor's way that is left after each generation."""


@dataclass
class CEMRLState(OffPolicyState):
    """Adds the distribution of the candidates."""

    stored: ClassVar[Stored] = {**OffPolicyState.stored, "search": "distribution"}

    distribution: Tree = field(kw_only=True)


class CEMRL(ActorCriticLearner[CEMRLOptions]):
    """Takes the candidates' gradient steps, and keeps the distribution from which they are drawn."""

    options_class = CEMRLOptions
    state_class = CEMRLState
    default_settings: ClassVar[Flat] = {**ActorCriticLearner.default_settings, "eval_every": 3}

    def first_state(self, policy_weights: Array, rng: np.random.Generator) -> CEMRLState:
        distribution = first_distribution(policy_weights, self.options)
        return CEMRLState(**vars(super().first_state(policy_weights, rng)), distribution=distribution)

    def scheduled_exploration(self, timesteps: int) -> Exploration:
        return Exploration()  # The candidates differ enough.

    def train_candidates(
        self, state: CEMRLState, candidates: Array, steps: int, context: GenerationContext
    ) -> list[float]:
        """Make each candidate the actor in turn, for its part of the gradient steps. They change in place."""
        losses: list[float] = []
        for index in range(len(candidates)):
            state.networks = self.model.with_actor(state.networks, candidates[index].copy())
            own_steps = (steps + index) // len(candidates)  # these parts add up to `steps`
            losses += self.learn(state, own_steps, context)
            candidates[index] = state.networks["actor"]
        return losses


class CEMRLTrainer(SinglePolicyTrainer):
    """A generation draws candidates, trains the first half of them, runs them all, and moves towards the better half.

    The episodes of all candidates fill the replay buffer.
    """

    _learner: CEMRL

    @property
    def _envs(self) -> int:
        return int(self._options.population)

    def _run_generation(
        self, pool: Pool, state: TrainerState, contexts: dict[str, GenerationContext]
    ) -> tuple[SampleResult, Metrics]:
        learner = self._learner
        own: CEMRLState = state.learner_states[self._policy_name]
        context = contexts[self._policy_name]
        options = learner.options
        half = options.population // 2
        steps_due = learner.begin_learning(own, context)
        candidates = draw_candidates(own.distribution, options.population, context.rng)
        trained = half if steps_due else 0
        losses = learner.train_candidates(own, candidates[:trained], steps_due, context)

        job = self._sampling_job(state, candidates, [learner.exploration(own, state.timesteps)])
        results = job.map(pool, self._problem.runner_spec)
        sampled = join_samples(results)
        elites = _best_candidates(results, half)
        if len(elites) and not learner.acts_at_random(state.timesteps):
            own.distribution = next_distribution(own.distribution, candidates[elites], options)
        state.weights = own.distribution["centre"]

        return sampled, {
            "population": options.population,
            "sigma": float(np.sqrt(own.distribution["variance"].mean())),
            "gradient_elites": int(np.count_nonzero(elites < trained)),
            **learner.end_learning(own, losses),
            **learner.after_sampling(own, sampled.batches[0], sampled.steps, context),
        }


def first_distribution(weights: Array, options: CEMRLOptions) -> Tree:
    """A normal distribution with a variance for each weight (section 3.2). Checkpoints hold these keys."""
    return {"centre": weights, "variance": np.full(len(weights), options.sigma**2), "floor": options.sigma**2}


def draw_candidates(distribution: Tree, population: int, rng: np.random.Generator) -> Array:
    noise = rng.standard_normal((population, len(distribution["centre"])))
    candidates: Array = distribution["centre"] + np.sqrt(distribution["variance"]) * noise
    return candidates.astype(np.float32)


def next_distribution(distribution: Tree, elites: Array, options: CEMRLOptions) -> Tree:
    """Fit the distribution to the best candidates, which come best first."""
    weights = np.log((len(elites) + 1) / np.arange(1, len(elites) + 1))
    weights /= weights.sum()
    final_floor = min(options.sigma, options.sigma_final) ** 2
    floor = options.floor_decay * distribution["floor"] + (1 - options.floor_decay) * final_floor
    variance = weights @ np.square(elites - distribution["centre"]) + floor  # about the old centre
    return {"centre": (weights @ elites).astype(np.float32), "variance": variance, "floor": floor}


def _best_candidates(results: list[SampleResult], count: int) -> Array:
    """The indices of up to `count` candidates, best first. One with a failed episode is never among them."""
    fitness = np.full(len(results), -np.inf)
    for index, result in enumerate(results):
        if not result.results.failed.any():
            fitness[index] = result.results.fitness.mean()
    valid = np.count_nonzero(np.isfinite(fitness))
    return np.argsort(-fitness, kind="stable")[: min(count, valid)]
