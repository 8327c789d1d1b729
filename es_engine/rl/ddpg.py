"""DDPG (Lillicrap et al. 2016), and by its options TD3 (Fujimoto et al. 2018). Actions run from -1 to 1 here."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from es_engine.optimizers.schedules import Schedule
from es_engine.policies.architecture import Architecture
from es_engine.policies.filter import ObservationFilter
from es_engine.rl.descent import Arrays, descend, fresh
from es_engine.rl.diagnostics import critic_metrics
from es_engine.rl.networks import critic_network, forward, shapes_of, unflatten
from es_engine.rl.options import DDPGOptions, ReplayOptions
from es_engine.rl.replay import Rows
from es_engine.rl.sampling.batch import Batch
from es_engine.rl.sampling.exploration import ActionNoise


class ActorCritic:
    """The networks and their losses. Only `step` needs TensorFlow, so any rank can compute `errors`."""

    def __init__(self, architecture: Architecture, options: ReplayOptions) -> None:
        self._options, self._actor = options, architecture.network
        self._critic = critic_network(options, architecture.observations.size + architecture.actions.outputs)
        self._actor_shapes, self._critic_shapes = shapes_of(self._actor), shapes_of(self._critic)

    def first_state(self, weights: NDArray[np.float32], rng: np.random.Generator) -> Arrays:
        critics = np.concatenate([self._critic.initial_weights(rng) for _ in range(self._options.critics)])
        return self.with_actor(fresh("critic", critics) | {"critic_target": critics}, weights)

    def with_actor(self, state: Arrays, weights: NDArray[np.float32]) -> Arrays:
        """The same critics, with an actor that starts from `weights`."""
        return state | fresh("actor", weights) | {"actor_target": weights}

    def errors(self, state: Arrays, rows: Rows, inputs: ObservationFilter) -> NDArray[np.float32]:
        """The first critic's temporal-difference errors."""
        rows = filtered(rows, inputs)
        values = self._value(np, self._critics(np, state["critic"])[0], rows["observation"], rows["action"])
        errors: NDArray[np.float32] = values - self._targets(np, state, rows)
        return errors

    def diagnose(self, state: Arrays, batch: Batch, inputs: ObservationFilter) -> dict[str, float]:
        critic = self._critics(np, state["critic"])[0]

        def value(observations: NDArray[Any]) -> Any:
            seen = inputs.apply(observations)
            return self._value(
                np, critic, seen, self._action(np, unflatten(np, self._actor_shapes, state["actor"]), seen)
            )

        predictions = self._value(np, critic, inputs.apply(batch["observation"]), np.tanh(batch["draw"]))
        return critic_metrics(batch, predictions, value, self._options.gamma)

    def step(self, tf: Any, state: Arrays, rows: Arrays) -> tuple[Arrays, Any]:
        """Reports the critics' loss, then each row's error. The actor and the targets move where `rows` says so."""
        options, targets = self._options, self._targets(tf, state, rows)

        def critic_loss(arrays: list[Any]) -> tuple[Any, Any]:
            errors = [self._value(tf, own, rows["observation"], rows["action"]) - targets for own in self._each(arrays)]
            loss = sum(tf.reduce_mean(rows["weight"] * _huber(tf, error, options.huber)) for error in errors)
            return loss, tf.concat([[loss / len(errors)], errors[0]], 0)

        def actor_loss(arrays: list[Any]) -> tuple[Any, None]:
            seen, critic = rows["observation"], self._critics(tf, state["critic"])[0]
            return -tf.reduce_mean(self._value(tf, critic, seen, self._action(tf, arrays, seen))), None

        def follow() -> Arrays:
            moved, _ = descend(tf, state, "actor", self._actor_shapes, actor_loss, options)
            for name in ("actor", "critic"):
                moved[f"{name}_target"] += options.tau * (moved[name] - moved[f"{name}_target"])
            return moved

        state, report = descend(tf, state, "critic", self._critic_shapes * options.critics, critic_loss, options)
        return tf.cond(rows["moves_actor"] > 0, follow, lambda: state) if options.policy_delay > 1 else follow(), report

    def _targets(self, xp: Any, state: Arrays, rows: Arrays) -> Any:
        seen = rows["next_observation"]
        action = self._action(xp, unflatten(xp, self._actor_shapes, state["actor_target"]), seen)
        if "target_noise" in rows:
            action = xp.clip_by_value(action + rows["target_noise"], -1.0, 1.0)
        values = [self._value(xp, critic, seen, action) for critic in self._critics(xp, state["critic_target"])]
        return rows["reward"] + rows["discount"] * functools.reduce(xp.minimum, values)

    def _action(self, xp: Any, arrays: list[Any], seen: Any) -> Any:
        return xp.tanh(forward(xp, self._actor, arrays, seen))

    def _value(self, xp: Any, arrays: list[Any], seen: Any, action: Any) -> Any:
        return forward(xp, self._critic, arrays, xp.concat([seen, action], axis=1))[:, 0]

    def _critics(self, xp: Any, vector: Any) -> list[list[Any]]:
        return self._each(unflatten(xp, self._critic_shapes * self._options.critics, vector))

    def _each(self, arrays: list[Any]) -> list[list[Any]]:
        size = len(self._critic_shapes)
        return [arrays[start : start + size] for start in range(0, len(arrays), size)]


def action_noise(options: DDPGOptions, timesteps: int, scale: float = 1.0) -> ActionNoise:
    final = min(options.sigma, options.sigma_final)
    sigma = Schedule(options.sigma, final, options.schedule_steps, options.schedule).at(timesteps)
    return ActionNoise(scale * sigma, options.theta if options.noise == "ou" else 1.0)


def filtered(rows: Rows, inputs: ObservationFilter) -> Rows:
    """The buffer holds observations as they came, so that old ones too pass through today's filter."""
    names = ("observation", "next_observation")
    return rows | {name: inputs.apply(rows[name]).reshape(rows[name].shape) for name in names}


def _huber(tf: Any, error: Any, limit: float) -> Any:
    """Half the square up to `limit`, and a straight line beyond it. A limit of 0 stands for none."""
    if not limit:
        return 0.5 * error * error
    inner = tf.minimum(tf.abs(error), limit)
    return inner * (tf.abs(error) - 0.5 * inner)
