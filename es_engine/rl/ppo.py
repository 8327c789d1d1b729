"""Proximal policy optimisation with the clipped objective (Schulman et al. 2017)."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from es_engine.policies.architecture import Architecture
from es_engine.policies.filter import FilterSettings, ObservationFilter
from es_engine.rl.descent import Arrays, Descent, descend, fresh
from es_engine.rl.diagnostics import critic_metrics
from es_engine.rl.networks import critic_network, forward, shapes_of, unflatten
from es_engine.rl.options import PPOOptions
from es_engine.rl.sampling.batch import Batch
from es_engine.rl.sampling.exploration import Stochastic
from es_engine.storage import Tree

_REPORTS = ("actor_loss", "entropy", "kl", "clipped_share", "critic_loss")


class PPO:
    """For one policy. The actor is its weights, then the log deviation of each output that is not a category's.

    The critic learns returns in units of their running mean and deviation, so that no task needs its rewards scaled.
    """

    def __init__(self, architecture: Architecture, options: PPOOptions) -> None:
        self._options, self._codec, self._actor = options, architecture.actions, architecture.network
        self._layout = Stochastic(self._codec, options.sigma)
        self._critic = critic_network(options, architecture.observations.size)
        self._descent = Descent(self._step, options.batch_size * architecture.observations.size, len(_REPORTS))

    def first_state(self, weights: NDArray[np.float32], rng: np.random.Generator) -> Tree:
        actor = np.concatenate([weights, np.log(self._layout.deviation)])
        networks = fresh("actor", actor) | fresh("critic", self._critic.initial_weights(rng))
        return {"networks": networks, "return_moments": np.zeros(3)}

    def weights(self, state: Tree) -> NDArray[np.float32]:
        weights: NDArray[np.float32] = state["networks"]["actor"][: self._actor.size]
        return weights

    def exploration(self, state: Tree) -> Stochastic:
        return Stochastic(self._codec, np.exp(state["networks"]["actor"][self._actor.size :]))

    def learn(
        self, state: Tree, batch: Batch, inputs: ObservationFilter, rng: np.random.Generator
    ) -> tuple[Tree, dict[str, float]]:
        """The state after some epochs on a batch that this very state sampled, and the metrics."""
        options, networks = self._options, state["networks"]
        units = ObservationFilter(FilterSettings(), state["return_moments"])
        critic = unflatten(np, shapes_of(self._critic), networks["critic"])

        def value(observations: NDArray[Any]) -> Any:
            return units.mean + units.std * forward(np, self._critic, critic, inputs.apply(observations))[:, 0]

        batch = batch.with_advantages(value, options.gamma, options.gae_lambda)
        metrics = critic_metrics(batch, batch["value"], value, options.gamma)
        targets, advantages = batch["value_target"], batch["advantage"]
        units = units.merged(np.array([[len(targets), targets.mean(), targets.std()]]))
        columns = {
            "inputs": inputs.apply(batch["observation"]),
            "draw": batch["draw"],
            "log_probability": batch["log_probability"],
            "advantage": (advantages - advantages.mean()) / (advantages.std() + 1e-8),
            "target": units.apply(targets)[:, 0],
        }
        order = np.concatenate([rng.permutation(len(batch)) for _ in range(options.epochs)])
        order = np.resize(order, (-(-len(order) // options.batch_size), options.batch_size))
        reports = []
        for start in range(0, len(order), self._descent.length):
            rows = order[start : start + self._descent.length]
            networks, report = self._descent(networks, {name: column[rows] for name, column in columns.items()})
            reports.append(report)
        metrics |= dict(zip(_REPORTS, np.concatenate(reports).mean(axis=0).tolist(), strict=True))
        state = {"networks": networks, "return_moments": units.moments}
        if len(deviation := self.exploration(state).deviation):
            metrics["sigma"] = float(deviation.mean())
        return state, metrics

    def _step(self, tf: Any, state: Arrays, rows: Arrays) -> tuple[Arrays, Any]:
        options = self._options

        def actor_loss(arrays: list[Any]) -> tuple[Any, list[Any]]:
            outputs = forward(tf, self._actor, arrays, rows["inputs"])
            log_probability, entropy = self._distribution(tf, outputs, arrays[-1], rows["draw"])
            change = log_probability - rows["log_probability"]
            ratio = tf.exp(tf.minimum(change, 20.0))
            clipped = tf.clip_by_value(ratio, 1 - options.clip, 1 + options.clip)
            loss = -tf.minimum(ratio * rows["advantage"], clipped * rows["advantage"])  # equation 7
            report = [loss, entropy, ratio - 1 - change, tf.cast(ratio != clipped, tf.float32)]
            return tf.reduce_mean(loss - options.entropy_bonus * entropy), [tf.reduce_mean(each) for each in report]

        def critic_loss(arrays: list[Any]) -> tuple[Any, Any]:
            loss = 0.5 * tf.reduce_mean((forward(tf, self._critic, arrays, rows["inputs"])[:, 0] - rows["target"]) ** 2)
            return loss, loss

        shapes = [*shapes_of(self._actor), self._layout.reals.shape]
        state, report = descend(tf, state, "actor", shapes, actor_loss, options)
        state, loss = descend(tf, state, "critic", shapes_of(self._critic), critic_loss, options)
        return state, tf.stack([*report, loss])

    def _distribution(self, tf: Any, outputs: Any, log_deviation: Any, draws: Any) -> tuple[Any, Any]:
        """The log-probability of each row's draw, and the entropy, under `Stochastic`."""
        log_probability = entropy = 0.0
        if len(reals := self._layout.reals):
            distances = tf.gather(draws - outputs, reals, axis=1) if self._layout.groups else draws - outputs
            spread = log_deviation + 0.5 * math.log(math.tau)
            log_probability = -tf.reduce_sum(0.5 * (distances * tf.exp(-log_deviation)) ** 2 + spread, 1)
            entropy = tf.reduce_sum(spread + 0.5)
        for group in self._layout.groups:
            logs = tf.nn.log_softmax(outputs[:, group])
            log_probability += tf.reduce_sum(logs * tf.one_hot(tf.argmax(draws[:, group], 1), logs.shape[1]), 1)
            entropy -= tf.reduce_sum(tf.exp(logs) * logs, 1)
        return log_probability, entropy
