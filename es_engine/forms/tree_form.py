"""An array, or a tree of arrays, as one row of numbers."""

import copy
import functools
from typing import Any

import numpy as np

from es_engine import validation
from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.forms.arrays import is_array, is_module, library_of, repeated, to_numpy
from es_engine.forms.base import Form
from es_engine.forms.containers import TreePath, children_of, map_leaves, path_text
from es_engine.forms.slots import Slot


class TreeForm(Form):
    """A row holds the searched arrays end to end, each in C order. The other leaves are constants."""

    def __init__(self, template: Any, slots: list[Slot]) -> None:
        """`template` is the user's tree, with a slot in the place of each searched array."""
        if not slots or not slots[-1].stop:
            raise UsageError("x0 has nothing to search: it needs floats that are not frozen")
        self.template = template
        self.slots = slots
        self.size = slots[-1].stop
        self.dtype = np.dtype(np.float64 if any(slot.needs_float64 for slot in slots) else np.float32)  # of a row

    @property
    def has_tensors(self) -> bool:
        return any(library_of(slot.like) == "torch" for slot in self.slots)

    @property
    def layout(self) -> list[str]:
        """The name and shape of each searched array. Rows mean the same in two forms whose layouts are equal."""
        return [f"{path_text('x0', slot.path)} {slot.shape}" for slot in self.slots]

    @property
    def constants(self) -> Any:
        """All but the row that decides what a candidate does, for noticing a change."""
        return map_leaves(lambda _, leaf: None if isinstance(leaf, Slot) else leaf, self.template)

    def point(self, row: Array) -> Any:
        return self._filled(row)

    def batch(self, rows: Array) -> Any:
        return self._filled(rows)

    def row(self, point: Any, name: str = "a point") -> Array:
        return self._flattened(point, name, self.dtype, takes_numbers=False)

    def per_parameter(self, name: str, given: Any) -> Any:
        """An option such as `sigma`, as a vector if it has the form of x0. There a number may stand for a subtree."""
        if given is None or self._is_number_or_row(given):
            return given
        return self._flattened(given, name, np.dtype(np.float64), takes_numbers=True)

    def _filled(self, rows: Array) -> Any:
        value_of = functools.cache(lambda slot: slot.value(rows))  # so that tied arrays are one array

        def leaf_for(_: TreePath, leaf: Any) -> Any:
            if isinstance(leaf, Slot):
                return value_of(leaf)
            if not is_array(leaf):
                return leaf
            return copy.deepcopy(leaf) if rows.ndim == 1 else repeated(leaf, len(rows))

        return map_leaves(leaf_for, self.template)

    def _is_number_or_row(self, given: Any) -> bool:
        if is_array(given):
            return tuple(given.shape) in ((), (self.size,))
        if isinstance(given, list | tuple):
            return len(given) == self.size and all(each is None or np.isscalar(each) for each in given)
        return children_of(given) is None

    def _flattened(self, tree: Any, name: str, dtype: np.dtype[Any], takes_numbers: bool) -> Array:
        if is_module(tree):
            tree = dict(tree.named_parameters())
        row = np.empty(self.size, dtype)
        for slot in self.slots:
            label = path_text(name, slot.path)
            leaf = _leaf_at(tree, slot.path, label)
            values = validation.real_array(label, to_numpy(leaf) if is_array(leaf) else leaf)
            if values.shape != slot.shape and not (takes_numbers and values.ndim == 0):
                raise UsageError(f"{label} must have the shape {slot.shape}, as in x0, got {values.shape}")
            if np.isnan(values).any():
                raise UsageError(f"{label} holds NaN")
            row[slot.start : slot.stop] = values.ravel()
        return row


def _leaf_at(tree: Any, path: TreePath, label: str) -> Any:
    """The node at the end of the path, or a leaf on the way there."""
    for key in path:
        children = children_of(tree)
        if children is None:
            break
        if key not in children:
            raise UsageError(f"{label} is missing; it must have the form of x0")
        tree = children[key]
    return tree
