"""A policy's step on a batch, written once for every format that is a graph of tensor operations."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from es_engine.arrays import Array
from es_engine.policies.export.parts import ActionPart, FilterPart, LayerPart, ObservationPart, PolicyParts
from es_native.layers import GRU, LSTM, Convolution, Dense, Interleave

MEMORY = "memory"  # the name of the input
NEXT_MEMORY = "next_memory"  # the name of the output

Tensors = dict[str, Any]  # by name
NetworkCall = Callable[[Any, Any], tuple[Any, Any]]  # from the inputs and the memory to the outputs and the next memory


@dataclass(frozen=True)
class TensorType:
    """The shape, without the batch, and the dtype of an input or an output of a graph."""

    shape: tuple[int, ...]
    dtype: str


class Operations(Protocol):
    """The tensor operations that a format must supply. The first axis of every tensor is the batch."""

    def apply(self, name: str, *operands: Any) -> Any:
        """An element-wise operation: add, subtract, multiply, minimum, maximum, equal, round, tanh, sigmoid or relu.

        A second operand may be a NumPy array.
        """

    def cast(self, x: Any, dtype: str) -> Any: ...

    def reshape(self, x: Any, shape: Sequence[int]) -> Any:
        """`shape` is without the batch."""

    def transpose(self, x: Any, axes: Sequence[int]) -> Any: ...

    def take(self, x: Any, columns: Array) -> Any:
        """`x[:, columns]`."""

    def join(self, tensors: Sequence[Any]) -> Any:
        """The tensors side by side."""

    def argmax(self, x: Any) -> Any:
        """Over the last axis."""

    def dense(self, x: Any, kernel: Array, bias: Array | None = None) -> Any:
        """`x @ kernel + bias`."""

    def convolve(self, x: Any, strides: Sequence[int], kernel: Array, bias: Array | None = None) -> Any:
        """A convolution without padding, on images with their channels last."""


def input_types(parts: PolicyParts) -> dict[str, TensorType]:
    """The inputs of the graph, by name."""
    types = {part.tensor.name: TensorType(part.tensor.shape, part.tensor.dtype) for part in parts.observations}
    if parts.memory_size:
        types[MEMORY] = TensorType((parts.memory_size,), "float32")
    return types


def output_types(parts: PolicyParts) -> dict[str, TensorType]:
    """The outputs of the graph, by name."""
    types = {part.tensor.name: TensorType(part.tensor.shape, part.tensor.dtype) for part in parts.actions}
    if parts.memory_size:
        types[NEXT_MEMORY] = TensorType((parts.memory_size,), "float32")
    return types


def tensor_table(parts: PolicyParts) -> list[str]:
    """A line for each input and output of the graph."""
    labels = {tensor.name: tensor.label for tensor in parts.tensors if tensor.path}  # only nested leaves need one
    lines = []
    for side, types in (("input", input_types(parts)), ("output", output_types(parts))):
        for name, tensor_type in types.items():
            shape = ", ".join(["batch", *map(str, tensor_type.shape)])
            line = f"  {side:<7}{name:<16}{tensor_type.dtype:<8}[{shape}]  {labels.get(name, '')}"
            lines.append(line.rstrip())
    return lines


def step(ops: Operations, parts: PolicyParts, inputs: Tensors, network: NetworkCall | None = None) -> Tensors:
    """The outputs of the graph for these inputs. If `network` is given, it is called in place of the layers."""
    x = ops.join([_encode(ops, part, inputs[part.tensor.name], parts.precision) for part in parts.observations])
    if parts.filter is not None:
        x = _normalize(ops, parts.filter, x)
    x = ops.cast(x, "float32")

    memory = inputs.get(MEMORY)
    if network is None:
        x, next_memory = _forward(ops, parts.layers, x, memory)
    else:
        x, next_memory = network(x, memory)

    outputs = {part.tensor.name: _decode(ops, part, x, parts.precision) for part in parts.actions}
    if parts.memory_size:
        outputs[NEXT_MEMORY] = next_memory
    return outputs


def _encode(ops: Operations, part: ObservationPart, x: Any, precision: str) -> Any:
    x = ops.reshape(x, [math.prod(part.tensor.shape)])
    x = ops.cast(x, precision)
    if part.one_hot is None:
        return x
    entries = ops.take(x, part.one_hot.entries)
    is_hot = ops.apply("equal", entries, part.one_hot.categories.astype(precision))
    return ops.cast(is_hot, precision)


def _normalize(ops: Operations, part: FilterPart, x: Any) -> Any:
    x = ops.apply("subtract", x, part.mean)
    if part.mean_rest is not None:
        x = ops.apply("subtract", x, part.mean_rest)
    x = ops.apply("multiply", x, part.gain)
    limit = np.array([part.clip], part.gain.dtype)
    return _clip(ops, x, -limit, limit)


def _forward(ops: Operations, layers: list[LayerPart], x: Any, memory: Any) -> tuple[Any, Any]:
    """The network's outputs, and its next memory. The memory holds the states of all layers side by side."""
    next_states = []
    start = 0  # of this layer's part of the memory
    for part in layers:
        layer = part.layer
        state_columns = start + np.arange(layer.outputs)
        if isinstance(layer, GRU):
            x = _gru(ops, part, x, state=ops.take(memory, state_columns))
            next_states.append(x)
        elif isinstance(layer, LSTM):
            state = ops.take(memory, state_columns)
            cell = ops.take(memory, state_columns + layer.outputs)
            x, next_cell = _lstm(ops, part, x, state, cell)
            next_states += [x, next_cell]
        elif isinstance(layer, Interleave):
            x = _interleave(ops, layer, x)
        elif isinstance(layer, Convolution):
            x = _convolution(ops, layer, part.arrays, x)
        else:
            assert isinstance(layer, Dense)
            x = _activate(ops, layer.activation, ops.dense(x, *part.arrays))
        start += part.memory_size
    next_memory = ops.join(next_states) if next_states else None
    return x, next_memory


