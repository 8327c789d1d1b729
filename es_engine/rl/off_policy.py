"""The base class of the learners with a replay buffer: it fills the buffer, and takes gradient steps from it."""

from dataclasses import dataclass, field
from typing import ClassVar, TypeVar

import numpy as np

from es_engine.errors import UsageError
from es_engine.optimizers.schedules import Schedule
from es_engine.policies.policy import Policy
from es_engine.rl.actor_critic import ActorCritic, ActorCriticOptions, filter_observations
from es_engine.rl.gradient_steps import CompiledSteps, NamedTensors
from es_engine.rl.learner import Learner, LearnerState
from es_engine.rl.replay_buffer import ReplayBuffer, Transitions, n_step_transitions
from es_engine.rl.sampling.exploration import ActionNoise, Exploration
from es_engine.rl.sampling.job import SampleResult
from es_engine.search.trainer import Metrics
from es_engine.storage import Tree, keys
from es_engine.storage.records import Stored
from es_engine.training.config.schema import Flat, Settings
from es_engine.training.problem import Problem

_RANDOM_ACTIONS = ActionNoise(0.0, uniform=True)


@dataclass
class OffPolicyState(LearnerState):
    """Adds the networks, and all of the replay buffer but its contents, which are too large to copy."""

    stored: ClassVar[Stored] = {
        **LearnerState.stored,
        "networks": "networks",
        keys.REPLAY_INDEX: "buffer_index",
        "fresh": "pending_transitions",
        "owed": "update_debt",
        "gradient_steps": "gradient_steps",
    }

    networks: NamedTensors = field(default_factory=dict)
    buffer_index: Tree = field(default_factory=dict)
    pending_transitions: Transitions | None = None  # sampled, and not yet in the buffer
    update_debt: float = 0.0  # the gradient steps that the sampled steps call for, and that are not yet taken
    gradient_steps: int = 0


ActorCriticOptionsT = TypeVar("ActorCriticOptionsT", bound=ActorCriticOptions)
OffPolicyStateT = TypeVar("OffPolicyStateT", bound=OffPolicyState)


class OffPolicyLearner(Learner[ActorCriticOptionsT, OffPolicyStateT]):
    """Trains one `ActorCritic` from a replay buffer.

    A generation calls `_begin_generation`, learns, samples, and calls `_end_generation`. It samples last, so the policy
    that it leaves is the one that it has just tried. Its transitions go into the buffer in the next generation.
    """

    default_settings: ClassVar[Flat] = {
        **Learner.default_settings,
        "actions.squash": "tanh",
        "network.activation": "relu",
        "eval_every": 10,  # an evaluation costs little beside the gradient steps of ten generations
    }

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        options = self._options
        policy = _only_policy(problem, settings.algorithm)
        _check_actions(policy, settings.algorithm)
        observation_size = policy.architecture.observations.size
        action_size = policy.architecture.actions.outputs

        self._actor_critic = ActorCritic(policy.architecture, options)
        self._buffer = ReplayBuffer(options.buffer_size, observation_size, action_size, options.priority_exponent)
        self._steps = CompiledSteps(
            self._actor_critic.step,
            inputs_per_step=2 * options.batch_size * observation_size,  # a transition has two observations
            report_size=1 + options.batch_size,
        )
        self._state.networks = self._actor_critic.first_networks(policy.weights, self._critic_rng)
        self._state.buffer_index = self._buffer.index()

    def state(self) -> Tree:
        return super().state() | {"replay": self._buffer.contents(self._state.buffer_index)}

    def load_state(self, tree: Tree) -> None:
        self._buffer.load_contents(tree["replay"])
        super().load_state(tree)

    def _acts_at_random(self, state: OffPolicyStateT) -> bool:
        return state.timesteps < self._options.random_steps

    def _exploration(self, state: OffPolicyStateT, later: Exploration) -> Exploration:
        """Random actions for the first `random_steps`, and after them `later`."""
        return _RANDOM_ACTIONS if self._acts_at_random(state) else later

    def _begin_generation(self, state: OffPolicyStateT) -> int:
        """Put the pending transitions into the buffer, and return the number of gradient steps that are due."""
        self._buffer.restore_index(state.buffer_index)  # an abandoned generation may have changed it
        (observation_filter,) = self._filters(state)  # It has seen the pending transitions.
        if observation_filter.needs_float64:
            self._buffer.use_float64()
        if state.pending_transitions is not None:
            self._buffer.add(state.pending_transitions)
        if self._acts_at_random(state):
            return 0
        steps_due = int(state.update_debt)
        state.update_debt -= steps_due
        return steps_due

    def _learn(self, state: OffPolicyStateT, steps: int, rng: np.random.Generator) -> list[float]:
        """Take gradient steps on minibatches from the buffer, and return the critics' loss at each."""
        options = self._options
        (observation_filter,) = self._filters(state)
        importance_schedule = Schedule(options.importance_exponent, 1.0, options.schedule_steps, "linear")
        importance_exponent = importance_schedule.at(state.timesteps)
        losses: list[float] = []
        for done in range(0, steps, self._steps.steps_per_call):
            count = min(self._steps.steps_per_call, steps - done)
            slots, transitions = self._buffer.draw(count, options.batch_size, importance_exponent, rng)
            minibatches = filter_observations(transitions, observation_filter)
            minibatches |= self._actor_critic.step_inputs(state.gradient_steps, count, rng)
            state.networks, reports = self._steps.run(state.networks, minibatches)
            self._check_finite(state.networks.values())
            losses += reports[:, 0].tolist()
            self._buffer.update_priorities(slots, errors=reports[:, 1:])
            state.gradient_steps += count
        return losses

    def _transitions(self, sampled: SampleResult) -> Transitions:
        (batch,) = sampled.batches
        return n_step_transitions(batch, self._options.n_step, self._options.gamma)

    def _end_generation(
        self, state: OffPolicyStateT, sampled: SampleResult, transitions: Transitions, losses: list[float]
    ) -> Metrics:
        """Leave the transitions of `sampled` for the next generation, and return the metrics of the learning."""
        state.buffer_index = self._buffer.index()
        state.pending_transitions = transitions
        state.update_debt += self._options.updates * sampled.steps

        (batch,) = sampled.batches
        (observation_filter,) = self._filters(state)
        return {
            "gradient_steps": state.gradient_steps,
            "replay_size": len(self._buffer),
            "critic_loss": float(np.mean(losses)) if losses else None,
            **self._actor_critic.metrics(state.networks, batch, observation_filter),
        }


def _only_policy(problem: Problem, algorithm: str) -> Policy:
    policies = list(problem.policies.values())
    if len(policies) > 1:
        raise UsageError(f"{algorithm} trains one policy, and these agents have {len(policies)}; use ppo")
    return policies[0]


def _check_actions(policy: Policy, algorithm: str) -> None:
    """The critic takes the tanh of the actor's outputs as the action, so the policy must do the same."""
    codec = policy.architecture.actions
    if codec.settings.bins or codec.settings.squash != "tanh":
        raise UsageError(
            f"{algorithm} needs actions.squash = 'tanh' and actions.bins = 0, and the policy has "
            f"{codec.settings.squash!r} and {codec.settings.bins}; leave them out, or use ppo"
        )
    if not all(component.tanh for component in codec.components):
        raise UsageError(
            f"{algorithm} needs a bounded Box of actions, got {policy.action_space!s:.200}; ppo takes any actions"
        )
