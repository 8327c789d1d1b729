"""From an observation to a vector: arrays are flattened, and categories become one-hot."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from es_engine import validation
from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.policies.spaces import Leaf, LeafPath, Space, categories, describe, leaves, value_at

LARGEST_OBSERVATION = 10_000_000  # numbers
_NUMBER_KINDS = "fiub"  # NumPy's letters for floats, integers and booleans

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

        It refuses a value that does not hold the space's numbers. It lets leading axes of length 1 pass.
        """
        pieces = np.split(vector, np.cumsum(self.sizes)[:-1], axis=-1)
        is_nested = self.leaves[0].path != ()
        if not is_nested:
            return _leaf_writer(self.leaves[0], pieces[0])

        writers = {leaf.path: _leaf_writer(leaf, piece) for leaf, piece in zip(self.leaves, pieces, strict=True)}

        def write(observation: Any) -> None:
            for path, write_leaf in writers.items():
                write_leaf(_value_at(observation, path))

        return write

    def check(self, observation: Any, batch: tuple[int, ...] = ()) -> None:
        """Refuse an observation that does not have exactly the shapes of the space.

        `batch` is the leading shape of a batch of observations.
        """
        for leaf in self.leaves:
            value = _value_at(observation, leaf.path) if leaf.path else observation  # saves a call at each step
            check_shape(leaf, value, batch + leaf.space.shape)


def check_shape(leaf: Leaf, value: Any, shape: tuple[int, ...]) -> None:
    """Refuse a leaf's value unless it has exactly this shape."""
    if _shape_of(value) != shape:
        raise _wrong_shape(leaf, value, shape)


def is_one_hot(space: Space) -> bool:
    """Whether the network gets one input for each category of this leaf space."""
    return isinstance(space, spaces.Discrete | spaces.MultiDiscrete)


def _encoded_size(space: Any) -> int:
    if is_one_hot(space):
        _, counts = categories(space)
        return sum(counts)
    return int(math.prod(space.shape))


def _value_at(observation: Any, path: LeafPath) -> Any:
    try:
        return value_at(observation, path)
    except (LookupError, TypeError, ValueError):
        raise UsageError(f"{describe('observation', path)} is missing from {validation.shown(observation)}") from None


def _shape_of(value: Any) -> tuple[int, ...] | None:
    """None if the value is not an array."""
    try:
        # The attribute is several times faster than `np.shape`.
        shape: tuple[int, ...] = value.shape if isinstance(value, np.ndarray) else np.shape(value)
    except (TypeError, ValueError):
        return None
    return shape


def _as_array(leaf: Leaf, value: Any, shape: tuple[int, ...]) -> Array:
    """The value as an array of numbers. NumPy alone would repeat a single number, and convert None and text."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        raise _wrong_shape(leaf, value, shape) from None
    if array.shape != shape:
        if _without_leading_ones(array.shape) != _without_leading_ones(shape):
            raise _wrong_shape(leaf, value, shape)
        array = array.reshape(shape)
    if array.dtype.kind in _NUMBER_KINDS:
        return array
    try:
        return validation.real_array("observation", array)
    except UsageError:
        name = describe("observation", leaf.path)
        raise UsageError(f"{name} must hold numbers, got {validation.shown(value)}") from None


def _without_leading_ones(shape: tuple[int, ...]) -> tuple[int, ...]:
    while shape[:1] == (1,):
        shape = shape[1:]
    return shape


def _leaf_writer(leaf: Leaf, piece: Array) -> Writer:
    """`piece` is the leaf's part of the vector. For a batch, it has a row for each observation."""
    if not is_one_hot(leaf.space):
        return _array_writer(leaf, piece)
    if piece.ndim > 1:
        return _one_hot_batch_writer(leaf, piece)
    return _one_hot_writer(leaf, piece)


def _array_writer(leaf: Leaf, piece: Array) -> Writer:
    shape = piece.shape[:-1] + leaf.space.shape
    view = piece.reshape(shape)
    array_type = np.ndarray

    def write(value: Any) -> None:
        if value.__class__ is not array_type or value.shape != shape or value.dtype.kind not in _NUMBER_KINDS:
            value = _as_array(leaf, value, shape)
        view[...] = value

    return write


def _one_hot_writer(leaf: Leaf, piece: Array) -> Writer:
    starts, counts = categories(leaf.space)
    offsets = np.cumsum([0, *counts[:-1]]).tolist()  # where the inputs of each entry begin
    shape = leaf.space.shape

    def write(observation: Any) -> None:
        if observation.__class__ is int and not shape:
            values = [observation]
        else:
            values = _as_array(leaf, observation, shape).ravel().tolist()
        piece.fill(0.0)
        for value, start, count, offset in zip(values, starts, counts, offsets, strict=True):
            if value != value:  # NaN is passed on, so that it fails the episode as it does in a Box
                piece[offset] = value
            elif start <= value < start + count and value % 1 == 0:
                piece[offset + int(value) - start] = 1.0
            else:
                raise _outside_space(leaf, observation)

    return write


def _one_hot_batch_writer(leaf: Leaf, piece: Array) -> Writer:
    starts, counts = np.array(categories(leaf.space), np.int64)
    offsets = np.cumsum(counts) - counts  # where the inputs of each entry begin
    rows = np.arange(len(piece))[:, None]
    shape = (len(piece), *leaf.space.shape)

    def write(value: Any) -> None:
        batch = _as_array(leaf, value, shape)
        indices = batch.reshape(len(piece), len(counts)) - starts
        is_outside = (indices < 0) | (indices >= counts)
        if batch.dtype.kind == "f":
            is_outside |= indices > np.floor(indices)
        if is_outside.any():
            first_bad_row = is_outside.any(axis=1).argmax()
            raise _outside_space(leaf, batch[first_bad_row])
        is_nan = np.isnan(indices)
        columns = offsets + np.where(is_nan, 0, indices).astype(np.int64)
        piece.fill(0.0)
        piece[rows, columns] = np.where(is_nan, np.nan, 1.0)

    return write


def _wrong_shape(leaf: Leaf, value: Any, expected: tuple[int, ...]) -> UsageError:
    found = _shape_of(value)
    problem = "is not an array" if found is None else f"has shape {found}"
    message = f"{describe('observation', leaf.path)} {problem}; its space has shape {expected}"
    if not isinstance(value, np.ndarray):
        message += f". It is {validation.shown(value)}"
    return UsageError(message)


def _outside_space(leaf: Leaf, value: Any) -> UsageError:
    return UsageError(f"{describe('observation', leaf.path)} is {value}, which is outside {leaf.space}")
