"""Dense networks on many rows at once, in a form that TensorFlow can differentiate.

`xp` is the module NumPy or TensorFlow. The two agree on the few functions that are used here.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from es_engine.policies.networks import Network
from es_native.layers import Dense

WeightShapes = list[tuple[int, ...]]  # of a network's matrices and biases, in the order of its flat weights


def _relu(xp: Any, x: Any) -> Any:
    if xp is np:
        return np.maximum(x, 0)
    return xp.nn.relu(x)  # its gradient is faster than that of `maximum`


_ACTIVATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "linear": lambda xp, x: x,
    "tanh": lambda xp, x: xp.tanh(x),
    "relu": _relu,
    "sigmoid": lambda xp, x: 0.5 * xp.tanh(0.5 * x) + 0.5,
}


def is_differentiable(network: Network) -> bool:
    """Whether `forward` computes this network: only dense layers, and no fixed weights."""
    if not network.layers or network.fixed is not None:
        return False
    return all(isinstance(layer, Dense) and layer.activation in _ACTIVATIONS for layer in network.layers)


def shapes_of(network: Network) -> WeightShapes:
    return [shape for layer in network.layers for shape in layer.shapes]


def unflatten(xp: Any, shapes: WeightShapes, vector: Any) -> list[Any]:
    """The matrices and biases with which a flat vector of weights begins."""
    arrays = []
    start = 0
    for shape in shapes:
        stop = start + math.prod(shape)
        arrays.append(xp.reshape(vector[start:stop], shape))
        start = stop
    return arrays


def forward(xp: Any, network: Network, arrays: Sequence[Any], inputs: Any) -> Any:
    """A row of outputs for each row of inputs. `arrays` begins with the network's matrices and biases."""
    remaining = iter(arrays)
    values = inputs
    for layer in network.layers:
        assert isinstance(layer, Dense)
        values = values @ next(remaining)
        if layer.bias:
            values = values + next(remaining)
        values = _ACTIVATIONS[layer.activation](xp, values)
    return values
