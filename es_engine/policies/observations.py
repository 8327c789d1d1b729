"""From an observation to a vector: arrays are flattened, and categories become one-hot."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from es_engine.errors import UsageError
from es_engine.policies.spaces import Path, Space, categories, describe, leaves

LARGEST_OBSERVATION = 10_000_000
Writer = Callable[[Any], None]


class ObservationCodec:
    """Lays the leaves of a space side by side, in the space's order."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.leaves = list(leaves(space, "observation"))
        self.sizes = [
            sum(categories(leaf)[1]) if is_one_hot(leaf) else math.prod(leaf.shape) for _, leaf in self.leaves
        ]
        self.size = sum(self.sizes)
        if not 0 < self.size <= LARGEST_OBSERVATION:
            raise UsageError(f"an observation must have from 1 to {LARGEST_OBSERVATION:,} numbers, got {self.size:,}")

    def writer(self, vector: NDArray[Any]) -> Writer:
        """A function to copy an observation into `vector`, or a batch into its rows. Shapes are left to `check`."""
        pieces = np.split(vector, np.cumsum(self.sizes)[:-1], axis=-1)
        writers = [
            (path, _leaf_writer(path, leaf, piece)) for (path, leaf), piece in zip(self.leaves, pieces, strict=True)
        ]
        if not writers[0][0]:
            return writers[0][1]

        def write(observation: Any) -> None:
            for path, write_leaf in writers:
                write_leaf(functools.reduce(operator.getitem, path, observation))

        return write

    def check(self, observation: Any, batch: tuple[int, ...] = (), loose: bool = False) -> None:
        """Refuse an observation that does not have the space's structure. If `loose`, any shape of its size passes."""
        for path, leaf in self.leaves:
            try:
                value = functools.reduce(operator.getitem, path, observation)
                found: tuple[int, ...] | None = value.shape if isinstance(value, np.ndarray) else np.shape(value)
            except (LookupError, TypeError, ValueError):
                found = None
            shape = batch + leaf.shape
            if found is None or (math.prod(found) != math.prod(shape) if loose else found != shape):
                problem = "is missing, or is not an array" if found is None else f"has shape {found}"
                raise UsageError(f"{describe('observation', path)} {problem}; its space has shape {shape}")


def is_one_hot(leaf: Space) -> bool:
    return isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete)


def _leaf_writer(path: Path, leaf: Any, piece: NDArray[Any]) -> Writer:
    if not is_one_hot(leaf):
        return functools.partial(operator.setitem, piece.reshape(piece.shape[:-1] + leaf.shape), ...)
    if piece.ndim > 1:
        return _one_hot_batch_writer(path, leaf, piece)
    starts, counts = categories(leaf)
    entries = list(zip(starts, counts, np.cumsum([0, *counts[:-1]]).tolist(), strict=True))
    single = isinstance(leaf, spaces.Discrete)

    def write(observation: Any) -> None:
        piece.fill(0.0)
        for value, (start, count, offset) in zip(
            [observation] if single else np.ravel(observation), entries, strict=True
        ):
            if value != value:  # NaN fails the episode, as it does in a Box
                piece[offset] = value
            elif start <= value < start + count:
                piece[offset + int(value) - start] = 1.0
            else:
                raise _outside(path, leaf, observation)

    return write


def _one_hot_batch_writer(path: Path, leaf: Any, piece: NDArray[Any]) -> Writer:
    starts, counts = (np.array(each, np.int64) for each in categories(leaf))
    rows, offsets = np.arange(len(piece))[:, None], np.cumsum(counts) - counts

    def write(batch: Any) -> None:
        places = np.reshape(batch, (len(piece), len(counts))) - starts
        if (outside := (places < 0) | (places >= counts)).any():
            raise _outside(path, leaf, batch[outside.any(axis=1).argmax()])
        missing = np.isnan(places)
        piece.fill(0.0)
        piece[rows, offsets + np.where(missing, 0, places).astype(np.int64)] = np.where(missing, np.nan, 1.0)

    return write


def _outside(path: Path, leaf: Space, value: Any) -> UsageError:
    return UsageError(f"{describe('observation', path)} is {value}, which is outside {leaf}")
