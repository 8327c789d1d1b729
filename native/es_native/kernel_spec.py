"""A lane is the memory of one episode in flight, and a blueprint all that its kernels are compiled for."""

import contextlib
import enum
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba.core import cgutils
from numpy.typing import NDArray

from es_native.addresses import CACHE_LINE, aligned_zeros
from es_native.layers import Layer
from es_native.vectors import DOUBLE, FLOAT, Pointer, padded


class Rounding(enum.IntEnum):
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
    moments: bool

    @property
    def outputs(self) -> int:
        return sum(max(1, component.options) for component in self.components)

    @property
    def size(self) -> int:
        return sum(layer.size for layer in self.layers)

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        """The record of a lane."""
        vectors = [
            ("weights", "f4", self.size),
            ("inputs", "f4", self.inputs),  # the observation after the filter
            ("hidden", "f4", sum(padded(layer.outputs) for layer in self.layers[:-1])),
            ("outputs", "f4", self.outputs),
            ("memory", "f4", sum(layer.memory for layer in self.layers)),
            ("scratch", "f4", max((layer.scratch for layer in self.layers), default=0)),
            ("action", "f8", len(self.components)),
            *((name, "f8", self.inputs) for name in ("observation", "mean", "gain")),
            *((name, "f8", self.inputs * self.moments) for name in ("origin", "unit", "sums", "squares")),
            ("moments", "f8", 1 + 2 * self.inputs * self.moments),
        ]
        names, formats, offsets, end = [], [], [], 0
        for name, kind, count in vectors:
            names.append(name)
            formats.append(np.dtype((kind, (max(1, count),))))
            offsets.append(end)
            end += padded(count + 15 * (name == "weights")) * np.dtype(kind).itemsize
        for name, scalar in _SCALARS:
            names.append(name)
            formats.append(np.dtype(scalar))
            offsets.append(end)
            end += 8
        size = (
            -(-end // CACHE_LINE) | 1
        ) * CACHE_LINE  # an odd number of lines spreads the lanes over the cache's sets
        return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size, "aligned": True})

    def allocate(self, count: int) -> NDArray[Any]:
        """Zeroed lanes that start on a cache line."""
        return aligned_zeros(count * self.dtype.itemsize).view(self.dtype)

    @contextlib.contextmanager
    def live_lanes(self, builder: Any, address: Any, count: Any) -> Iterator[Any]:
        """For emitted code: repeat the block for each of `count` lanes that is live."""
        assert self.dtype.fields is not None
        with cgutils.for_range(builder, count) as loop:
            start = builder.add(address, builder.mul(loop.index, count.type(self.dtype.itemsize)))
            flag = builder.add(start, count.type(self.dtype.fields["live"][1]))
            with builder.if_then(
                cgutils.is_true(builder, builder.load(builder.inttoptr(flag, count.type.as_pointer())))
            ):
                yield builder.inttoptr(start, cgutils.voidptr_t)

    def pointer(self, builder: Any, lane: Any, name: str) -> Pointer:
        """For emitted code: where a field of the lane begins."""
        assert self.dtype.fields is not None
        kind, offset = self.dtype.fields[name][:2]
        return Pointer(builder, lane, FLOAT if kind.base == np.float32 else DOUBLE) + offset // kind.base.itemsize


_SCALARS = [
    ("live", "i8"),  # an episode is running
    ("episode", "i8"),
    ("steps", "i8"),  # observations taken in
    ("failure", "i8"),
    ("total", "f8"),
    ("fitness", "f8"),
    ("clip", "f8"),
    ("noise", "f8"),  # the deviation of the action noise
    ("noise_stream", "(1,)i8"),
    ("task_stream", "(1,)i8"),
]