def _activate(ops: Operations, activation: str, x: Any) -> Any:
    if activation == "linear":
        return x
    return ops.apply(activation, x)


def _convolution(ops: Operations, layer: Convolution, arrays: Sequence[Array], x: Any) -> Any:
    image = ops.reshape(x, layer.image)
    image = ops.convolve(image, layer.strides, *arrays)
    return _activate(ops, layer.activation, ops.reshape(image, [layer.outputs]))


def _interleave(ops: Operations, layer: Interleave, x: Any) -> Any:
    pixels = layer.outputs // (layer.frames * layer.depth)
    by_frame = ops.reshape(x, [layer.frames, pixels, layer.depth])
    by_pixel = ops.transpose(by_frame, [0, 2, 1, 3])
    return ops.reshape(by_pixel, [layer.outputs])


def _split_gates(ops: Operations, x: Any, gates: int, units: int) -> list[Any]:
    return [ops.take(x, gate * units + np.arange(units)) for gate in range(gates)]


def _gru(ops: Operations, part: LayerPart, x: Any, state: Any) -> Any:
    """The next state."""
    kernel, recurrent_kernel, biases = part.arrays
    bias, recurrent_bias = biases
    units = part.layer.outputs
    x_update, x_reset, x_candidate = _split_gates(ops, ops.dense(x, kernel, bias), 3, units)
    h_update, h_reset, h_candidate = _split_gates(ops, ops.dense(state, recurrent_kernel, recurrent_bias), 3, units)

    update = ops.apply("sigmoid", ops.apply("add", x_update, h_update))
    reset = ops.apply("sigmoid", ops.apply("add", x_reset, h_reset))
    after_reset = ops.apply("multiply", reset, h_candidate)
    candidate = ops.apply("tanh", ops.apply("add", x_candidate, after_reset))
    kept = ops.apply("multiply", update, ops.apply("subtract", state, candidate))
    return ops.apply("add", kept, candidate)


def _lstm(ops: Operations, part: LayerPart, x: Any, state: Any, cell: Any) -> tuple[Any, Any]:
    """The next state and the next cell."""
    kernel, recurrent_kernel, bias = part.arrays
    sums = ops.apply("add", ops.dense(x, kernel, bias), ops.dense(state, recurrent_kernel))
    input_sum, forget_sum, candidate_sum, output_sum = _split_gates(ops, sums, 4, part.layer.outputs)

    input_gate = ops.apply("sigmoid", input_sum)
    forget_gate = ops.apply("sigmoid", forget_sum)
    candidate = ops.apply("tanh", candidate_sum)
    output_gate = ops.apply("sigmoid", output_sum)
    kept = ops.apply("multiply", forget_gate, cell)
    added = ops.apply("multiply", input_gate, candidate)
    next_cell = ops.apply("add", kept, added)
    next_state = ops.apply("multiply", output_gate, ops.apply("tanh", next_cell))
    return next_state, next_cell


def _decode(ops: Operations, part: ActionPart, outputs: Any, precision: str) -> Any:
    x = ops.take(outputs, part.output_indices)
    if part.is_choice:
        x = ops.argmax(x)
    elif part.tanh.any():
        x = _tanh_where(ops, part.tanh, x)
    x = ops.cast(x, precision)
    x = ops.apply("multiply", x, part.scale)
    x = ops.apply("add", x, part.offset)
    x = _clip(ops, x, part.low, part.high)
    if part.is_rounded:
        x = ops.apply("round", x)
    x = ops.reshape(x, part.tensor.shape)
    return ops.cast(x, part.tensor.dtype)


def _tanh_where(ops: Operations, is_squashed: Array, x: Any) -> Any:
    """`where(is_squashed, tanh(x), x)`, from the operations that every format has."""
    mask = is_squashed.astype(np.float32)
    squashed = ops.apply("multiply", ops.apply("tanh", x), mask)
    unchanged = ops.apply("multiply", x, 1 - mask)
    return ops.apply("add", squashed, unchanged)


def _clip(ops: Operations, x: Any, low: Array, high: Array) -> Any:
    x = ops.apply("maximum", x, low)
    return ops.apply("minimum", x, high)
