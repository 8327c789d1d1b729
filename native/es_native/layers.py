"""The layers of a policy network. Their weights are laid out as Keras lays them out, array after array."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from es_native.activations import ACTIVATIONS, sigmoid, tanh
from es_native.products import WIDTH, affine
from es_native.vectors import Index, Pointer, padded, repeat


@dataclass(frozen=True)
class Layer(ABC):
    """One step from `inputs` numbers to `outputs`."""

    inputs: int
    outputs: int

    @property
    @abstractmethod
    def shapes(self) -> list[tuple[int, ...]]:
        """The shapes of the weight arrays, in their order."""

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for shape in self.shapes)

    @property
    def memory(self) -> int:
        """Floats that last from step to step, and start an episode as zeros."""
        return 0

    @property
    def scratch(self) -> int:
        """Floats needed within a step."""
        return 0

    @abstractmethod
    def emit(self, weights: list[Pointer], source: Pointer, target: Pointer, memory: Pointer, scratch: Pointer) -> None:
        """Emit the step. `weights` has one pointer for each of `shapes`."""


@dataclass(frozen=True)
class Dense(Layer):
    activation: str = "linear"
    bias: bool = True

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [(self.inputs, self.outputs), (self.outputs,)][: 1 + self.bias]

    def emit(self, weights: list[Pointer], source: Pointer, target: Pointer, memory: Pointer, scratch: Pointer) -> None:
        bias = weights[1] if self.bias else None
        affine(source, weights[0], bias, (self.inputs, self.outputs), target, ACTIVATIONS[self.activation])


@dataclass(frozen=True)
class GRU(Layer):
    """Gates in the order update, reset, candidate. The reset gate applies after the recurrent product."""

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [(self.inputs, 3 * self.outputs), (self.outputs, 3 * self.outputs), (2, 3 * self.outputs)]

    @property
    def memory(self) -> int:
        return padded(self.outputs)

    @property
    def scratch(self) -> int:
        return 2 * padded(3 * self.outputs + WIDTH)

    def emit(self, weights: list[Pointer], source: Pointer, target: Pointer, memory: Pointer, scratch: Pointer) -> None:
        units = self.outputs
        fed, recalled = scratch, scratch + self.scratch // 2
        affine(source, weights[0], weights[2], (self.inputs, 3 * units), fed)
        affine(memory, weights[1], weights[2] + 3 * units, (units, 3 * units), recalled)

        def advance(index: int | Index) -> None:
            at = index * WIDTH
            x, h = ([(gates + at + k * units).load(WIDTH) for k in range(3)] for gates in (fed, recalled))
            update, reset = sigmoid(x[0] + h[0]), sigmoid(x[1] + h[1])
            candidate = tanh(reset.times_plus(h[2], x[2]))
            state = update.times_plus((memory + at).load(WIDTH) - candidate, candidate)
            (memory + at).store(state)
            (target + at).store(state)

        repeat(source.builder, padded(units) // WIDTH, advance)


@dataclass(frozen=True)
class LSTM(Layer):
    """Gates in the order input, forget, candidate, output. The memory is the hidden state, then the cell."""

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [(self.inputs, 4 * self.outputs), (self.outputs, 4 * self.outputs), (4 * self.outputs,)]

    @property
    def memory(self) -> int:
        return 2 * padded(self.outputs)

    @property
    def scratch(self) -> int:
        return padded(4 * self.outputs + WIDTH)

    def emit(self, weights: list[Pointer], source: Pointer, target: Pointer, memory: Pointer, scratch: Pointer) -> None:
        units = self.outputs
        cells = memory + padded(units)
        affine(source, weights[0], weights[2], (self.inputs, 4 * units), scratch)
        affine(memory, weights[1], scratch, (units, 4 * units), scratch)

        def advance(index: int | Index) -> None:
            at = index * WIDTH
            enter, forget, candidate, leave = ((scratch + at + k * units).load(WIDTH) for k in range(4))
            cell = sigmoid(forget).times_plus((cells + at).load(WIDTH), sigmoid(enter) * tanh(candidate))
            state = sigmoid(leave) * tanh(cell)
            (cells + at).store(cell)
            (memory + at).store(state)
            (target + at).store(state)

        repeat(source.builder, padded(units) // WIDTH, advance)


@dataclass(frozen=True)
class Convolution(Layer):
    """Over an image with its channels last, without padding. Its last store overruns, so a layer must follow it."""

    image: tuple[int, int, int]  # height, width, channels
    window: tuple[int, int]
    strides: tuple[int, int]
    filters: int
    activation: str = "linear"
    bias: bool = True

    @classmethod
    def over(
        cls, image: Sequence[int], window: Sequence[int], strides: Sequence[int], filters: int, *options: Any
    ) -> "Convolution":
        """The layer with its `inputs` and `outputs` worked out."""
        height, width, channels = image
        layer = cls(
            0, 0, (height, width, channels), (window[0], window[1]), (strides[0], strides[1]), filters, *options
        )
        return replace(layer, inputs=math.prod(image), outputs=math.prod(layer.result))

    @property
    def result(self) -> tuple[int, int, int]:
        """The shape of the image that it makes."""
        height, width = ((self.image[k] - self.window[k]) // self.strides[k] + 1 for k in range(2))
        return height, width, self.filters

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [(*self.window, self.image[2], self.filters), (self.filters,)][: 1 + self.bias]

    @property
    def scratch(self) -> int:
        return padded(math.prod(self.window) * self.image[2] + WIDTH)

    def emit(self, weights: list[Pointer], source: Pointer, target: Pointer, memory: Pointer, scratch: Pointer) -> None:
        builder, (_, width, channels), (rows, columns, filters) = source.builder, self.image, self.result
        run = self.window[1] * channels  # one row of a window, which is contiguous
        bias = weights[1] if self.bias else None

        def place(row: int | Index, column: int | Index) -> None:
            corner = source + row * (self.strides[0] * width * channels) + column * (self.strides[1] * channels)
            repeat(builder, self.window[0], lambda k: _copy(corner + k * (width * channels), scratch + k * run, run))
            pixel = target + row * (columns * filters) + column * filters
            affine(scratch, weights[0], bias, (self.window[0] * run, filters), pixel, ACTIVATIONS[self.activation])

        repeat(builder, rows, lambda row: repeat(builder, columns, lambda column: place(row, column)))


@dataclass(frozen=True)
class Interleave(Layer):
    """Turns a stack of `frames` images, each of `depth` channels, into one image with all those channels last."""

    frames: int
    depth: int

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return []

    def emit(self, weights: list[Pointer], source: Pointer, target: Pointer, memory: Pointer, scratch: Pointer) -> None:
        frames, depth, plane = self.frames, self.depth, self.inputs // self.frames

        def move(pixel: int | Index, frame: int | Index) -> None:
            values = (source + frame * plane + pixel * depth).load(depth)
            (target + pixel * (frames * depth) + frame * depth).store(values)

        builder = source.builder
        repeat(builder, plane // depth, lambda pixel: repeat(builder, frames, lambda frame: move(pixel, frame)))


def _copy(source: Pointer, target: Pointer, count: int) -> None:
    """In whole vectors, so it may write up to one vector too many."""
    repeat(
        source.builder, padded(count) // WIDTH, lambda k: (target + k * WIDTH).store((source + k * WIDTH).load(WIDTH))
    )
