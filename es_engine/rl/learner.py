"""What the trainers of all gradient learners share."""

import dataclasses
import functools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from es_engine.cluster import Pool
from es_engine.errors import EngineError, UsageError
from es_engine.optimizers.blas import one_thread
from es_engine.optimizers.candidates import MatrixPlan
from es_engine.optimizers.streams import generator
from es_engine.policies.filter import ObservationFilter
from es_engine.policies.policy_set import PolicySet
from es_engine.rl.networks import is_differentiable
from es_engine.rl.options import Options
from es_engine.rl.sampling.exploration import Exploration
from es_engine.rl.sampling.job import SampleResult, SamplingJob, check_steppable, shortfall
from es_engine.rollouts.results import EpisodeOptions, episode_metrics
from es_engine.search.trainer import Metrics
from es_engine.storage import Tree
from es_engine.training.config.schema import Settings
from es_engine.training.problem import Problem
from es_engine.training.trainer import PolicyTrainer

Own = TypeVar("Own", bound=Options)
_OF_ES = (
    "restart.",
    "actions.noise",
    "filter.share",
    *(f"rollout.{name}" for name in ("episodes", "combine", "min_steps", "behaviour")),
)


class Learning(PolicyTrainer, Generic[Own]):
    """The state is a tree whose arrays never change. `collect` does all the work on a copy, and `update` adopts that.

    So a stop is prompt however many gradient steps a generation has, and to rewind is to take up the old tree again.
    """

    def __init__(self, options: Own, problem: Problem, settings: Settings) -> None:
        _check(problem, settings)
        self._options, self._problem, self._settings = options, problem, settings
        self.options, self.width = dataclasses.asdict(options), options.width
        moments = [each.moments for each in problem.policies.filters]
        self._state: Tree = {"generation": 0, "timesteps": 0, "weights": problem.policies.weights, "moments": moments}
        self._state |= self._begin(generator(settings.seed, 0, "critic"))

    @abstractmethod
    def _begin(self, rng: np.random.Generator) -> Tree:
        """Build the learner, and return its part of the first state."""

    @abstractmethod
    def _advance(self, pool: Pool, state: Tree, rng: np.random.Generator) -> tuple[SampleResult, Metrics]:
        """Sample and learn, and replace entries of `state`. The filters are frozen meanwhile."""

    @property
    def policies(self) -> PolicySet:
        return self._problem.policies.at(self._state["weights"], self._filters(self._state))

    def collect(self, pool: Pool) -> tuple[Tree, Metrics]:
        state, rng = dict(self._state), generator(self._settings.seed, self._state["generation"], "learning")
        with one_thread:
            harvest, own = self._advance(pool, state, rng)
        metrics = episode_metrics(harvest.results, list(self._problem.policies)) | own
        metrics["update_size"] = float(np.sqrt(np.square(state["weights"] - self._state["weights"], dtype=float).sum()))
        pairs = zip(self._filters(state), harvest.results.moments, strict=True)
        state["moments"] = [old.merged(rows[rows[:, 0] > 0]).moments for old, rows in pairs]
        state["generation"] += 1
        state["timesteps"] += metrics["timesteps"]
        return state, metrics

    def update(self, pool: Pool, collected: tuple[Tree, Metrics]) -> Metrics:
        self._state, metrics = collected
        return metrics

    def state(self) -> Tree:
        return self._state

    def load_state(self, tree: Tree) -> None:
        self._state = tree

    def mark(self) -> Callable[[], None]:
        return functools.partial(setattr, self, "_state", self._state)

    def _filters(self, state: Tree) -> tuple[ObservationFilter, ...]:
        pairs = zip(self._problem.policies.filters, state["moments"], strict=True)
        return tuple(ObservationFilter(first.settings, moments) for first, moments in pairs)

    def _job(self, state: Tree, weights: Any, explorations: Sequence[Exploration]) -> SamplingJob:
        """Whole episodes, so that no checkpoint falls within one."""
        rollout = self._settings.rollout
        limit = rollout.training_limit(self._problem.limit, state["timesteps"])
        return SamplingJob(
            MatrixPlan(np.atleast_2d(weights)),
            EpisodeOptions(self._filters(state), limit, rollout.reward_shift, rollout.reward_clip),
            tuple(explorations),
            self._options.width,
            -(-self._options.steps // self._options.width),
            self._settings.seed,
            state["generation"],
            shared_seed=rollout.shared_seed,
        )

    @staticmethod
    def _joined(parts: Sequence[SampleResult]) -> SampleResult:
        harvest = SampleResult.join(parts)
        if not harvest.steps:
            raise EngineError(shortfall(harvest.results))
        return harvest

    def _check_finite(self, *arrays: Any) -> None:
        if not all(np.isfinite(array).all() for array in arrays):
            raise EngineError(
                f"{self._settings.algorithm} diverged: its weights or gradients are no longer finite. "
                "Lower the learning rates, or set rollout.reward_clip or optimizer.max_gradient_norm"
            )


def _check(problem: Problem, settings: Settings) -> None:
    check_steppable(settings.env, problem.env_info)
    name, defaults = settings.algorithm, Settings().flat()
    if not all(is_differentiable(policy.architecture.network) for policy in problem.policies.values()):
        raise UsageError(
            f"{name} trains plain dense networks, and the policy {settings.policy} is none; use linear or mlp, "
            "or an evolution strategy"
        )
    for key, value in settings.flat().items():
        if key.startswith(_OF_ES) and value != defaults[key]:
            raise UsageError(f"{key} is for evolution strategies, and {name} has no use for it; leave it out")
