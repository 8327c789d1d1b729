"""From a Keras model to the kernels' layers, where they compute the same."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

from es_engine.policies.keras.runtime import keras
from es_engine.policies.keras.tracing import is_functional
from es_native.activations import ACTIVATIONS
from es_native.layers import GRU, LSTM, Convolution, Dense, Layer

_IDLE = ("Dropout", "SpatialDropout2D", "GaussianNoise", "GaussianDropout", "Identity", "Reshape", "Flatten")
_USUAL = {  # the kernels have each option at this value only
    "data_format": "channels_last",
    "padding": "valid",
    "dilation_rate": (1, 1),
    "groups": 1,
    "lora_rank": None,
    "quantization_mode": None,
    "reset_after": True,
    "go_backwards": False,
    "return_state": False,
    "max_value": None,
    "negative_slope": 0,
    "threshold": 0,
    "compute_dtype": "float32",
}


class NoKernel(Exception):
    """Says what the kernels lack."""


def translate(model: Any, shape: tuple[int, ...], one_choice: bool) -> tuple[tuple[Layer, ...], list[Any]]:
    """The layers for an input of this shape, and the model's variables in their order.

    With `one_choice`, only the place of the largest output matters, so a last softmax is left out.
    """
    chain = list(_chain(model))
    if len(set(map(id, chain))) < len(chain):
        raise NoKernel("layers that are used twice")
    for tensor in getattr(model, "inputs", None) or ():
        if tensor.dtype not in ("float32", "float64"):
            raise NoKernel(f"an input of type {tensor.dtype}")
    layers: list[Layer] = []
    for own in chain:
        kind = type(own).__name__
        if type(own) is not getattr(keras().layers, kind, None):
            raise NoKernel(kind)
        for option, usual in _USUAL.items():
            if getattr(own, option, usual) != usual:
                raise NoKernel(f"{kind} with {option}={getattr(own, option)!r}")
        activation = kind.lower() if kind in ("ReLU", "Softmax") else _name(getattr(own, "activation", None))
        if activation == "softmax" and one_choice and own is chain[-1] and math.prod(shape[:-1]) == 1:
            activation = "linear"
        if kind in ("Activation", "ReLU", "Softmax"):
            last = layers.pop() if layers else None
            if not (isinstance(last, Dense | Convolution) and last.activation == "linear"):
                raise NoKernel(f"{kind} in this place")
            layers.append(dataclasses.replace(last, activation=_checked(activation)))
        elif kind not in _IDLE:
            layers.append(_layer(own, kind, shape, activation))
        shape = tuple(own.compute_output_shape((1, *shape))[1:])
    if not layers or isinstance(layers[-1], Convolution):
        raise NoKernel("a model that ends without a Dense, GRU or LSTM layer")
    return tuple(layers), [variable for own in chain for variable in own.weights]


def _chain(model: Any) -> Iterator[Any]:
    """The layers of a model that applies them one after another."""
    if type(model) is keras().Sequential:
        links = model.layers
    elif is_functional(model):
        # A layer's own `input` and `output` are those of its first call, which may be in another model.
        calls = [node for _, nodes in sorted(model._nodes_by_depth.items(), reverse=True) for node in nodes]
        calls = [node for node in calls if not node.is_input]
        links = [node.operation for node in calls]
        if plain := [link for link in links if not isinstance(link, keras().Layer)]:
            raise NoKernel(type(plain[0]).__name__)
        made = [*model.inputs, *(tensor for node in calls for tensor in node.outputs)]
        taken = [*(argument for node in calls for argument in _arguments(node)), *model.outputs]
        if len(made) != len(calls) + 1 or list(map(id, made)) != list(map(id, taken)):
            raise NoKernel("a model with branches")
    else:
        raise NoKernel("a model with a call method of its own")
    for link in links:
        yield from _chain(link) if isinstance(link, keras().Model) else [link]


def _arguments(node: Any) -> list[Any]:
    named = [value for name, value in node.arguments.kwargs.items() if name != "training"]
    return [value for value in keras().tree.flatten([node.arguments.args, named]) if value is not None]


def _layer(own: Any, kind: str, shape: tuple[int, ...], activation: str) -> Layer:
    if kind == "Conv2D":
        return Convolution.over(shape, own.kernel_size, own.strides, own.filters, _checked(activation), own.use_bias)
    if kind not in ("Dense", "GRU", "LSTM"):
        raise NoKernel(kind)
    if math.prod(shape[:-1]) != 1:
        raise NoKernel(f"{kind} over several rows")
    if kind == "Dense":
        return Dense(shape[-1], own.units, _checked(activation), bool(own.use_bias))
    if (activation, _name(own.recurrent_activation), own.use_bias) != ("tanh", "sigmoid", True):
        raise NoKernel(f"{kind} with other activations, or without a bias")
    return (GRU if kind == "GRU" else LSTM)(shape[-1], own.units)


def _name(activation: Any) -> str:
    name = getattr(activation, "__name__", type(activation).__name__)
    return name if getattr(keras().activations, name, None) is activation else f"{name} of your own"


def _checked(activation: str) -> str:
    if activation not in ACTIVATIONS:
        raise NoKernel(f"the activation {activation}")
    return activation
