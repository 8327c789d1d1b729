"""Deep Q-networks (Mnih et al. 2015), with double Q-learning (van Hasselt et al. 2016) and dueling (Wang et al. 2016).

The policy is the stream of advantages A(s, a), so its largest output is the best action. The critic is the stream of
values V(s). If an action has several parts, their advantages add up, and the best action has the best of each part.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.optimizers.schedules import Schedule
from es_engine.policies.architecture import Architecture
from es_engine.policies.filter import ObservationFilter
from es_engine.rl.critic_metrics import critic_metrics
from es_engine.rl.gradient_steps import NamedTensors
from es_engine.rl.networks import forward, shapes_of, unflatten
from es_engine.rl.off_policy import OffPolicyLearner
from es_engine.rl.options import AboveZeroToOne, BatchSize, CriticName, EnvCount, UpToThousand, ZeroToOne
from es_engine.rl.replay_buffer import Transitions
from es_engine.rl.replay_model import (
    ReplayModel,
    ReplayOptions,
    StepCount,
    UpdateRatio,
    huber_loss,
    with_targets_moved,
)
from es_engine.rl.sampling.batch import Batch
from es_engine.rl.sampling.exploration import EpsilonGreedy, category_slices


@dataclass(frozen=True)
class DQNOptions(ReplayOptions):
    """DQN's settings under [optimizer]."""

    batch_size: BatchSize = 64
    critic: CriticName = "mlp:64,64"
    updates: UpdateRatio = 0.5
    n_step: UpToThousand = 5
    tau: AboveZeroToOne = 0.02
    schedule_steps: StepCount = 10_000

    envs: EnvCount = 1
    """Environments that sample."""
    epsilon: ZeroToOne = 1.0
    """The chance of a random action at the start."""
    epsilon_final: ZeroToOne = 0.05
    """That chance from `schedule_steps` on. It never rises above `epsilon`."""
    double: bool = True
    """The trained networks choose the next action, and the target networks only value it."""
    dueling: bool = True
    """Q = V + A - mean A. Otherwise the policy's outputs are Q, and the critic is not used."""


