"""The base class of the learners with a replay buffer: it fills the buffer, and takes gradient steps from it."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, TypeVar

import numpy as np

from es_engine.arrays import Array
from es_engine.optimizers.schedules import Schedule
from es_engine.policies.architecture import Architecture
from es_engine.rl.gradient_steps import CompiledSteps
from es_engine.rl.learner import GenerationContext, Learner, LearnerState
from es_engine.rl.replay_buffer import BufferSpec, ReplayBuffer, Transitions, n_step_transitions
from es_engine.rl.replay_model import ReplayModel, ReplayOptions, filter_observations
from es_engine.rl.sampling.batch import Batch
from es_engine.rl.sampling.exploration import Exploration
from es_engine.rl.sharded_replay import ShardedReplay
from es_engine.search.trainer import Metrics
from es_engine.storage import Tree, keys
from es_engine.storage.records import Stored
from es_engine.training.config.schema import Flat


@dataclass
class OffPolicyState(LearnerState):
    """Adds all of the replay buffer but its contents, which are too large to copy."""

    stored: ClassVar[Stored] = {
        **LearnerState.stored,
        keys.REPLAY_INDEX: "buffer_index",
        "fresh": "pending_transitions",
        "owed": "update_debt",
        "gradient_steps": "gradient_steps",
    }

    buffer_index: Tree
    pending_transitions: Transitions | None = None  # sampled, and not yet in the buffer
    update_debt: float = 0.0  # the gradient steps that the sampled steps call for, and that are not yet taken
    gradient_steps: int = 0


ReplayOptionsT = TypeVar("ReplayOptionsT", bound=ReplayOptions)


class OffPolicyLearner(Learner[ReplayOptionsT, OffPolicyState]):
    """Trains a `ReplayModel` from a replay buffer.

    It learns before it samples, so the policy that a generation leaves is the one that it has just tried. A
    generation's transitions go into the buffer in the next one.
    """

    state_class: type[OffPolicyState] = OffPolicyState
    random_actions: ClassVar[Exploration]  # for the first `random_steps`
    default_settings: ClassVar[Flat] = {
        **Learner.default_settings,
        "network.activation": "relu",
        "eval_every": 10,  # an evaluation costs little beside the gradient steps of ten generations
    }

    def __init__(self, name: str, architecture: Architecture, options: ReplayOptionsT) -> None:
        super().__init__(name, architecture, options)
        observation_size = architecture.observations.size
        self.model = self._new_model()
        self.buffer_spec = BufferSpec(
            options.buffer_size, observation_size, architecture.actions.outputs, options.priority_exponent
        )
        self.buffer: ReplayBuffer | ShardedReplay = ReplayBuffer(*self.buffer_spec)
        self.compiled_steps = CompiledSteps(
            self.model.step,
            inputs_per_step=2 * options.batch_size * observation_size,  # a transition has two observations
            report_size=1 + options.batch_size,
        )

    @abstractmethod
    def _new_model(self) -> ReplayModel:
        """Refuse an architecture whose actions the model cannot learn."""

    @abstractmethod
    def scheduled_exploration(self, timesteps: int) -> Exploration:
        """The exploration once the random steps are over."""

    def first_state(self, policy_weights: Array, rng: np.random.Generator) -> OffPolicyState:
        return OffPolicyState(self.model.first_networks(policy_weights, rng), self.buffer.index())

    def before_sampling(self, state: OffPolicyState, context: GenerationContext) -> Metrics:
        steps_due = self.begin_learning(state, context)
        return self.end_learning(state, self.learn(state, steps_due, context))

    def exploration(self, state: OffPolicyState, timesteps: int) -> Exploration:
        return self.random_actions if self.acts_at_random(timesteps) else self.scheduled_exploration(timesteps)

    def after_sampling(
        self,
        state: OffPolicyState,
        batch: Batch,
        env_steps: int,
        context: GenerationContext,
        transitions: Transitions | None = None,
    ) -> Metrics:
        """`transitions` are those of the batch, if the caller has them already."""
        state.pending_transitions = transitions or transitions_of(batch, self.model, self.options)
        state.update_debt += self.options.updates * env_steps
        predictions = self.model.metrics(state.networks, batch, context.observation_filter)
        return self.scheduled_exploration(context.timesteps).metrics() | predictions

    def tree(self, state: OffPolicyState) -> Tree:
        return super().tree(state) | {"replay": self.buffer.contents(state.buffer_index)}

    def load(self, tree: Tree) -> OffPolicyState:
        self.buffer.load_contents(tree["replay"])
        return super().load(tree)

    def acts_at_random(self, timesteps: int) -> bool:
        return timesteps < self.options.random_steps

    def begin_learning(self, state: OffPolicyState, context: GenerationContext) -> int:
        """Put the pending transitions into the buffer, and return the number of gradient steps that are due."""
        self.buffer.restore_index(state.buffer_index)  # an abandoned generation may have changed it
        if context.observation_filter.needs_float64:  # It has seen the pending transitions.
            self.buffer.use_float64()
        if state.pending_transitions is not None:
            self.buffer.add(state.pending_transitions)
            state.pending_transitions = None
        if self.acts_at_random(context.timesteps):
            return 0
        steps_due = int(state.update_debt)
        state.update_debt -= steps_due
        return steps_due

    def learn(self, state: OffPolicyState, steps: int, context: GenerationContext) -> list[float]:
        """Take gradient steps on minibatches from the buffer, and return the loss at each."""
        options = self.options
        importance_schedule = Schedule(options.importance_exponent, 1.0, options.schedule_steps, "linear")
        importance_exponent = importance_schedule.at(context.timesteps)
        steps_per_call = self.compiled_steps.steps_per_call
        losses: list[float] = []
        for done in range(0, steps, steps_per_call):
            count = min(steps_per_call, steps - done)
            drawn = self.buffer.draw(count, options.batch_size, importance_exponent, context.rng)
            if drawn is None:  # Every shard is lost.
                break
            slots, transitions = drawn
            minibatches = filter_observations(transitions, context.observation_filter)
            minibatches |= self.model.step_inputs(state.gradient_steps, count, context.rng)
            state.networks, reports = self.compiled_steps.run(state.networks, minibatches)
            self._check_finite(state.networks.values())
            losses += reports[:, 0].tolist()
            self.buffer.update_priorities(slots, errors=reports[:, 1:])
            state.gradient_steps += count
        return losses

    def end_learning(self, state: OffPolicyState, losses: list[float]) -> Metrics:
        state.buffer_index = self.buffer.index()
        return {
            "gradient_steps": state.gradient_steps,
            "replay_size": len(self.buffer),
            "critic_loss": float(np.mean(losses)) if losses else None,
        }


def transitions_of(batch: Batch, model: ReplayModel, options: ReplayOptions) -> Transitions:
    return n_step_transitions(batch, model.actions(batch["draw"]), options.n_step, options.gamma)
