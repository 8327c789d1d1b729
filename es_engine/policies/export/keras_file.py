"""The export as a .keras file of Keras's own layers and operations, which loads in safe mode."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from es_engine.errors import UsageError
from es_engine.policies.export.graph import GraphPolicy, Tensors, signatures, step
from es_engine.policies.export.parts import parts_of
from es_engine.policies.keras.runtime import keras, tensorflow
from es_engine.policies.keras.traced import TracedNetwork
from es_engine.policies.keras.tracing import call_model, float_variables, is_built_in
from es_engine.policies.networks import split
from es_engine.policies.policy import Policy


def write(policy: Policy, path: Path) -> None:
    build(policy).save(path)


def load(policy: Policy, path: Path) -> GraphPolicy:
    model = keras().saving.load_model(path, safe_mode=True)
    inputs, outputs = signatures(parts_of(policy))
    call = tensorflow().function(lambda given: model(_sole(given, inputs)), autograph=False)
    return GraphPolicy(policy, lambda given: call(given) if len(outputs) > 1 else dict.fromkeys(outputs, call(given)))


def build(policy: Policy) -> Any:
    """The model. It takes and returns a dict where there are several tensors."""
    parts, network = parts_of(policy), policy.architecture.network
    inputs, outputs = signatures(parts)
    given = {name: keras().Input(shape, dtype=dtype, name=name) for name, (shape, dtype) in inputs.items()}
    own = functools.partial(_own_model, network, policy) if isinstance(network, TracedNetwork) else None
    made = step(KerasOperations(), parts, given, own)
    return keras().Model(_sole(given, inputs), _sole(made, outputs), name="policy")


def _sole(tensors: Tensors, names: Any) -> Any:
    return tensors if len(names) > 1 else tensors[next(iter(names))]


def _own_model(network: TracedNetwork, policy: Policy, x: Any, memory: None) -> tuple[Any, None]:
    description = json.loads(network.model or "null")
    if not is_built_in(description):
        raise UsageError("this policy's file describes a model that is not made of Keras's own layers")
    model = keras().saving.deserialize_keras_object(description, safe_mode=True)
    values = split(network.complete(policy.weights), network.shapes)
    for variable, value in zip(float_variables(model), values, strict=True):
        variable.assign(value)
    for layer in model._flatten_layers():
        if isinstance(layer, keras().layers.Normalization):
            layer.finalize_state()  # it computes with copies of its variables
    return call_model(model, x, network.feeding, policy.action_space), None


class KerasOperations:
    """`Operations` on Keras's symbolic tensors, or on TensorFlow's."""

    def __init__(self) -> None:
        self._ops, self._layers = keras().ops, keras().layers

    def apply(self, name: str, *operands: Any) -> Any:
        return getattr(self._ops, name)(*operands)

    def cast(self, x: Any, dtype: str) -> Any:
        return self._ops.cast(x, dtype)

    def reshape(self, x: Any, shape: Sequence[int]) -> Any:
        return self._ops.reshape(x, (-1, *shape))

    def transpose(self, x: Any, axes: Sequence[int]) -> Any:
        return self._ops.transpose(x, axes)

    def take(self, x: Any, columns: Any) -> Any:
        return self._ops.take(x, columns, axis=1)

    def join(self, rows: Sequence[Any]) -> Any:
        return self._ops.concatenate(list(rows), axis=1) if len(rows) > 1 else rows[0]

    def argmax(self, x: Any) -> Any:
        return self._ops.argmax(x, axis=-1)

    def dense(self, x: Any, kernel: Any, bias: Any = None) -> Any:
        return self._through(self._layers.Dense, x, kernel, bias)

    def convolve(self, x: Any, strides: Sequence[int], kernel: Any, bias: Any = None) -> Any:
        options = {"kernel_size": kernel.shape[:2], "strides": strides, "data_format": "channels_last"}
        return self._through(self._layers.Conv2D, x, kernel, bias, **options)

    def _through(self, kind: Any, x: Any, kernel: Any, bias: Any, **options: Any) -> Any:
        layer = kind(
            kernel.shape[-1], use_bias=bias is not None, kernel_initializer="zeros", dtype="float32", **options
        )
        result = layer(x)
        layer.set_weights([array for array in (kernel, bias) if array is not None])
        return result
