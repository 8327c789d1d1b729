"""The base class of the gradient learners: their state, their sampling job, and the settings that they accept."""

import copy
import dataclasses
import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

import numpy as np

from es_engine.arrays import Array
from es_engine.cluster import Pool, one_thread
from es_engine.errors import EngineError, UsageError
from es_engine.optimizers.candidates import MatrixPlan
from es_engine.optimizers.streams import generator
from es_engine.policies.filter import ObservationFilter
from es_engine.policies.policy_set import PolicySet
from es_engine.rl.networks import is_differentiable
from es_engine.rl.options import LearnerOptions
from es_engine.rl.sampling.exploration import Exploration
from es_engine.rl.sampling.job import SampleResult, SamplingJob, check_steppable, too_many_failures
from es_engine.rollouts.results import EpisodeOptions, episode_metrics
from es_engine.search.trainer import Metrics
from es_engine.storage import Tree
from es_engine.storage.records import Stored, stored_values
from es_engine.training.config.schema import OPEN_TABLES, Flat, Settings
from es_engine.training.problem import Problem
from es_engine.training.trainer import PolicyTrainer


@dataclass
class LearnerState:
    """All that a learner has learnt. Its fields are replaced, never changed in place, so a shallow copy is enough."""

    stored: ClassVar[Stored] = {
        "generation": "generation",
        "timesteps": "timesteps",
        "weights": "weights",
        "moments": "filter_moments",
    }

    weights: Array  # of all policies, as they are evaluated and saved
    filter_moments: list[Array]  # one for each policy
    generation: int = 0
    timesteps: int = 0


OptionsT = TypeVar("OptionsT", bound=LearnerOptions)
StateT = TypeVar("StateT", bound=LearnerState)


