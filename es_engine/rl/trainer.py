"""The trainer of the gradient learners: it samples episodes, and gives each policy's steps to that policy's learner."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from es_engine.arrays import Array
from es_engine.cluster import Pool, one_thread
from es_engine.errors import UsageError
from es_engine.optimizers.candidates import MatrixPlan
from es_engine.optimizers.streams import generator
from es_engine.policies.filter import ObservationFilter
from es_engine.policies.policy_set import PolicySet
from es_engine.rl.assignment import assign_learners, check_settings, with_default_options
from es_engine.rl.learner import GenerationContext
from es_engine.rl.off_policy import OffPolicyLearner
from es_engine.rl.sampling.exploration import Exploration
from es_engine.rl.sampling.job import SampleResult, SamplingJob, check_steppable, too_many_failures
from es_engine.rollouts.results import EpisodeOptions, episode_metrics
from es_engine.search.trainer import Metrics
from es_engine.storage import Tree
from es_engine.storage.records import Stored, stored_attributes, stored_values
from es_engine.training.algorithms import find_algorithm
from es_engine.training.config.schema import Settings
from es_engine.training.problem import Problem
from es_engine.training.trainer import PolicyTrainer


@dataclass
class TrainerState:
    """All that changes in a run. Its fields are replaced, never changed in place."""

    stored: ClassVar[Stored] = {
        "generation": "generation",
        "timesteps": "timesteps",
        "weights": "weights",
        "moments": "filter_moments",
    }

    weights: Array  # of all policies, as they are evaluated and saved
    filter_moments: list[Array]  # one for each policy
    learner_states: dict[str, Any]  # by the name of the policy
    generation: int = 0
    timesteps: int = 0


class LearnerTrainer(PolicyTrainer):
    """Trains each policy by its own learner, from the same episodes. A frozen policy has none, and does not explore.

    `collect` does all the work on a copy of the state, and `update` only adopts that copy. So a stop never waits for
    the gradient steps, and going back a generation means keeping the old state.
    """

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self._problem = problem
        self._settings = settings
        self._options = find_algorithm(settings.algorithm).cls.options_class(**settings.optimizer)
        check_steppable(settings.env, problem.env_info)
        check_settings(settings)
        policies = problem.policies
        self._learners = assign_learners(policies, settings)
        self.options = dataclasses.asdict(self._options)
        self.learner_table = with_default_options(settings, self._learners)
        self.width = self._envs

        rng = generator(settings.seed, 0, "critic")
        learner_states = {name: each.first_state(policies[name].weights, rng) for name, each in self._learners.items()}
        self._state = TrainerState(policies.weights, [each.moments for each in policies.filters], learner_states)

    @property
    def policies(self) -> PolicySet:
        return self._problem.policies.at(self._state.weights, self._filters(self._state))

    def collect(self, pool: Pool) -> tuple[TrainerState, Metrics]:
        state = copy.copy(self._state)
        state.learner_states = {name: copy.copy(own) for name, own in state.learner_states.items()}
        rng = generator(self._settings.seed, state.generation, "learning")
        contexts = {
            name: GenerationContext(observation_filter, state.timesteps, rng)
            for name, observation_filter in zip(self._problem.policies, self._filters(state), strict=True)
        }
        with one_thread:
            sampled, own_metrics = self._run_generation(pool, state, contexts)

        sampled.results.leave_out_of_returns([name not in self._learners for name in self._problem.policies])
        metrics = episode_metrics(sampled.results, list(self._problem.policies)) | own_metrics
        change = state.weights - self._state.weights
        metrics["update_size"] = float(np.sqrt(np.square(change, dtype=float).sum()))
        state.filter_moments = self._merged_moments(state, sampled)
        state.generation += 1
        state.timesteps += metrics["timesteps"]
        return state, metrics

    def update(self, pool: Pool, collected: tuple[TrainerState, Metrics]) -> Metrics:
        state, metrics = collected
        self._adopt(state)
        return metrics

    def state(self) -> Tree:
        """A single off-policy learner's keys stand beside the trainer's. Any other learners are stored in a list."""
        tree = stored_values(self._state, self._state.stored)
        trees = [learner.tree(self._state.learner_states[name]) for name, learner in self._learners.items()]
        first, *others = self._learners.values()
        is_flat = isinstance(first, OffPolicyLearner) and not others
        return tree | (trees[0] if is_flat else {"learners": trees})

    def load_state(self, tree: Tree) -> None:
        pairs = zip(self._learners.items(), tree.get("learners", [tree]), strict=True)
        learner_states = {name: learner.load(own) for (name, learner), own in pairs}
        fields = stored_attributes(tree, self._state.stored)
        self._adopt(dataclasses.replace(self._state, learner_states=learner_states, **fields))

    def mark(self) -> Callable[[], None]:
        return functools.partial(self._adopt, self._state)

    def _run_generation(
        self, pool: Pool, state: TrainerState, contexts: dict[str, GenerationContext]
    ) -> tuple[SampleResult, Metrics]:
        """Sample, learn, and replace fields of `state`. Return what was sampled, and the learners' own metrics."""
        names = list(self._problem.policies)
        explorations = dict.fromkeys(names, Exploration())
        metrics: dict[str, Metrics] = {}
        for name, learner in self._learners.items():
            metrics[name] = learner.before_sampling(state.learner_states[name], contexts[name])
            explorations[name] = learner.exploration(state.learner_states[name], state.timesteps)

        job = self._sampling_job(state, self._learnt_weights(state), list(explorations.values()))
        sampled = join_samples(job.map(pool, self._problem.runner_spec))

        for name, learner in self._learners.items():
            batch = sampled.batches[names.index(name)]
            if len(batch):  # Otherwise none of this policy's agents took a step.
                metrics[name] |= learner.after_sampling(
                    state.learner_states[name], batch, sampled.steps, contexts[name]
                )
        state.weights = self._learnt_weights(state)
        if len(names) == 1:
            return sampled, metrics[names[0]]
        return sampled, {f"{key}/{name}": value for name, own in metrics.items() for key, value in own.items()}

    @property
    def _envs(self) -> int:
        """The number of environments that sample."""
        return int(self._options.envs)

    def _adopt(self, state: TrainerState) -> None:
        self._state = state

    def _learnt_weights(self, state: TrainerState) -> Array:
        weights = {name: policy.weights for name, policy in self._problem.policies.items()}
        for name, learner in self._learners.items():
            weights[name] = learner.policy_weights(state.learner_states[name])
        return np.concatenate(list(weights.values()))

    def _filters(self, state: TrainerState) -> tuple[ObservationFilter, ...]:
        pairs = zip(self._problem.policies.filters, state.filter_moments, strict=True)
        return tuple(first.with_moments(moments) for first, moments in pairs)

    def _merged_moments(self, state: TrainerState, sampled: SampleResult) -> list[Array]:
        """The filters' moments once they include the sampled observations. Those of a frozen policy do not change."""
        merged = []
        for name, old, rows in zip(self._problem.policies, self._filters(state), sampled.results.moments, strict=True):
            counts = rows[:, 0]
            merged.append(old.merged(rows[counts > 0]).moments if name in self._learners else old.moments)
        return merged

    def _sampling_job(self, state: TrainerState, weights: Array, explorations: Sequence[Exploration]) -> SamplingJob:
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


class SinglePolicyTrainer(LearnerTrainer):
    """The base of the algorithms that have a generation of their own, around one off-policy learner."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        if len(problem.policies) > 1:
            raise UsageError(
                f"{settings.algorithm} trains one policy, and these agents have {len(problem.policies)}; "
                "use ppo, dqn, ddpg or td3"
            )
        super().__init__(problem, settings)
        ((self._policy_name, learner),) = self._learners.items()
        assert isinstance(learner, OffPolicyLearner)
        self._learner = learner


def join_samples(parts: Sequence[SampleResult]) -> SampleResult:
    """The results of several environments as one. It is an error if none of them has a step to learn from."""
    sampled = SampleResult.join(parts)
    if not sampled.steps:
        raise too_many_failures(sampled.results)
    return sampled
