"""Proximal policy optimisation with the clipped objective (Schulman et al. 2017)."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from es_engine.arrays import Array
from es_engine.policies.architecture import Architecture
from es_engine.policies.filter import PLAIN_STATISTICS, ObservationFilter
from es_engine.rl.critic_metrics import critic_metrics
from es_engine.rl.gradient_steps import CompiledSteps, NamedTensors
from es_engine.rl.learner import GenerationContext, Learner, LearnerState
from es_engine.rl.networks import forward, shapes_of, unflatten
from es_engine.rl.options import (
    AboveZero,
    CriticActivation,
    CriticName,
    EnvCount,
    LearnerOptions,
    UpToBillion,
    UpToThousand,
    ZeroOrMore,
    ZeroToOne,
)
from es_engine.rl.sampling.batch import Batch
from es_engine.rl.sampling.exploration import Stochastic
from es_engine.search.trainer import Metrics
from es_engine.storage.records import Stored
from es_engine.training.config.schema import Flat

_STEP_METRICS = ("actor_loss", "entropy", "kl", "clipped_share", "critic_loss")  # in the order of a step's report
_LARGEST_LOG_RATIO = 20.0  # keeps the ratio of probabilities finite


@dataclass(frozen=True)
class PPOOptions(LearnerOptions):
    """PPO's settings under [optimizer]."""

    steps: UpToBillion = 2048
    learning_rate: AboveZero = 3e-4
    critic: CriticName = "mlp:64,64"
    critic_activation: CriticActivation = "tanh"
    max_gradient_norm: ZeroOrMore = 0.5

    envs: EnvCount = 4
    """Environments that sample."""
    epochs: UpToThousand = 10
    """Passes over a generation's steps."""
    gae_lambda: ZeroToOne = 0.95
    """The λ of the generalised advantages."""
    clip: AboveZero = 0.2
    """How far the ratio of probabilities may move from 1."""
    entropy_bonus: ZeroOrMore = 0.0
    """The weight of the entropy in the objective."""
    sigma: AboveZero = 0.6
    """The first std of continuous actions, whose range is -1 to 1. It is learnt."""


@dataclass
class PPOState(LearnerState):
    """Adds the count, the mean and the std of the returns."""

    stored: ClassVar[Stored] = {**LearnerState.stored, "return_moments": "return_moments"}

    return_moments: Array


