"""From a network's outputs to an element of the action space.

An action is a row of numbers. A `Component` tells the kernels how to compute one of them from the outputs.
"""

import functools
import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Interval
from gymnasium import spaces
from numpy.typing import NDArray

from es_engine.errors import UsageError
from es_engine.policies.spaces import Leaf, LeafPath, Reader, Space, assembler, categories, describe, leaves, value_at
from es_native.kernel_spec import Component, Rounding

LARGEST_ACTION = 100_000  # numbers
_LARGEST_EXACT_INTEGER = 2.0**53  # the kernels hold every number of an action as a float64
_WIDEST_RANGE = 1e6  # a wider range counts as unbounded, such as that of a Box up to the largest float

# A bit is 1 if its output is positive.
_BIT = Component(
    options=0, tanh=False, offset=0.5, scale=0.5, low=0.0, high=1.0, rounding=Rounding.INTEGER, noisy=False
)


@dataclass(frozen=True)
class ActionSettings:
    """The settings under [actions]."""

    squash: Literal["scale", "tanh", "clip"] = "scale"
    """For a bounded Box: `scale` maps outputs of ±1 to the bounds, `tanh` nears them smoothly, `clip` only clips."""
    bins: Annotated[int, Interval(ge=0, le=10_000)] = 0
    """If not 0, each number of a Box takes one of this many evenly spaced values."""
    noise: Annotated[float, Interval(ge=0, le=1e30)] = 0.0
    """The std of the Gaussian noise on float actions, in training only."""

    def __post_init__(self) -> None:
        if self.bins == 1:
            raise UsageError("actions.bins must be at least 2, or 0 for no bins, got 1")


class ActionCodec:
    """Describes each number of an action for the kernels, and builds the action from those numbers."""

    def __init__(self, space: Space, settings: ActionSettings) -> None:
        self.space = space
        self.settings = settings
        self.leaves = list(leaves(space, "action"))
        self.sizes = [math.prod(leaf.space.shape) for leaf in self.leaves]
        size = sum(self.sizes)
        if not 0 < size <= LARGEST_ACTION:
            raise UsageError(f"an action must have from 1 to {LARGEST_ACTION:,} numbers, got {size:,}")

        components: list[Component] = []
        for leaf in self.leaves:
            components += _leaf_components(leaf, settings)
        self.components = tuple(components)
        self.outputs = sum(output_count(component) for component in components)

    def reader(self, numbers: NDArray[np.float64]) -> Reader:
        """A function that builds a new action from what `numbers` holds at that time, or a batch from its rows."""
        pieces = np.split(numbers, np.cumsum(self.sizes)[:-1], axis=-1)
        readers = (_leaf_reader(leaf.space, piece) for leaf, piece in zip(self.leaves, pieces, strict=True))
        return assembler(self.space, readers)

    def numbers(self, action: Any) -> NDArray[np.float64]:
        """The numbers from which `reader` would build this action."""
        arrays = [np.reshape(value_at(action, leaf.path), leaf.space.shape) for leaf in self.leaves]
        return np.concatenate([array.ravel() for array in arrays], dtype=np.float64)


def output_count(component: Component) -> int:
    """How many of the network's outputs a component takes: one for each option of a choice, or else one."""
    return max(1, component.options)


def _leaf_components(leaf: Leaf, settings: ActionSettings) -> list[Component]:
    space = leaf.space
    if isinstance(space, spaces.MultiBinary):
        return [_BIT] * math.prod(space.shape)
    if isinstance(space, spaces.Box):
        dtype = np.dtype(space.dtype)
        bounds = zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True)
        return [_box_component(leaf.path, dtype, float(low), float(high), settings) for low, high in bounds]
    starts, counts = categories(space)
    return [_choice_component(leaf.path, start, count) for start, count in zip(starts, counts, strict=True)]


def _choice_component(path: LeafPath, start: int, count: int) -> Component:
    """For one of the `count` integers from `start` on."""
    _require_exact(path, start)
    _require_exact(path, start + count)
    return Component(
        options=count,
        tanh=False,
        offset=float(start),
        scale=1.0,
        low=float(start),
        high=start + count - 1.0,
        rounding=Rounding.NONE,
        noisy=False,
    )


def _box_component(
    path: LeafPath, dtype: np.dtype[Any], low: float, high: float, settings: ActionSettings
) -> Component:
    """For one number of a Box."""
    is_float = dtype.kind == "f"
    is_bounded = high - low <= _WIDEST_RANGE
    nearest_to_zero = min(max(0.0, low), high)
    if not is_float:
        _require_exact(path, nearest_to_zero)

    largest = _largest_value(dtype)
    clipped = Component(
        options=0,
        tanh=False,
        offset=0.0,
        scale=1.0,
        low=max(low, -largest),
        high=min(high, largest),
        rounding=_rounding(dtype),
        noisy=is_float,
    )
    if settings.bins:
        if not is_bounded:
            found = f"{describe('action', path)} spans {low:g} to {high:g}"
            raise UsageError(f"actions.bins needs bounds at most {_WIDEST_RANGE:,.0f} apart, and {found}")
        bin_distance = (high - low) / (settings.bins - 1)
        return clipped._replace(options=settings.bins, offset=low, scale=bin_distance, noisy=False)
    if not is_bounded:
        return clipped._replace(offset=nearest_to_zero)
    if settings.squash == "clip":
        return clipped
    return clipped._replace(tanh=settings.squash == "tanh", offset=(low + high) / 2, scale=(high - low) / 2)


def _largest_value(dtype: np.dtype[Any]) -> float:
    """The largest magnitude that the kernels may give to a number of this type."""
    if dtype.kind != "f":
        return _LARGEST_EXACT_INTEGER
    return min(float(np.finfo(dtype).max), np.finfo(float).max)  # a long double goes beyond float64


def _rounding(dtype: np.dtype[Any]) -> Rounding:
    if dtype.kind != "f":
        return Rounding.INTEGER
    if dtype == np.float32:
        return Rounding.FLOAT32
    return Rounding.NONE


def _require_exact(path: LeafPath, integer: float) -> None:
    if abs(integer) > _LARGEST_EXACT_INTEGER:
        raise UsageError(f"{describe('action', path)} needs integers beyond ±2**53; subtract an offset in a wrapper")


def _leaf_reader(space: Any, piece: NDArray[np.float64]) -> Reader:
    """`piece` is the leaf's part of the numbers. For a batch, it has a row for each action."""
    batch = piece.shape[:-1]
    if isinstance(space, spaces.Discrete) and not batch:
        return lambda: int(piece[0])
    view = piece.reshape(batch + space.shape)
    return functools.partial(view.astype, space.dtype)  # makes a copy, without a Python frame
