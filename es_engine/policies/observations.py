"""From an observation to a vector: arrays are flattened, and categories become one-hot."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.policies.spaces import Leaf, LeafPath, Space, categories, describe, leaves, value_at

LARGEST_OBSERVATION = 10_000_000  # numbers

Writer = Callable[[Any], None]  # copies an observation into the vector that it was made for


class ObservationCodec:
    """Writes an observation as one flat vector, with the leaves side by side in the order of the space."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.leaves = list(leaves(space, "observation"))
        self.sizes = [_encoded_size(leaf.space) for leaf in self.leaves]
        self.size = sum(self.sizes)
        if not 0 < self.size <= LARGEST_OBSERVATION:
            raise UsageError(f"an observation must have from 1 to {LARGEST_OBSERVATION:,} numbers, got {self.size:,}")

    def writer(self, vector: Array) -> Writer:
        """A function that copies an observation into `vector`, or a batch of them into its rows.

        The function runs at every step, so it does not check shapes: `check` does that.
        """
        pieces = np.split(vector, np.cumsum(self.sizes)[:-1], axis=-1)
        is_nested = self.leaves[0].path != ()
        if not is_nested:
            return _leaf_writer(self.leaves[0], pieces[0])

        writers = {leaf.path: _leaf_writer(leaf, piece) for leaf, piece in zip(self.leaves, pieces, strict=True)}

        def write(observation: Any) -> None:
            for path, write_leaf in writers.items():
                write_leaf(value_at(observation, path))

        return write

    def check(self, observation: Any, batch: tuple[int, ...] = (), loose: bool = False) -> None:
        """Refuse an observation that does not have the structure and the shapes of the space.

        `batch` is the leading shape of a batch of observations. If `loose`, any shape of the right size passes.
        """
        for leaf in self.leaves:
            expected = batch + leaf.space.shape
            found = _shape_at(observation, leaf.path)
            if found == expected:
                continue
            if found is None:
                problem = "is missing, or is not an array"
            elif loose and math.prod(found) == math.prod(expected):
                continue
            else:
                problem = f"has shape {found}"
            raise UsageError(f"{describe('observation', leaf.path)} {problem}; its space has shape {expected}")


def is_one_hot(space: Space) -> bool:
    """Whether the network gets one input for each category of this leaf space."""
    return isinstance(space, spaces.Discrete | spaces.MultiDiscrete)


def _encoded_size(space: Any) -> int:
    if is_one_hot(space):
        _, counts = categories(space)
        return sum(counts)
    return int(math.prod(space.shape))


def _shape_at(observation: Any, path: LeafPath) -> tuple[int, ...] | None:
    """The shape of a leaf's value, or None if the value is missing or is not an array."""
    try:
        value = value_at(observation, path) if path else observation  # saves a call at each step
        # The attribute is several times faster than `np.shape`.
        shape: tuple[int, ...] = value.shape if isinstance(value, np.ndarray) else np.shape(value)
    except (LookupError, TypeError, ValueError):
        return None
    return shape


def _leaf_writer(leaf: Leaf, piece: Array) -> Writer:
    """`piece` is the leaf's part of the vector. For a batch, it has a row for each observation."""
    batch = piece.shape[:-1]
    if not is_one_hot(leaf.space):
        view = piece.reshape(batch + leaf.space.shape)
        return functools.partial(operator.setitem, view, ...)  # `view[...] = value`, without a Python frame
    if batch:
        return _one_hot_batch_writer(leaf, piece)
    return _one_hot_writer(leaf, piece)


def _one_hot_writer(leaf: Leaf, piece: Array) -> Writer:
    starts, counts = categories(leaf.space)
    offsets = np.cumsum([0, *counts[:-1]]).tolist()  # where the inputs of each entry begin
    is_scalar = isinstance(leaf.space, spaces.Discrete)

    def write(observation: Any) -> None:
        piece.fill(0.0)
        values = [observation] if is_scalar else np.ravel(observation)
        for value, start, count, offset in zip(values, starts, counts, offsets, strict=True):
            if value != value:  # NaN is passed on, so that it fails the episode as it does in a Box
                piece[offset] = value
            elif start <= value < start + count:
                piece[offset + int(value) - start] = 1.0
            else:
                raise _outside_space(leaf, observation)

    return write


def _one_hot_batch_writer(leaf: Leaf, piece: Array) -> Writer:
    starts, counts = np.array(categories(leaf.space), np.int64)
    offsets = np.cumsum(counts) - counts  # where the inputs of each entry begin
    rows = np.arange(len(piece))[:, None]

    def write(batch: Any) -> None:
        indices = np.reshape(batch, (len(piece), len(counts))) - starts
        is_outside = (indices < 0) | (indices >= counts)
        if is_outside.any():
            first_bad_row = is_outside.any(axis=1).argmax()
            raise _outside_space(leaf, batch[first_bad_row])
        is_nan = np.isnan(indices)
        columns = offsets + np.where(is_nan, 0, indices).astype(np.int64)
        piece.fill(0.0)
        piece[rows, columns] = np.where(is_nan, np.nan, 1.0)

    return write


def _outside_space(leaf: Leaf, value: Any) -> UsageError:
    return UsageError(f"{describe('observation', leaf.path)} is {value}, which is outside {leaf.space}")
