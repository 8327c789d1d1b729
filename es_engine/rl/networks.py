"""Dense networks on many rows at once. `xp` is NumPy or TensorFlow, which agree on the few functions used here."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from es_engine.policies.networks import Network, NetworkSettings, build_network
from es_engine.rl.options import Options
from es_native.layers import Dense

_ACTIVATIONS = {
    "linear": lambda xp, x: x,
    "tanh": lambda xp, x: xp.tanh(x),
    "relu": lambda xp, x: xp.nn.relu(x) if hasattr(xp, "nn") else xp.maximum(x, 0),  # its own gradient is quicker
    "sigmoid": lambda xp, x: 0.5 * xp.tanh(0.5 * x) + 0.5,
}


def is_differentiable(network: Network) -> bool:
    plain = [isinstance(layer, Dense) and layer.activation in _ACTIVATIONS for layer in network.layers]
    return type(network) is Network and network.fixed is None and all(plain)


def critic_network(options: Options, inputs: int) -> Network:
    activation: Any = options.critic_activation
    return build_network(options.critic, inputs, 1, NetworkSettings(activation))


def shapes_of(network: Network) -> list[tuple[int, ...]]:
    return [shape for layer in network.layers for shape in layer.shapes]


def unflatten(xp: Any, shapes: Sequence[tuple[int, ...]], vector: Any) -> list[Any]:
    ends = itertools.pairwise(itertools.accumulate(map(math.prod, shapes), initial=0))
    return [xp.reshape(vector[start:stop], shape) for (start, stop), shape in zip(ends, shapes, strict=True)]


def forward(xp: Any, network: Network, arrays: Sequence[Any], rows: Any) -> Any:
    """The outputs for rows of inputs. `arrays` begins with the network's weights, in their shapes."""
    remaining = iter(arrays)
    layers: Any = network.layers
    for layer in layers:
        rows = rows @ next(remaining)
        rows = _ACTIVATIONS[layer.activation](xp, rows + next(remaining) if layer.bias else rows)
    return rows