class PPO(Learner[PPOOptions, PPOState]):
    """An actor and a critic, which learn from the steps of the current generation alone.

    The actor's vector is the policy's weights, followed by the log std of each continuous output. The critic learns
    returns in units of their running mean and std, so that no task needs its rewards scaled.
    """

    options_class = PPOOptions
    state_class = PPOState
    default_settings: ClassVar[Flat] = {**Learner.default_settings, "eval_every": 5}

    def __init__(self, name: str, architecture: Architecture, options: PPOOptions) -> None:
        super().__init__(name, architecture, options)
        observation_size = architecture.observations.size
        self._first_exploration = Stochastic(architecture.actions, options.sigma)
        self._actor = architecture.network
        self._critic = options.critic_network(observation_size)
        self._actor_adam = options.actor_adam([*shapes_of(self._actor), self._first_exploration.std.shape])
        self._critic_adam = options.critic_adam(shapes_of(self._critic))
        self._steps = CompiledSteps(self._step, options.batch_size * observation_size, len(_STEP_METRICS))

    def first_state(self, policy_weights: Array, rng: np.random.Generator) -> PPOState:
        actor = np.concatenate([policy_weights, np.log(self._first_exploration.std)])
        critic = self._critic.initial_weights(rng)
        networks = self._actor_adam.first_state(actor) | self._critic_adam.first_state(critic)
        return PPOState(networks, return_moments=np.zeros(3))

    def exploration(self, state: PPOState, timesteps: int) -> Stochastic:
        log_std = state.networks["actor"][self._actor.size :]
        return Stochastic(self._architecture.actions, np.exp(log_std))

    def after_sampling(self, state: PPOState, batch: Batch, env_steps: int, context: GenerationContext) -> Metrics:
        """Make `epochs` passes over the batch."""
        options = self.options
        observation_filter = context.observation_filter
        return_scale = ObservationFilter(PLAIN_STATISTICS, state.return_moments)  # a running mean and std
        critic = unflatten(np, shapes_of(self._critic), state.networks["critic"])

        def value(observations: Array) -> Any:
            scaled = forward(np, self._critic, critic, observation_filter.apply(observations))[:, 0]
            return return_scale.mean + return_scale.std * scaled

        batch = batch.with_advantages(value, options.gamma, options.gae_lambda)
        metrics = critic_metrics(batch, batch["value"], value, options.gamma)

        targets = batch["value_target"]
        advantages = batch["advantage"]
        new_return_scale = return_scale.merged(np.array([[len(targets), targets.mean(), targets.std()]]))
        columns = {
            "inputs": observation_filter.apply(batch["observation"]),
            "draw": batch["draw"],
            "log_probability": batch["log_probability"],
            "advantage": (advantages - advantages.mean()) / (advantages.std() + 1e-8),
            "target": new_return_scale.apply(targets)[:, 0],
        }
        state.networks, reports = self._run_epochs(state.networks, columns, len(batch), context.rng)
        state.return_moments = new_return_scale.moments
        self._check_finite(state.networks.values())

        metrics |= dict(zip(_STEP_METRICS, reports.mean(axis=0).tolist(), strict=True))
        action_std = self.exploration(state, context.timesteps).std
        if len(action_std):
            metrics["sigma"] = float(action_std.mean())
        return metrics

    def _run_epochs(
        self, networks: NamedTensors, columns: NamedTensors, count: int, rng: np.random.Generator
    ) -> tuple[NamedTensors, Array]:
        """The networks after the steps on all minibatches of `count` rows, and a row of reports for each step."""
        batch_size = self.options.batch_size
        order = np.concatenate([rng.permutation(count) for _ in range(self.options.epochs)])
        steps = math.ceil(len(order) / batch_size)
        minibatch_rows = np.resize(order, (steps, batch_size))  # fills the last minibatch from the start
        reports = []
        for start in range(0, steps, self._steps.steps_per_call):
            rows = minibatch_rows[start : start + self._steps.steps_per_call]
            networks, report = self._steps.run(networks, {name: column[rows] for name, column in columns.items()})
            reports.append(report)
        return networks, np.concatenate(reports)

    def _step(self, tf: Any, networks: NamedTensors, minibatch: NamedTensors) -> tuple[NamedTensors, Any]:
        """One gradient step of the actor, and one of the critic."""
        options = self.options

        def actor_loss(arrays: list[Any]) -> tuple[Any, list[Any]]:
            outputs = forward(tf, self._actor, arrays, minibatch["inputs"])
            log_std = arrays[-1]
            log_probability, entropy = self._log_probability_and_entropy(tf, outputs, log_std, minibatch["draw"])
            log_ratio = log_probability - minibatch["log_probability"]
            ratio = tf.exp(tf.minimum(log_ratio, _LARGEST_LOG_RATIO))
            clipped = tf.clip_by_value(ratio, 1 - options.clip, 1 + options.clip)
            loss = -tf.minimum(ratio * minibatch["advantage"], clipped * minibatch["advantage"])  # equation 7
            kl_estimate = ratio - 1 - log_ratio
            was_clipped = tf.cast(ratio != clipped, tf.float32)
            objective = tf.reduce_mean(loss - options.entropy_bonus * entropy)
            return objective, [tf.reduce_mean(values) for values in (loss, entropy, kl_estimate, was_clipped)]

        def critic_loss(arrays: list[Any]) -> tuple[Any, Any]:
            values = forward(tf, self._critic, arrays, minibatch["inputs"])[:, 0]
            loss = 0.5 * tf.reduce_mean((values - minibatch["target"]) ** 2)
            return loss, loss

        networks, actor_report = self._actor_adam.step(tf, networks, actor_loss)
        networks, critic_report = self._critic_adam.step(tf, networks, critic_loss)
        return networks, tf.stack([*actor_report, critic_report])

    def _log_probability_and_entropy(self, tf: Any, outputs: Any, log_std: Any, draws: Any) -> tuple[Any, Any]:
        """Of each row, under the distribution from which `Stochastic` draws."""
        continuous_outputs = self._first_exploration.reals
        categories = self._first_exploration.groups  # the slice of the outputs for each discrete action
        log_probability = 0.0
        entropy = 0.0
        if len(continuous_outputs):
            distances = draws - outputs
            if categories:
                distances = tf.gather(distances, continuous_outputs, axis=1)
            log_normaliser = log_std + 0.5 * math.log(math.tau)
            log_probability = -tf.reduce_sum(0.5 * (distances * tf.exp(-log_std)) ** 2 + log_normaliser, 1)
            entropy = tf.reduce_sum(log_normaliser + 0.5)
        for category in categories:
            log_softmax = tf.nn.log_softmax(outputs[:, category])
            chosen = tf.one_hot(tf.argmax(draws[:, category], 1), log_softmax.shape[1])
            log_probability += tf.reduce_sum(log_softmax * chosen, 1)
            entropy -= tf.reduce_sum(tf.exp(log_softmax) * log_softmax, 1)
        return log_probability, entropy
