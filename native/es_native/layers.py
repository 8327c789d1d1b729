"""The layers of a policy network. Their weights are laid out as Keras lays them out, array after array."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from es_native.activations import ACTIVATIONS, sigmoid, tanh
from es_native.products import affine
from es_native.registers import WIDTH, LoopIndex, Pointer, Register, emit_loop, padded


class LayerBuffers(NamedTuple):
    """Where in a lane the emitted code of one layer reads and writes."""

    weights: list[Pointer]  # one for each of the layer's `shapes`
    source: Pointer
    target: Pointer
    memory: Pointer
    scratch: Pointer


@dataclass(frozen=True)
class Layer(ABC):
    """The shape of a layer from `inputs` numbers to `outputs` numbers, and the code that computes it."""

    inputs: int
    outputs: int

    @property
    @abstractmethod
    def shapes(self) -> list[tuple[int, ...]]:
        """The shapes of the weight arrays, in their order."""

    @property
    def size(self) -> int:
        """The number of weights."""
        return sum(math.prod(shape) for shape in self.shapes)

    @property
    def memory(self) -> int:
        """The number of floats that last from step to step. They start an episode as zeros."""
        return 0

    @property
    def scratch(self) -> int:
        """The number of floats that the layer needs within a step."""
        return 0

    @abstractmethod
    def emit(self, buffers: LayerBuffers) -> None:
        """Emit the code of one forward pass."""


@dataclass(frozen=True)
class Dense(Layer):
    """A fully connected layer."""

    activation: str = "linear"
    bias: bool = True

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        matrix = (self.inputs, self.outputs)
        return [matrix, (self.outputs,)] if self.bias else [matrix]

    def emit(self, buffers: LayerBuffers) -> None:
        matrix = buffers.weights[0]
        bias = buffers.weights[1] if self.bias else None
        affine(buffers.source, matrix, bias, (self.inputs, self.outputs), buffers.target, ACTIVATIONS[self.activation])


@dataclass(frozen=True)
class GRU(Layer):
    """A gated recurrent unit.

    The gates are in the order update, reset, candidate. The reset gate applies after the recurrent product.
    """

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [(self.inputs, 3 * self.outputs), (self.outputs, 3 * self.outputs), (2, 3 * self.outputs)]

    @property
    def memory(self) -> int:
        return padded(self.outputs)

    @property
    def scratch(self) -> int:
        return 2 * padded(3 * self.outputs + WIDTH)

    def emit(self, buffers: LayerBuffers) -> None:
        units = self.outputs
        input_matrix, recurrent_matrix, input_bias = buffers.weights
        recurrent_bias = input_bias + 3 * units  # the second row of the same array
        input_gates = buffers.scratch
        recurrent_gates = buffers.scratch + self.scratch // 2
        affine(buffers.source, input_matrix, input_bias, (self.inputs, 3 * units), input_gates)
        affine(buffers.memory, recurrent_matrix, recurrent_bias, (units, 3 * units), recurrent_gates)

        def update_vector(index: int | LoopIndex) -> None:
            first = index * WIDTH
            x_update, x_reset, x_candidate = _load_gates(input_gates + first, 3, units)
            h_update, h_reset, h_candidate = _load_gates(recurrent_gates + first, 3, units)
            update = sigmoid(x_update + h_update)
            reset = sigmoid(x_reset + h_reset)
            candidate = tanh(reset.fma(h_candidate, x_candidate))
            previous = (buffers.memory + first).load(WIDTH)
            state = update.fma(previous - candidate, candidate)
            (buffers.memory + first).store(state)
            (buffers.target + first).store(state)

        emit_loop(buffers.source.builder, padded(units) // WIDTH, update_vector)


@dataclass(frozen=True)
class LSTM(Layer):
    """A long short-term memory.

    The gates are in the order input, forget, candidate, output. The memory is the hidden state, then the cell.
    """

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [(self.inputs, 4 * self.outputs), (self.outputs, 4 * self.outputs), (4 * self.outputs,)]

    @property
    def memory(self) -> int:
        return 2 * padded(self.outputs)

    @property
    def scratch(self) -> int:
        return padded(4 * self.outputs + WIDTH)

    def emit(self, buffers: LayerBuffers) -> None:
        units = self.outputs
        input_matrix, recurrent_matrix, bias = buffers.weights
        states = buffers.memory
        cells = buffers.memory + padded(units)
        gates = buffers.scratch
        affine(buffers.source, input_matrix, bias, (self.inputs, 4 * units), gates)
        affine(states, recurrent_matrix, gates, (units, 4 * units), gates)  # the first product is this one's bias

        def update_vector(index: int | LoopIndex) -> None:
            first = index * WIDTH
            input_gate, forget_gate, candidate, output_gate = _load_gates(gates + first, 4, units)
            kept_fraction = sigmoid(forget_gate)
            previous = (cells + first).load(WIDTH)
            cell = kept_fraction.fma(previous, sigmoid(input_gate) * tanh(candidate))
            state = sigmoid(output_gate) * tanh(cell)
            (cells + first).store(cell)
            (states + first).store(state)
            (buffers.target + first).store(state)

        emit_loop(buffers.source.builder, padded(units) // WIDTH, update_vector)


@dataclass(frozen=True)
class Convolution(Layer):
    """A 2D convolution without padding, over an image with its channels last.

    It may write up to one vector past its outputs, so it cannot be a network's last layer.
    """

    image: tuple[int, int, int]  # height, width, channels
    window: tuple[int, int]
    strides: tuple[int, int]
    filters: int
    activation: str = "linear"
    bias: bool = True

    @classmethod
    def over(
        cls,
        image: Sequence[int],
        window: Sequence[int],
        strides: Sequence[int],
        filters: int,
        activation: str = "linear",
        bias: bool = True,
    ) -> "Convolution":
        """The layer with its `inputs` and `outputs` worked out."""
        height, width, channels = image
        layer = cls(
            inputs=math.prod(image),
            outputs=0,
            image=(height, width, channels),
            window=(window[0], window[1]),
            strides=(strides[0], strides[1]),
            filters=filters,
            activation=activation,
            bias=bias,
        )
        return replace(layer, outputs=math.prod(layer.result))

    @property
    def result(self) -> tuple[int, int, int]:
        """The shape of the image that it makes."""
        height = (self.image[0] - self.window[0]) // self.strides[0] + 1
        width = (self.image[1] - self.window[1]) // self.strides[1] + 1
        return height, width, self.filters

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        kernel = (*self.window, self._channels, self.filters)
        return [kernel, (self.filters,)] if self.bias else [kernel]

    @property
    def scratch(self) -> int:
        return padded(math.prod(self.window) * self._channels + WIDTH)

    @property
    def _channels(self) -> int:
        return self.image[-1]

    def emit(self, buffers: LayerBuffers) -> None:
        """For each pixel of the result, copy its window into the scratch buffer, and apply a dense layer to that."""
        builder = buffers.source.builder
        _, image_width, channels = self.image
        window_height, window_width = self.window
        row_stride, column_stride = self.strides
        rows, columns, filters = self.result
        image_row_size = image_width * channels
        window_row_size = window_width * channels
        matrix = buffers.weights[0]
        bias = buffers.weights[1] if self.bias else None
        matrix_shape = (window_height * window_row_size, filters)

        def emit_pixel(row: int | LoopIndex, column: int | LoopIndex) -> None:
            corner = buffers.source + row * (row_stride * image_row_size) + column * (column_stride * channels)

            def copy_window_row(k: int | LoopIndex) -> None:
                _copy(corner + k * image_row_size, buffers.scratch + k * window_row_size, window_row_size)

            emit_loop(builder, window_height, copy_window_row)
            pixel = buffers.target + row * (columns * filters) + column * filters
            affine(buffers.scratch, matrix, bias, matrix_shape, pixel, ACTIVATIONS[self.activation])

        def emit_row(row: int | LoopIndex) -> None:
            emit_loop(builder, columns, lambda column: emit_pixel(row, column))

        emit_loop(builder, rows, emit_row)


@dataclass(frozen=True)
class Interleave(Layer):
    """Turns a stack of `frames` images, each of `depth` channels, into one image with all those channels last."""

    frames: int
    depth: int

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return []

    def emit(self, buffers: LayerBuffers) -> None:
        builder = buffers.source.builder
        frame_size = self.inputs // self.frames

        def copy_channels(pixel: int | LoopIndex, frame: int | LoopIndex) -> None:
            channels = (buffers.source + frame * frame_size + pixel * self.depth).load(self.depth)
            (buffers.target + pixel * (self.frames * self.depth) + frame * self.depth).store(channels)

        def emit_pixel(pixel: int | LoopIndex) -> None:
            emit_loop(builder, self.frames, lambda frame: copy_channels(pixel, frame))

        emit_loop(builder, frame_size // self.depth, emit_pixel)


def _load_gates(first: Pointer, gates: int, units: int) -> list[Register]:
    """One vector of each gate. The gates lie one after another, and each has `units` entries."""
    return [(first + gate * units).load(WIDTH) for gate in range(gates)]


def _copy(source: Pointer, target: Pointer, count: int) -> None:
    """Emit a copy of `count` floats. It copies whole vectors, so it may write up to one vector too many."""

    def copy_vector(index: int | LoopIndex) -> None:
        first = index * WIDTH
        (target + first).store((source + first).load(WIDTH))

    emit_loop(source.builder, padded(count) // WIDTH, copy_vector)
