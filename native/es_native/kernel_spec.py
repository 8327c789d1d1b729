"""What a policy's kernels are compiled for: its layers, and how its outputs become an action."""

import enum
import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from es_native.lanes import allocate_lanes, lane_dtype
from es_native.layers import Layer


class Rounding(enum.IntEnum):
    """How a number of an action is rounded, so that it fits the type of its space."""

    NONE = 0
    FLOAT32 = 1
    INTEGER = 2


class Component(NamedTuple):
    """How one number of an action follows from the network's outputs.

    With `options`, it is `offset + scale * k`, where k is the place of the largest of that many outputs. Without, it is
    `offset + scale * y` for one output y, or for its tanh. Noise is added, and the result clipped and rounded.
    """

    options: int
    tanh: bool
    offset: float
    scale: float
    low: float
    high: float
    rounding: int
    noisy: bool


@dataclass(frozen=True)
class KernelSpec:
    """The shape of a policy. Without layers, the caller computes a lane's `outputs` from its `inputs`."""

    inputs: int
    layers: tuple[Layer, ...]
    components: tuple[Component, ...]
    moments: bool  # whether each episode measures the moments of its observations

    @property
    def outputs(self) -> int:
        return sum(max(1, component.options) for component in self.components)

    @property
    def size(self) -> int:
        """The number of weights."""
        return sum(layer.size for layer in self.layers)

    @property
    def measured_inputs(self) -> int:
        """The number of inputs whose moments are measured."""
        return self.inputs if self.moments else 0

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        """The record of one lane; see `es_native.lanes`."""
        return lane_dtype(
            self.layers,
            inputs=self.inputs,
            measured_inputs=self.measured_inputs,
            outputs=self.outputs,
            actions=len(self.components),
        )

    def allocate(self, count: int) -> NDArray[Any]:
        """So many new lanes for this policy."""
        return allocate_lanes(self.dtype, count)
