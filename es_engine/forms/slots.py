"""The place of one array in a row of numbers."""

import math
from typing import Any

from es_engine.arrays import Array
from es_engine.forms.arrays import converted, dtype_name, empty_like, is_array
from es_engine.forms.containers import TreePath

_WIDE_FLOATS = ("float64", "float128")


class Slot:
    """It stands in a tree for an array that is searched. Tied arrays have one slot."""

    def __init__(self, path: TreePath, start: int, shape: tuple[int, ...], like: Any) -> None:
        """`like` is an array of the library, dtype and device to build, or a number for a Python float."""
        self.path = path
        self.shape = tuple(shape)
        self.start = start
        self.stop = start + math.prod(shape)
        self.like = empty_like(like) if is_array(like) else None

    @property
    def needs_float64(self) -> bool:
        return self.like is None or dtype_name(self.like) in _WIDE_FLOATS

    def value(self, rows: Array) -> Any:
        """A new array from a row. From a matrix, it has a first axis too."""
        numbers = rows[..., self.start : self.stop].reshape(rows.shape[:-1] + self.shape)
        if self.like is not None:
            return converted(numbers, self.like)
        return float(numbers) if rows.ndim == 1 else numbers.copy()
