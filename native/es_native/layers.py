"""The layers of a policy network. Their weights are laid out as Keras lays them out, array after array."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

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
