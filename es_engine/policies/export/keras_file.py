"""The export as a .keras file. It has only Keras's own layers and operations, so it loads in safe mode."""

import functools
import json
import zipfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from es_engine.arrays import Array
from es_engine.policies.export.graph import Tensors, input_types, output_types, step
from es_engine.policies.export.graph_policy import GraphPolicy
from es_engine.policies.export.parts import PolicyParts
from es_engine.policies.keras.calling import call_model
from es_engine.policies.keras.graph_network import GraphNetwork
from es_engine.policies.keras.internals import refresh_normalization_layers
from es_engine.policies.keras.safety import load_model_file, model_from_config
from es_engine.policies.keras.weights import float_variables
from es_engine.policies.networks import split
from es_engine.policies.policy import Policy
from es_engine.tensorflow_loader import keras, tensorflow

_MODEL_NAME = "policy"


def write(policy: Policy, parts: PolicyParts, path: Path) -> None:
    build_model(policy, parts).save(path)


def load(policy: Policy, parts: PolicyParts, path: Path) -> GraphPolicy:
    model = load_model_file(path)
    output_names = list(output_types(parts))

    def run(inputs: Tensors) -> Tensors:
        return call_by_name(model, inputs, output_names)

    return GraphPolicy(policy, parts, tensorflow().function(run, autograph=False))


def is_replaceable(path: Path) -> bool:
    """Whether `path` is an earlier export: a model of our name that casts an input `observation` to float64."""
    try:
        model = json.loads(zipfile.Path(path, "config.json").read_bytes())["config"]
        is_named_as_ours = model["name"] == _MODEL_NAME and model["layers"][0]["name"].startswith("observation")
        cast_dtypes = [layer["config"]["dtype"] for layer in model["layers"] if layer["class_name"] == "Cast"]
    except (OSError, zipfile.BadZipFile, ValueError, LookupError, TypeError):
        return False
    return is_named_as_ours and "float64" in cast_dtypes


def build_model(policy: Policy, parts: PolicyParts) -> Any:
    """The policy as a Keras model. The model takes a dict if it has several inputs, and likewise for its outputs."""
    inputs = {}
    for name, tensor_type in input_types(parts).items():
        inputs[name] = keras().Input(tensor_type.shape, dtype=tensor_type.dtype, name=name)

    network = policy.architecture.network
    if isinstance(network, GraphNetwork):
        outputs = step(KerasOperations(), parts, inputs, functools.partial(_call_users_model, policy, network))
    else:
        outputs = step(KerasOperations(), parts, inputs)
    return keras().Model(_unwrap_single(inputs), _unwrap_single(outputs), name=_MODEL_NAME)


def call_by_name(model: Any, inputs: Tensors, output_names: Collection[str]) -> Tensors:
    """Call a model from `build_model` with a dict and get a dict, however many inputs and outputs it has."""
    outputs = model(_unwrap_single(inputs))
    if len(output_names) > 1:
        return dict(outputs)
    (name,) = output_names
    return {name: outputs}


def _unwrap_single(tensors: Tensors) -> Any:
    """The only tensor by itself, or the whole dict if there are several."""
    if len(tensors) > 1:
        return tensors
    (tensor,) = tensors.values()
    return tensor


def _call_users_model(policy: Policy, network: GraphNetwork, x: Any, memory: None) -> tuple[Any, None]:
    """Rebuild the user's model with the trained weights, and call it. Such a model has no memory."""
    assert network.model_config is not None  # `format_for` has refused any other network
    model = model_from_config(network.model_config)
    values = split(network.complete(policy.weights), network.weight_shapes)
    for variable, value in zip(float_variables(model), values, strict=True):
        variable.assign(value)
    refresh_normalization_layers(model)
    return call_model(model, x, network.feeds, policy.action_space), None


class KerasOperations:
    """`graph.Operations` on Keras's symbolic tensors, or on TensorFlow's tensors."""

    def __init__(self) -> None:
        self._ops = keras().ops
        self._layers = keras().layers

    def apply(self, name: str, *operands: Any) -> Any:
        return getattr(self._ops, name)(*operands)

    def cast(self, x: Any, dtype: str) -> Any:
        return self._ops.cast(x, dtype)

    def reshape(self, x: Any, shape: Sequence[int]) -> Any:
        return self._ops.reshape(x, (-1, *shape))

    def transpose(self, x: Any, axes: Sequence[int]) -> Any:
        return self._ops.transpose(x, axes)

    def take(self, x: Any, columns: Array) -> Any:
        return self._ops.take(x, columns, axis=1)

    def join(self, tensors: Sequence[Any]) -> Any:
        if len(tensors) == 1:
            return tensors[0]
        return self._ops.concatenate(list(tensors), axis=1)

    def argmax(self, x: Any) -> Any:
        return self._ops.argmax(x, axis=-1)

    def dense(self, x: Any, kernel: Array, bias: Array | None = None) -> Any:
        return _call_new_layer(self._layers.Dense, x, kernel, bias)

    def convolve(self, x: Any, strides: Sequence[int], kernel: Array, bias: Array | None = None) -> Any:
        options = {"kernel_size": kernel.shape[:2], "strides": strides, "data_format": "channels_last"}
        return _call_new_layer(self._layers.Conv2D, x, kernel, bias, **options)


def _call_new_layer(layer_class: Any, x: Any, kernel: Array, bias: Array | None, **options: Any) -> Any:
    """Pass `x` through a new layer that has these weights."""
    units = kernel.shape[-1]
    layer = layer_class(units, use_bias=bias is not None, kernel_initializer="zeros", dtype="float32", **options)
    result = layer(x)  # the first call creates the layer's variables
    layer.set_weights([kernel] if bias is None else [kernel, bias])
    return result
