"""Translating a Keras model into the kernels' layers, if they compute exactly what the model computes."""

import math
from typing import Any

from es_engine.policies.keras.internals import OperationCall, operation_calls
from es_engine.policies.keras.structure import is_functional
from es_engine.policies.user_models import NoKernel, require_kernel_for, set_last_activation
from es_engine.tensorflow_loader import keras
from es_native.layers import GRU, LSTM, Convolution, Dense, Layer

# Outside Keras's own training, these layers do not change the flat vector.
_PASS_THROUGH = ("Dropout", "SpatialDropout2D", "GaussianNoise", "GaussianDropout", "Identity", "Reshape", "Flatten")
_ACTIVATION_LAYERS = ("Activation", "ReLU", "Softmax")
# For each option of a Keras layer, the only value that the kernels have.
_SUPPORTED_OPTIONS = {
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


def translate(model: Any, shape: tuple[int, ...], is_one_choice: bool) -> tuple[tuple[Layer, ...], list[Any]]:
    """The layers for an input of this shape, and the model's variables in their order. Raises `NoKernel`.

    If the action is one choice, only the place of the largest output matters, so a final softmax is left out.
    """
    chain = _chain(model)
    if len({id(keras_layer) for keras_layer in chain}) < len(chain):
        raise NoKernel("layers that are used twice")
    for tensor in getattr(model, "inputs", None) or ():
        if tensor.dtype not in ("float32", "float64"):
            raise NoKernel(f"an input of type {tensor.dtype}")

    layers: list[Layer] = []
    variables = []
    for keras_layer in chain:
        kind = _checked_kind(keras_layer)
        activation = _activation_of(keras_layer, kind)
        is_last = keras_layer is chain[-1]
        if activation == "softmax" and is_last and is_one_choice and _is_one_row(shape):
            activation = "linear"

        if kind in _ACTIVATION_LAYERS:
            set_last_activation(layers, kind, activation)
        elif kind not in _PASS_THROUGH:
            layers.append(_kernel_layer(keras_layer, kind, shape, activation))
        variables += keras_layer.weights
        shape = tuple(keras_layer.compute_output_shape((1, *shape))[1:])

    if not layers or isinstance(layers[-1], Convolution):
        raise NoKernel("a model that ends without a Dense, GRU or LSTM layer")
    return tuple(layers), variables


def _chain(model: Any) -> list[Any]:
    """The layers of a model that applies them one after another. A model inside it is replaced by its own layers."""
    if type(model) is keras().Sequential:
        members = model.layers
    elif is_functional(model):
        members = _functional_chain(model)
    else:
        raise NoKernel("a model with a call method of its own")

    chain = []
    for member in members:
        if isinstance(member, keras().Model):
            chain += _chain(member)
        else:
            chain.append(member)
    return chain


def _functional_chain(model: Any) -> list[Any]:
    calls = operation_calls(model)
    for call in calls:
        if not isinstance(call.operation, keras().Layer):  # such as the `+` of two tensors
            raise NoKernel(type(call.operation).__name__)
    if _has_branches(model, calls):
        raise NoKernel("a model with branches")
    return [call.operation for call in calls]


def _has_branches(model: Any, calls: list[OperationCall]) -> bool:
    """False if each call takes only the one tensor that the call before it made."""
    previous = model.inputs
    for call in calls:
        if not _are_one_tensor(previous, call.arguments):
            return True
        previous = call.outputs
    return not _are_one_tensor(previous, model.outputs)


def _are_one_tensor(made: list[Any], taken: list[Any]) -> bool:
    return len(made) == len(taken) == 1 and made[0] is taken[0]


def _checked_kind(keras_layer: Any) -> str:
    """The name of the layer's class, if it is Keras's own class and has only options that the kernels have."""
    kind = type(keras_layer).__name__
    if type(keras_layer) is not getattr(keras().layers, kind, None):
        raise NoKernel(kind)
    for option, supported in _SUPPORTED_OPTIONS.items():
        value = getattr(keras_layer, option, supported)
        if value != supported:
            raise NoKernel(f"{kind} with {option}={value!r}")
    return kind


def _kernel_layer(keras_layer: Any, kind: str, shape: tuple[int, ...], activation: str) -> Layer:
    """The kernels' layer for a Keras layer whose input has this shape."""
    if kind == "Conv2D":
        require_kernel_for(activation)
        window = keras_layer.kernel_size
        strides = keras_layer.strides
        return Convolution.over(shape, window, strides, keras_layer.filters, activation, keras_layer.use_bias)
    if kind not in ("Dense", "GRU", "LSTM"):
        raise NoKernel(kind)
    if not _is_one_row(shape):
        raise NoKernel(f"{kind} over several rows")

    inputs = shape[-1]
    if kind == "Dense":
        require_kernel_for(activation)
        return Dense(inputs, keras_layer.units, activation, bool(keras_layer.use_bias))

    gate_activation = _activation_name(keras_layer.recurrent_activation)
    if activation != "tanh" or gate_activation != "sigmoid" or not keras_layer.use_bias:
        raise NoKernel(f"{kind} with other activations, or without a bias")
    if kind == "GRU":
        return GRU(inputs, keras_layer.units)
    return LSTM(inputs, keras_layer.units)


def _activation_of(keras_layer: Any, kind: str) -> str:
    if kind in ("ReLU", "Softmax"):
        return kind.lower()
    function = getattr(keras_layer, "activation", None)
    if function is None:
        return "linear"
    return _activation_name(function)


def _activation_name(function: Any) -> str:
    """Keras's name for an activation. A user's function gets another name, even if it is called `tanh`."""
    name = getattr(function, "__name__", type(function).__name__)
    if getattr(keras().activations, name, None) is function:
        return name
    return f"{name} of your own"


def _is_one_row(shape: tuple[int, ...]) -> bool:
    return math.prod(shape[:-1]) == 1
