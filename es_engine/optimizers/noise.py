"""The table of standard normal numbers whose windows are the search directions."""

import functools
import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from es_engine.arrays import Array
from es_engine.cluster import shared_array
from es_native.weighted_sum import ROWS, add_windows

ParallelMap = Callable[[Callable[[int, int], Any], int], list[Any]]
"""`parallel_map(job, count)` returns `job(start, stop)` for contiguous ranges that cover `count` items, in order."""

LARGEST_TABLE = 250_000_000
_TABLE_SEED = 0x7AB1E  # the same for every run: a run's seed chooses the windows
_BLOCK = 1 << 17
_SLICE = 2048  # parameters in one item of a spread sum
_WORTH_SPREADING = 300_000_000  # products; about 20 ms


def default_table_size(dimension: int) -> int:
    """64 times the parameter count, kept between 4 MB and 128 MB unless the parameters need more."""
    return min(max(min(64 * dimension, 1 << 25), 1 << 20, 2 * dimension), LARGEST_TABLE)


@dataclass(frozen=True)
class NoiseTable:
    """The recipe of a table. Its blocks are seeded one by one, so that the ranks of a node can share the filling."""

    length: int
    dtype = np.float32

    @property
    def blocks(self) -> int:
        return -(-self.length // _BLOCK)

    def fill(self, block: int, array: Array, /) -> None:
        rng = np.random.default_rng(np.random.SeedSequence(_TABLE_SEED, spawn_key=(block,)))
        rng.standard_normal(dtype=np.float32, out=array[block * _BLOCK : (block + 1) * _BLOCK])

    def weighted_sum(
        self,
        offsets: Array,
        weights: Array,
        size: int,
        *,
        squared: bool = False,
        parallel_map: ParallelMap | None = None,
    ) -> Array:
        """Σ weights[i] * window[i] in float64, or the same sum of squares, over windows of `size` entries."""
        order = offsets.argsort(kind="stable")
        unit = 2.0 ** math.frexp(np.abs(weights).max())[1]  # brings any weights into the range of float32
        padded = -(-len(order) // ROWS) * ROWS
        job = _Sum(self, np.full(padded, offsets[order[-1]]), np.zeros(padded, np.float32), size, squared)
        job.offsets[: len(order)] = offsets[order]
        job.weights[: len(order)] = weights[order] / unit
        slices = -(-size // _SLICE)
        if parallel_map is None or len(order) * size < _WORTH_SPREADING:
            total = job(0, slices)
        else:
            total = np.concatenate(parallel_map(job, slices))
        return np.multiply(total, unit, dtype=np.float64)


@functools.cache
def table_checksum() -> str:
    """A checksum of the first block of every table. It changes if NumPy changes its random stream."""
    block = np.empty(_BLOCK, np.float32)
    NoiseTable(_BLOCK).fill(0, block)
    return hashlib.sha256(block.tobytes()).hexdigest()[:16]


@dataclass(frozen=True)
class _Sum:
    """A weighted sum of which any rank can compute slices."""

    table: NoiseTable
    offsets: Array
    weights: Array
    size: int
    squared: bool

    def __call__(self, start: int, stop: int) -> Array:
        first = start * _SLICE
        out = np.zeros(min(stop * _SLICE, self.size) - first, np.float32)
        add_windows(shared_array(self.table)[first:], self.offsets, self.weights, self.squared, out)
        return out
