"""Gradient steps in TensorFlow: Adam, and many steps in one compiled call.

No TensorFlow variable holds any state. A step maps a dict of flat arrays to a new dict, so work can be abandoned at any
moment, and a checkpoint is just those arrays. All randomness comes in with the minibatches.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from es_engine.arrays import Array
from es_engine.rl.networks import WeightShapes, unflatten
from es_engine.tensorflow_loader import tensorflow

NamedTensors = dict[str, Any]  # tensors inside a compiled call, and NumPy arrays outside it

GradientStep = Callable[[Any, NamedTensors, NamedTensors], tuple[NamedTensors, Any]]
"""`step(tf, networks, minibatch)` returns the new networks, and a vector of numbers to report."""

_MOST_STEPS_PER_CALL = 50  # a call's fixed cost is small by then, and a longer one would delay priorities and stops
_MOST_INPUTS_PER_CALL = 4_000_000
_BETA_1 = 0.9
_BETA_2 = 0.999
_EPSILON = 1e-8


@dataclass(frozen=True)
class NetworkAdam:
    """Adam (Kingma and Ba 2015) for one network.

    For the name "actor", the state is the weights `actor`, the moments `actor_first` and `actor_second`, and the count
    `actor_steps`. Checkpoints hold these keys.
    """

    name: str
    shapes: WeightShapes
    learning_rate: float
    weight_decay: float
    max_gradient_norm: float  # 0 for no clipping

    def first_state(self, weights: Array) -> NamedTensors:
        zeros = np.zeros(len(weights), np.float32)
        return self._state(weights.astype(np.float32), zeros, zeros, np.zeros(1, np.float32))

    def step(
        self, tf: Any, networks: NamedTensors, loss: Callable[[list[Any]], tuple[Any, Any]]
    ) -> tuple[NamedTensors, Any]:
        """The networks after one step, and the loss's report. `loss(arrays)` returns its value and any report."""
        weights = networks[self.name]
        gradient, report = self._gradient(tf, weights, loss)
        steps = networks[f"{self.name}_steps"] + 1
        first = _BETA_1 * networks[f"{self.name}_first"] + (1 - _BETA_1) * gradient
        second = _BETA_2 * networks[f"{self.name}_second"] + (1 - _BETA_2) * gradient * gradient
        rate = self.learning_rate * tf.sqrt(1 - _BETA_2**steps) / (1 - _BETA_1**steps)
        weights = weights - rate * first / (tf.sqrt(second) + _EPSILON)
        return networks | self._state(weights, first, second, steps), report

    def _gradient(self, tf: Any, weights: Any, loss: Callable[[list[Any]], tuple[Any, Any]]) -> tuple[Any, Any]:
        """The flat gradient after weight decay and clipping, and the loss's report."""
        arrays = unflatten(tf, self.shapes, weights)
        with tf.GradientTape() as tape:
            tape.watch(arrays)
            value, report = loss(arrays)
        parts = tape.gradient(value, arrays, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        if self.weight_decay:
            for index, array in enumerate(arrays):
                if len(array.shape) == 2:  # a matrix; biases do not decay
                    parts[index] += self.weight_decay * array
        gradient = tf.concat([tf.reshape(part, [-1]) for part in parts], 0)
        if self.max_gradient_norm:
            gradient = tf.clip_by_norm(gradient, self.max_gradient_norm)
        return gradient, report

    def _state(self, weights: Any, first: Any, second: Any, steps: Any) -> NamedTensors:
        name = self.name
        return {name: weights, f"{name}_first": first, f"{name}_second": second, f"{name}_steps": steps}


class CompiledSteps:
    """Takes one gradient step on each of up to `steps_per_call` minibatches, in one call that XLA compiles once."""

    def __init__(self, step: GradientStep, inputs_per_step: int, report_size: int) -> None:
        self.steps_per_call = max(1, min(_MOST_STEPS_PER_CALL, _MOST_INPUTS_PER_CALL // inputs_per_step))
        self._step = step
        self._report_size = report_size
        self._tf = tensorflow()
        self._compiled_loop = self._tf.function(self._loop, jit_compile=True, autograph=False)

    def run(self, networks: NamedTensors, minibatches: NamedTensors) -> tuple[NamedTensors, Array]:
        """The new networks, and a row of reports for each step. The first axis of each array counts the minibatches."""
        count = len(next(iter(minibatches.values())))
        padded = {}  # to one shape, because XLA would compile again for each new shape
        for name, array in minibatches.items():
            padded[name] = np.zeros((self.steps_per_call, *array.shape[1:]), np.float32)
            padded[name][:count] = array
        with self._tf.device("/CPU:0"):
            networks, reports = self._compiled_loop(networks, padded, np.array(count, np.int32))
        return {name: tensor.numpy() for name, tensor in networks.items()}, reports.numpy()[:count]

    def _loop(self, networks: NamedTensors, minibatches: NamedTensors, count: Any) -> tuple[NamedTensors, Any]:
        tf = self._tf

        def body(index: Any, networks: NamedTensors, reports: Any) -> tuple[Any, NamedTensors, Any]:
            minibatch = {name: tf.gather(array, index) for name, array in minibatches.items()}
            networks, report = self._step(tf, networks, minibatch)
            return index + 1, networks, tf.tensor_scatter_nd_update(reports, [[index]], [report])

        reports = tf.zeros((self.steps_per_call, self._report_size))
        _, networks, reports = tf.while_loop(lambda index, *_: index < count, body, (0, networks, reports))
        return networks, reports
