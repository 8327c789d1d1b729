"""From a network's outputs to an element of the action space."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Interval
from gymnasium import spaces
from numpy.typing import NDArray

from es_engine.errors import UsageError
from es_engine.policies.spaces import Path, Space, assembler, categories, describe, leaves
from es_native.kernel_spec import Component, Rounding

LARGEST_ACTION = 100_000
_EXACT_INTEGERS = 2.0**53
_WIDEST_RANGE = 1e6  # bounds further apart stand for "none", as in a Box up to the largest float


@dataclass(frozen=True)
class ActionSettings:
    """The settings under [actions]."""

    squash: Literal["scale", "tanh", "clip"] = "scale"
    bins: Annotated[int, Interval(ge=0, le=10_000)] = 0
    noise: Annotated[float, Interval(ge=0, le=1e30)] = 0.0

    def __post_init__(self) -> None:
        if self.bins == 1:
            raise UsageError("actions.bins must be at least 2, or 0 for no bins, got 1")


class ActionCodec:
    """Describes each number of an action for the kernels, and builds the action from those numbers."""

    def __init__(self, space: Space, settings: ActionSettings) -> None:
        self.space, self.settings = space, settings
        self.leaves = list(leaves(space, "action"))
        self.sizes = [math.prod(leaf.shape) for _, leaf in self.leaves]
        if not 0 < sum(self.sizes) <= LARGEST_ACTION:
            raise UsageError(f"an action must have from 1 to {LARGEST_ACTION:,} numbers, got {sum(self.sizes):,}")
        self.components = tuple(itertools.chain.from_iterable(self._components(*leaf) for leaf in self.leaves))
        self.outputs = sum(max(1, component.options) for component in self.components)

    def reader(self, numbers: NDArray[np.float64]) -> Callable[[], Any]:
        """A function that builds a new action from what `numbers` holds at that time, or a batch from its rows."""
        pieces = np.split(numbers, np.cumsum(self.sizes)[:-1], axis=-1)
        readers = (_leaf_reader(leaf, piece) for (_, leaf), piece in zip(self.leaves, pieces, strict=True))
        return assembler(self.space, readers)

    def numbers(self, action: Any) -> NDArray[np.float64]:
        """The numbers from which `reader` would build this action."""
        parts = [np.reshape(functools.reduce(operator.getitem, path, action), leaf.shape) for path, leaf in self.leaves]
        return np.concatenate([part.ravel() for part in parts], dtype=np.float64)

    def _components(self, path: Path, leaf: Any) -> Iterator[Component]:
        if isinstance(leaf, spaces.MultiBinary):
            yield from [Component(0, False, 0.5, 0.5, 0.0, 1.0, Rounding.INTEGER, False)] * math.prod(leaf.shape)
        elif isinstance(leaf, spaces.Box):
            for low, high in zip(leaf.low.ravel().tolist(), leaf.high.ravel().tolist(), strict=True):
                yield self._number(path, np.dtype(leaf.dtype), float(low), float(high))
        else:
            for start, count in zip(*categories(leaf), strict=True):
                _require_exact(path, start)
                _require_exact(path, start + count)
                yield Component(
                    count, False, float(start), 1.0, float(start), start + count - 1.0, Rounding.NONE, False
                )

    def _number(self, path: Path, dtype: np.dtype[Any], low: float, high: float) -> Component:
        real = dtype.kind == "f"
        if not real:
            _require_exact(path, min(max(0.0, low), high))
        largest = min(float(np.finfo(dtype).max), np.finfo(float).max) if real else _EXACT_INTEGERS
        rounding = Rounding.INTEGER if not real else Rounding.FLOAT32 if dtype == np.float32 else Rounding.NONE
        bounded = high - low <= _WIDEST_RANGE
        limits = (max(low, -largest), min(high, largest), rounding)
        if bins := self.settings.bins:
            if not bounded:
                found = f"{describe('action', path)} spans {low:g} to {high:g}"
                raise UsageError(f"actions.bins needs bounds at most {_WIDEST_RANGE:,.0f} apart, and {found}")
            return Component(bins, False, low, (high - low) / (bins - 1), *limits, False)
        if bounded and self.settings.squash != "clip":
            return Component(0, self.settings.squash == "tanh", (low + high) / 2, (high - low) / 2, *limits, real)
        return Component(0, False, min(max(0.0, low), high) * (not bounded), 1.0, *limits, real)


def _require_exact(path: Path, integer: float) -> None:
    if abs(integer) > _EXACT_INTEGERS:
        raise UsageError(f"{describe('action', path)} needs integers beyond ±2**53; subtract an offset in a wrapper")


def _leaf_reader(leaf: Any, piece: NDArray[np.float64]) -> Callable[[], Any]:
    if isinstance(leaf, spaces.Discrete) and piece.ndim == 1:
        return lambda: int(piece[0])
    return functools.partial(piece.reshape(piece.shape[:-1] + leaf.shape).astype, leaf.dtype)
