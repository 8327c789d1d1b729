"""Gradient descent in TensorFlow: Adam, and many steps in one compiled call.

No variable holds any state. A step maps a dict of flat arrays to a new one, so that work can be abandoned at any
moment, and a checkpoint is those arrays. All randomness comes in with the minibatches.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from es_engine.policies.keras.runtime import tensorflow
from es_engine.rl.networks import unflatten
from es_engine.rl.options import Options

Arrays = dict[str, Any]
Step = Callable[[Any, Arrays, Arrays], tuple[Arrays, Any]]  # (tf, state, minibatch) -> (new state, a vector to report)

_MOST_STEPS = 50  # a call: beyond this its fixed cost is small, and priorities and stops would wait longer
_MOST_NUMBERS = 4_000_000  # of inputs in a call
_BETAS, _EPSILON = (0.9, 0.999), 1e-8


def fresh(name: str, weights: NDArray[Any]) -> Arrays:
    """The state of weights that have taken no step."""
    zeros = np.zeros(len(weights), np.float32)
    adam = {f"{name}_first": zeros, f"{name}_second": zeros, f"{name}_steps": np.zeros(1, np.float32)}
    return {name: weights.astype(np.float32), **adam}


def descend(
    tf: Any, state: Arrays, name: str, shapes: Sequence[tuple[int, ...]], loss: Callable[..., Any], options: Options
) -> tuple[Arrays, Any]:
    """One step of Adam for the actor or the critic. `loss(arrays)` gives the loss, and anything to pass back."""
    arrays = unflatten(tf, shapes, state[name])
    with tf.GradientTape() as tape:
        tape.watch(arrays)
        value, passed = loss(arrays)
    parts = tape.gradient(value, arrays, unconnected_gradients=tf.UnconnectedGradients.ZERO)
    if options.weight_decay:  # L2 on the matrices, not the biases
        parts = [g + options.weight_decay * w if len(w.shape) == 2 else g for g, w in zip(parts, arrays, strict=True)]
    gradient = tf.concat([tf.reshape(part, [-1]) for part in parts], 0)
    if options.max_gradient_norm:
        gradient = tf.clip_by_norm(gradient, options.max_gradient_norm)
    steps = state[f"{name}_steps"] + 1
    first = _BETAS[0] * state[f"{name}_first"] + (1 - _BETAS[0]) * gradient
    second = _BETAS[1] * state[f"{name}_second"] + (1 - _BETAS[1]) * gradient * gradient
    rate = options.critic_learning_rate if name == "critic" else options.learning_rate
    rate = rate * tf.sqrt(1 - _BETAS[1] ** steps) / (1 - _BETAS[0] ** steps)
    weights = state[name] - rate * first / (tf.sqrt(second) + _EPSILON)
    return state | {name: weights, f"{name}_first": first, f"{name}_second": second, f"{name}_steps": steps}, passed


class Descent:
    """Takes a step on each of up to `length` minibatches in one call, which XLA compiles once."""

    def __init__(self, step: Step, numbers: int, reported: int) -> None:
        """A minibatch has about so many `numbers`, and a step's report has `reported`."""
        self.length = max(1, min(_MOST_STEPS, _MOST_NUMBERS // numbers))
        self._tf = tensorflow()
        self._run = self._tf.function(
            functools.partial(_repeat, self._tf, step, (self.length, reported)), jit_compile=True, autograph=False
        )

    def __call__(self, state: Arrays, minibatches: Arrays) -> tuple[Arrays, NDArray[np.float32]]:
        """The new state, and a row of reports for each step. The first axis of every array counts the minibatches."""
        count = len(next(iter(minibatches.values())))
        padded = {}
        for name, array in minibatches.items():
            padded[name] = np.zeros((self.length, *array.shape[1:]), np.float32)
            padded[name][:count] = array
        with self._tf.device("/CPU:0"):
            state, reports = self._run(state, padded, np.array(count, np.int32))
        return {name: tensor.numpy() for name, tensor in state.items()}, reports.numpy()[:count]


def _repeat(tf: Any, step: Step, shape: tuple[int, int], state: Arrays, minibatches: Arrays, count: Any) -> Any:
    def body(k: Any, state: Arrays, reports: Any) -> Any:
        state, report = step(tf, state, {name: tf.gather(array, k) for name, array in minibatches.items()})
        return k + 1, state, tf.tensor_scatter_nd_update(reports, [[k]], [report])

    return tf.while_loop(lambda k, *_: k < count, body, (0, state, tf.zeros(shape)))[1:]
