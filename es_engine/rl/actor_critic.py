"""The networks and the gradient step of DDPG (Lillicrap et al. 2016), which TD3, Ape-X and CEM-RL also take.

TD3's three changes (Fujimoto et al. 2018) are options here, and comments mark them. Actions run from -1 to 1.
"""

import functools
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
from annotated_types import Interval

from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.policies.architecture import Architecture
from es_engine.policies.filter import ObservationFilter
from es_engine.rl.critic_metrics import critic_metrics
from es_engine.rl.gradient_steps import NamedTensors
from es_engine.rl.networks import forward, shapes_of, unflatten
from es_engine.rl.off_policy import OffPolicyLearner
from es_engine.rl.options import UpToThousand, ZeroOrMore
from es_engine.rl.replay_buffer import Transitions
from es_engine.rl.replay_model import ReplayModel, ReplayOptions, huber_loss, with_targets_moved
from es_engine.rl.sampling.batch import Batch
from es_engine.rl.sampling.exploration import ActionNoise
from es_engine.training.config.schema import Flat

CriticCount = Annotated[int, Interval(ge=1, le=10)]


@dataclass(frozen=True)
class ActorCriticOptions(ReplayOptions):
    """The settings under [optimizer] of every learner that trains an `ActorCritic`."""

    critics: CriticCount = 1
    """The number of critics. A target takes the lowest of their values."""
    policy_delay: UpToThousand = 1
    """Steps of the critics for each step of the actor."""
    target_noise: ZeroOrMore = 0.0
    """The std of the noise on a target's action."""
    target_noise_clip: ZeroOrMore = 0.5
    """The limit of that noise."""