class Learner(PolicyTrainer, Generic[OptionsT, StateT]):
    """A trainer that follows gradients. A subclass fills in its part of the first state, and defines a generation.

    `collect` does all the work on a copy of the state, and `update` only adopts that copy. So a stop never waits for
    the gradient steps, and going back a generation means keeping the old state.
    """

    options_class: type[OptionsT]
    state_class: type[StateT]

    # The settings of a run where no preset applies.
    default_settings: ClassVar[Flat] = {"policy": "mlp:64,64", "compile": False}

    # The settings in tables that the learner obeys. Any other one must be left at its default.
    used_settings: ClassVar[dict[str, tuple[str, ...]]] = {
        "network": ("activation", "bias", "reference_batch"),
        "actions": ("squash", "bins"),
        "filter": ("enabled", "floor", "clip", "cutoff", "robust"),
        "rollout": (
            "max_steps",
            "first_max_steps",
            "growth_steps",
            "reward_shift",
            "reward_clip",
            "shared_seed",
            "timeout",
            "on_error",
        ),
    }

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self._problem = problem
        self._settings = settings
        self._options = self.options_class(**settings.optimizer)
        self._check_problem()
        self._check_settings()
        self.options = dataclasses.asdict(self._options)
        self.width = self._envs
        moments = [observation_filter.moments for observation_filter in problem.policies.filters]
        self._state = self.state_class(weights=problem.policies.weights, filter_moments=moments)
        self._critic_rng = generator(settings.seed, 0, "critic")  # for the critics' first weights

    @classmethod
    def option_names(cls) -> list[str]:
        """The keys that the learner takes under [optimizer]."""
        return [field.name for field in dataclasses.fields(cls.options_class)]

    @property
    @abstractmethod
    def _envs(self) -> int:
        """The number of environments that sample."""

    @abstractmethod
    def _run_generation(self, pool: Pool, state: StateT, rng: np.random.Generator) -> tuple[SampleResult, Metrics]:
        """Sample, learn, and replace fields of `state`. Return what was sampled, and the algorithm's own metrics."""

    @property
    def policies(self) -> PolicySet:
        return self._problem.policies.at(self._state.weights, self._filters(self._state))

    def collect(self, pool: Pool) -> tuple[StateT, Metrics]:
        state = copy.copy(self._state)
        rng = generator(self._settings.seed, state.generation, "learning")
        with one_thread:
            sampled, own_metrics = self._run_generation(pool, state, rng)

        metrics = episode_metrics(sampled.results, list(self._problem.policies)) | own_metrics
        change = state.weights - self._state.weights
        metrics["update_size"] = float(np.sqrt(np.square(change, dtype=float).sum()))
        state.filter_moments = self._merged_moments(state, sampled)
        state.generation += 1
        state.timesteps += metrics["timesteps"]
        return state, metrics

    def update(self, pool: Pool, collected: tuple[StateT, Metrics]) -> Metrics:
        state, metrics = collected
        self._adopt(state)
        return metrics

    def state(self) -> Tree:
        return stored_values(self._state, self._state.stored)

    def load_state(self, tree: Tree) -> None:
        state = copy.copy(self._state)
        for key, attribute in state.stored.items():
            setattr(state, attribute, tree[key])
        self._adopt(state)

    def mark(self) -> Callable[[], None]:
        return functools.partial(self._adopt, self._state)

    def _adopt(self, state: StateT) -> None:
        self._state = state

    def _filters(self, state: StateT) -> tuple[ObservationFilter, ...]:
        """Each policy's observation filter. They do not change within a generation."""
        pairs = zip(self._problem.policies.filters, state.filter_moments, strict=True)
        return tuple(first.with_moments(moments) for first, moments in pairs)

    def _merged_moments(self, state: StateT, sampled: SampleResult) -> list[Array]:
        """The filters' moments once they include the observations that were sampled."""
        merged = []
        for observation_filter, episode_moments in zip(self._filters(state), sampled.results.moments, strict=True):
            counts = episode_moments[:, 0]
            merged.append(observation_filter.merged(episode_moments[counts > 0]).moments)
        return merged

    def _sampling_job(self, state: StateT, weights: Array, explorations: Sequence[Exploration]) -> SamplingJob:
        """A job of whole episodes, so that no checkpoint falls within one.

        `weights` is one vector for all environments, or a row for each. There is one exploration for each policy.
        """
        rollout = self._settings.rollout
        step_limit = rollout.training_limit(self._problem.limit, state.timesteps)
        return SamplingJob(
            plan=MatrixPlan(np.atleast_2d(weights)),
            options=EpisodeOptions(self._filters(state), step_limit, rollout.reward_shift, rollout.reward_clip),
            explorations=tuple(explorations),
            envs=self._envs,
            steps=math.ceil(self._options.steps / self._envs),
            seed=self._settings.seed,
            generation=state.generation,
            shared_seed=rollout.shared_seed,
        )

    def _sample(
        self, pool: Pool, state: StateT, weights: Array, explorations: Sequence[Exploration]
    ) -> list[SampleResult]:
        """Run the sampling job on the pool, and return each environment's result."""
        return self._sampling_job(state, weights, explorations).map(pool, self._problem.runner_spec)

    def _check_finite(self, arrays: Iterable[Array]) -> None:
        if not all(np.isfinite(array).all() for array in arrays):
            raise EngineError(
                f"{self._settings.algorithm} diverged: its weights or gradients are no longer finite. "
                "Lower the learning rates, or set rollout.reward_clip or optimizer.max_gradient_norm"
            )

    def _check_problem(self) -> None:
        settings = self._settings
        check_steppable(settings.env, self._problem.env_info)
        if not all(is_differentiable(policy.architecture.network) for policy in self._problem.policies.values()):
            raise UsageError(
                f"{settings.algorithm} trains plain dense networks, and the policy {settings.policy} is none; "
                "use linear or mlp, or an evolution strategy"
            )

    def _check_settings(self) -> None:
        """Refuse a setting that the learner would silently ignore."""
        defaults = Settings().flat()
        for key, value in self._settings.flat().items():
            table, _, name = key.partition(".")
            is_of_run = not name and key not in ("whitening", "overlap")
            if is_of_run or table in OPEN_TABLES:  # the open tables belong to the environment and `options_class`
                continue
            if name not in self.used_settings.get(table, ()) and value != defaults.get(key):
                raise UsageError(
                    f"{key} is for evolution strategies, and {self._settings.algorithm} has no use for it; leave it out"
                )


def join_samples(parts: Sequence[SampleResult]) -> SampleResult:
    """The results of several environments as one. It is an error if none of them has a step to learn from."""
    sampled = SampleResult.join(parts)
    if not sampled.steps:
        raise too_many_failures(sampled.results)
    return sampled