class QNetworks(ReplayModel):
    """Q(s, a) and its loss. An action is a row with a 1 at the output of each choice, and 0 at the others."""

    networks_for_td_errors = ("actor", "critic", "actor_target", "critic_target")

    def __init__(self, architecture: Architecture, options: DQNOptions) -> None:
        self._options = options
        self._categories = category_slices(architecture.actions)
        self._actor = architecture.network
        self._critic = options.critic_network(architecture.observations.size)
        self._actor_adam = options.actor_adam(shapes_of(self._actor))
        self._critic_adam = options.critic_adam(shapes_of(self._critic))

    def first_networks(self, actor_weights: Array, rng: np.random.Generator) -> NamedTensors:
        networks = self._actor_adam.first_state(actor_weights)
        networks |= self._critic_adam.first_state(self._critic.initial_weights(rng))
        return networks | {"actor_target": networks["actor"], "critic_target": networks["critic"]}

    def actions(self, draws: Array) -> Array:
        chosen: Array = self._greedy(np, draws)
        return chosen

    def step(self, tf: Any, networks: NamedTensors, minibatch: NamedTensors) -> tuple[NamedTensors, Any]:
        targets = self._targets(tf, networks, minibatch)
        actor, critic = self._streams(tf, networks)

        def loss(actor: list[Any], critic: list[Any]) -> tuple[Any, Any]:
            errors = self._q(tf, actor, critic, minibatch["observation"], minibatch["action"]) - targets
            mean = tf.reduce_mean(minibatch["weight"] * huber_loss(tf, errors, self._options.huber))
            return mean, tf.concat([[mean], errors], 0)

        # Both streams follow the gradient of the same loss, at the weights before the step.
        networks, report = self._actor_adam.step(tf, networks, functools.partial(loss, critic=critic))
        networks, _ = self._critic_adam.step(tf, networks, functools.partial(loss, actor))
        return with_targets_moved(networks, self._options.tau), report

    def td_errors(self, networks: NamedTensors, minibatch: Transitions) -> Array:
        values = self._q(np, *self._streams(np, networks), minibatch["observation"], minibatch["action"])
        errors: Array = values - self._targets(np, networks, minibatch)
        return errors

    def metrics(self, networks: NamedTensors, batch: Batch, observation_filter: ObservationFilter) -> dict[str, float]:
        actor, critic = self._streams(np, networks)

        def best_value(observations: Array) -> Any:
            inputs = observation_filter.apply(observations)
            return self._q(np, actor, critic, inputs, self._greedy(np, forward(np, self._actor, actor, inputs)))

        inputs = observation_filter.apply(batch["observation"])
        predictions = self._q(np, actor, critic, inputs, self.actions(batch["draw"]))
        return critic_metrics(batch, predictions, best_value, self._options.gamma)

    def _targets(self, xp: Any, networks: NamedTensors, minibatch: NamedTensors) -> Any:
        """r + γ Q'(s', argmax Q(s', a)), with the target networks Q'. Without `double`, Q' chooses the action too."""
        inputs = minibatch["next_observation"]
        target_actor, target_critic = self._streams(xp, networks, "_target")
        chooser = self._streams(xp, networks)[0] if self._options.double else target_actor
        actions = self._greedy(xp, forward(xp, self._actor, chooser, inputs))
        return minibatch["reward"] + minibatch["discount"] * self._q(xp, target_actor, target_critic, inputs, actions)

    def _q(self, xp: Any, actor: list[Any], critic: list[Any], inputs: Any, actions: Any) -> Any:
        """V(s) + A(s, a) - mean A(s, ·), which is equation 9 of Wang et al."""
        advantages = forward(xp, self._actor, actor, inputs)
        if not self._options.dueling:
            return xp.einsum("ij,ij->i", advantages, actions)
        shares = np.concatenate([np.full(size, 1 / size, np.float32) for size in self._category_sizes()])
        values = forward(xp, self._critic, critic, inputs)[:, 0]
        return values + xp.einsum("ij,ij->i", advantages, actions - shares)

    def _greedy(self, xp: Any, outputs: Any) -> Any:
        """The action with the largest output of each part."""
        parts = []
        for category, size in zip(self._categories, self._category_sizes(), strict=True):
            is_largest = xp.equal(xp.argmax(outputs[:, category], 1)[:, None], np.arange(size))
            parts.append(xp.where(is_largest, np.float32(1), np.float32(0)))
        return xp.concat(parts, axis=1)

    def _category_sizes(self) -> list[int]:
        return [category.stop - category.start for category in self._categories]

    def _streams(self, xp: Any, networks: NamedTensors, suffix: str = "") -> tuple[list[Any], list[Any]]:
        """The matrices and biases of the actor and of the critic."""
        actor = unflatten(xp, shapes_of(self._actor), networks["actor" + suffix])
        return actor, unflatten(xp, shapes_of(self._critic), networks["critic" + suffix])


class DQN(OffPolicyLearner[DQNOptions]):
    """Q-learning from prioritised n-step replay. It explores by acting at random with a chance that falls."""

    options_class = DQNOptions
    random_actions = EpsilonGreedy(1.0)

    def _new_model(self) -> QNetworks:
        codec = self._architecture.actions
        if not all(component.options for component in codec.components):
            raise UsageError(
                f"{self.name} needs Discrete or MultiDiscrete actions, got {codec.space!s:.200}; "
                "for a Box, set actions.bins or use td3. ppo takes any actions"
            )
        return QNetworks(self._architecture, self.options)

    def scheduled_exploration(self, timesteps: int) -> EpsilonGreedy:
        options = self.options
        final = min(options.epsilon, options.epsilon_final)
        return EpsilonGreedy(Schedule(options.epsilon, final, options.schedule_steps, "linear").at(timesteps))