class ActorCritic(ReplayModel):
    """A deterministic actor, and critics of its actions. A critic vector has all the critics, one after another."""

    networks_for_td_errors = ("critic", "critic_target", "actor_target")

    def __init__(self, architecture: Architecture, options: ActorCriticOptions) -> None:
        self._options = options
        self._action_size = architecture.actions.outputs
        self._actor = architecture.network
        self._critic = options.critic_network(architecture.observations.size + self._action_size)
        self._actor_shapes = shapes_of(self._actor)
        self._critic_shapes = shapes_of(self._critic) * options.critics
        self._actor_adam = options.actor_adam(self._actor_shapes)
        self._critic_adam = options.critic_adam(self._critic_shapes)

    def first_networks(self, actor_weights: Array, rng: np.random.Generator) -> NamedTensors:
        critics = np.concatenate([self._critic.initial_weights(rng) for _ in range(self._options.critics)])
        networks = self._critic_adam.first_state(critics) | {"critic_target": critics}
        return self.with_actor(networks, actor_weights)

    def with_actor(self, networks: NamedTensors, actor_weights: Array) -> NamedTensors:
        """The same critics, with a new actor that starts from these weights."""
        return networks | self._actor_adam.first_state(actor_weights) | {"actor_target": actor_weights}

    def actions(self, draws: Array) -> Array:
        return np.tanh(draws)

    def step_inputs(self, steps_done: int, count: int, rng: np.random.Generator) -> NamedTensors:
        options = self._options
        step_numbers = steps_done + 1 + np.arange(count)
        inputs = {"moves_actor": step_numbers % options.policy_delay == 0}
        if options.target_noise:
            shape = (count, options.batch_size, self._action_size)
            noise = options.target_noise * rng.standard_normal(shape, np.float32)
            inputs["target_noise"] = noise.clip(-options.target_noise_clip, options.target_noise_clip)
        return inputs

    def step(self, tf: Any, networks: NamedTensors, minibatch: NamedTensors) -> tuple[NamedTensors, Any]:
        """The report has the critics' mean loss, and the errors of the first critic."""
        networks, report = self._step_critics(tf, networks, minibatch)
        if self._options.policy_delay == 1:
            return self._step_actor(tf, networks, minibatch), report
        is_actors_turn = minibatch["moves_actor"] > 0  # TD3: delayed policy updates
        return tf.cond(is_actors_turn, lambda: self._step_actor(tf, networks, minibatch), lambda: networks), report

    def td_errors(self, networks: NamedTensors, minibatch: Transitions) -> Array:
        critic = self._unflatten_critics(np, networks["critic"])[0]
        values = self._value(np, critic, minibatch["observation"], minibatch["action"])
        errors: Array = values - self._targets(np, networks, minibatch)
        return errors

    def metrics(self, networks: NamedTensors, batch: Batch, observation_filter: ObservationFilter) -> dict[str, float]:
        critic = self._unflatten_critics(np, networks["critic"])[0]
        actor = unflatten(np, self._actor_shapes, networks["actor"])

        def value_under_actor(observations: Array) -> Any:
            inputs = observation_filter.apply(observations)
            return self._value(np, critic, inputs, self._action(np, actor, inputs))

        inputs = observation_filter.apply(batch["observation"])
        predictions = self._value(np, critic, inputs, self.actions(batch["draw"]))
        return critic_metrics(batch, predictions, value_under_actor, self._options.gamma)

    def _step_critics(self, tf: Any, networks: NamedTensors, minibatch: NamedTensors) -> tuple[NamedTensors, Any]:
        """Move every critic towards the same targets."""
        targets = self._targets(tf, networks, minibatch)

        def loss(arrays: list[Any]) -> tuple[Any, Any]:
            errors = [
                self._value(tf, critic, minibatch["observation"], minibatch["action"]) - targets
                for critic in self._split_critics(arrays)
            ]
            huber = self._options.huber
            total = sum(tf.reduce_mean(minibatch["weight"] * huber_loss(tf, error, huber)) for error in errors)
            return total, tf.concat([[total / len(errors)], errors[0]], 0)

        return self._critic_adam.step(tf, networks, loss)

    def _step_actor(self, tf: Any, networks: NamedTensors, minibatch: NamedTensors) -> NamedTensors:
        """Move the actor towards actions that the first critic values more. Then let the target networks follow."""
        inputs = minibatch["observation"]

        def loss(arrays: list[Any]) -> tuple[Any, None]:
            critic = self._unflatten_critics(tf, networks["critic"])[0]
            values = self._value(tf, critic, inputs, self._action(tf, arrays, inputs))
            return -tf.reduce_mean(values), None

        moved, _ = self._actor_adam.step(tf, networks, loss)
        return with_targets_moved(moved, self._options.tau)

    def _targets(self, xp: Any, networks: NamedTensors, minibatch: NamedTensors) -> Any:
        """r + γ Q'(s', μ'(s')), with the target networks Q' and μ'."""
        inputs = minibatch["next_observation"]
        actions = self._action(xp, unflatten(xp, self._actor_shapes, networks["actor_target"]), inputs)
        if "target_noise" in minibatch:  # TD3: target policy smoothing
            actions = xp.clip_by_value(actions + minibatch["target_noise"], -1.0, 1.0)
        critics = self._unflatten_critics(xp, networks["critic_target"])
        values = [self._value(xp, critic, inputs, actions) for critic in critics]
        lowest = functools.reduce(xp.minimum, values)  # TD3: clipped double Q-learning
        return minibatch["reward"] + minibatch["discount"] * lowest

    def _action(self, xp: Any, actor: list[Any], inputs: Any) -> Any:
        return xp.tanh(forward(xp, self._actor, actor, inputs))

    def _value(self, xp: Any, critic: list[Any], inputs: Any, actions: Any) -> Any:
        return forward(xp, self._critic, critic, xp.concat([inputs, actions], axis=1))[:, 0]

    def _unflatten_critics(self, xp: Any, vector: Any) -> list[list[Any]]:
        """The matrices and biases of each critic."""
        return self._split_critics(unflatten(xp, self._critic_shapes, vector))

    def _split_critics(self, arrays: list[Any]) -> list[list[Any]]:
        per_critic = len(arrays) // self._options.critics
        return [arrays[start : start + per_critic] for start in range(0, len(arrays), per_critic)]


ActorCriticOptionsT = TypeVar("ActorCriticOptionsT", bound=ActorCriticOptions)


class ActorCriticLearner(OffPolicyLearner[ActorCriticOptionsT]):
    """The base of the learners that train an `ActorCritic`."""

    model: ActorCritic
    random_actions = ActionNoise(0.0, uniform=True)
    default_settings: ClassVar[Flat] = {**OffPolicyLearner.default_settings, "actions.squash": "tanh"}

    def _new_model(self) -> ActorCritic:
        """The critic takes the tanh of the actor's outputs as the action, so the policy must do the same."""
        codec = self._architecture.actions
        if codec.settings.bins or codec.settings.squash != "tanh":
            raise UsageError(
                f"{self.name} needs actions.squash = 'tanh' and actions.bins = 0, and the policy has "
                f"{codec.settings.squash!r} and {codec.settings.bins}; leave them out, or use ppo"
            )
        if not all(component.tanh for component in codec.components):
            raise UsageError(
                f"{self.name} needs a bounded Box of actions, got {codec.space!s:.200}; "
                "dqn takes discrete actions, and ppo takes any"
            )
        return ActorCritic(self._architecture, self.options)
