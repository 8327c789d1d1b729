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
_BLOCK = 1 << 17  # entries with one seed
_SLICE = 2048  # parameters in one item of a parallel sum
_LEAST_PARALLEL_PRODUCTS = 300_000_000  # a smaller sum takes under 20 ms, and is not worth sending to workers


def default_table_size(dimension: int) -> int:
    """64 times the parameter count, kept between 4 MB and 128 MB unless the parameters need more."""
    preferred = max(1 << 20, min(64 * dimension, 1 << 25))
    return min(max(preferred, 2 * dimension), LARGEST_TABLE)


@dataclass(frozen=True)
class NoiseTable:
    """The recipe of a table. Its blocks are seeded one by one, so that the workers of a node can fill it together."""

    length: int
    dtype = np.float32

    @property
    def blocks(self) -> int:
        return math.ceil(self.length / _BLOCK)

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
        """Σ weights[i] * window[i], or the same sum of squares, over windows of `size` entries.

        The kernel adds in float32. The result is float64.
        """
        count = len(offsets)
        order = offsets.argsort(kind="stable")  # neighbouring windows overlap, so this order suits the cache
        _, exponent = math.frexp(np.abs(weights).max())
        unit = 2.0**exponent  # dividing by it brings any weights into the range of float32, exactly

        padded_count = math.ceil(count / ROWS) * ROWS  # the kernel takes ROWS windows at a time
        sorted_offsets = np.empty(padded_count, offsets.dtype)
        sorted_offsets[:count] = offsets[order]
        sorted_offsets[count:] = sorted_offsets[count - 1]
        sorted_weights = np.zeros(padded_count, np.float32)
        sorted_weights[:count] = weights[order] / unit

        job = _WeightedSum(self, sorted_offsets, sorted_weights, size, squared)
        slices = math.ceil(size / _SLICE)
        if parallel_map is None or count * size < _LEAST_PARALLEL_PRODUCTS:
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
class _WeightedSum:
    """A weighted sum of which any worker can compute slices. A slice is `_SLICE` parameters."""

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
