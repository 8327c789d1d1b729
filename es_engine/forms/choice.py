"""Which form a user's x0 has, and which of its leaves are searched."""

import copy
import numbers
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from es_engine import validation
from es_engine.errors import UsageError
from es_engine.forms.arrays import dtype_name, is_array, is_float, is_module, is_parameter, library_of
from es_engine.forms.containers import TreePath, children_of, is_ours, map_leaves, path_text
from es_engine.forms.module_form import ModuleForm
from es_engine.forms.slots import Slot
from es_engine.forms.tree_form import TreeForm

MOST_ARRAYS = 100_000


def tree_form_of(x0: Any) -> TreeForm | None:
    """None for a NumPy vector or a list of numbers, which needs no form, and for what is no tree at all."""
    if is_module(x0):
        return ModuleForm(x0)
    if isinstance(x0, Iterator):
        raise UsageError("x0 cannot be an iterator; in place of model.parameters(), pass the model")
    if is_array(x0):
        return _array_form(x0)
    if isinstance(x0, list | tuple) and all(map(_is_scalar, x0)):
        return None
    if isinstance(x0, list | tuple) and all(map(_holds_only_numbers, x0)):
        return _array_form(validation.real_array("x0", x0))
    return None if children_of(x0) is None else _tree_form(x0)


def _array_form(array: Any) -> TreeForm | None:
    """Integers become float64, as in `np.array([[0, 0], [0, 0]])`."""
    if len(array.shape) == 1 and (library_of(array) == "numpy" or not is_float(array)):
        return None
    like = array if is_float(array) else validation.real_array("x0", array)
    slot = Slot((), 0, array.shape, like)
    return TreeForm(slot, [slot])


def _tree_form(tree: Any) -> TreeForm:
    slots: list[Slot] = []
    tied: dict[int, Slot] = {}  # Only parameters are tied: `[np.zeros(3)] * 2` is meant as two arrays.

    def slot_or_constant(path: TreePath, leaf: Any) -> Any:
        if id(leaf) in tied:
            return tied[id(leaf)]
        if not _is_searched(path_text("x0", path), leaf):
            return copy.deepcopy(leaf.detach() if is_parameter(leaf) else leaf) if is_array(leaf) else leaf
        if len(slots) == MOST_ARRAYS:
            raise UsageError(f"x0 has more than {MOST_ARRAYS:,} arrays or numbers; join them into larger arrays")
        slots.append(Slot(path, slots[-1].stop if slots else 0, np.shape(leaf), leaf))
        if is_parameter(leaf):
            tied[id(leaf)] = slots[-1]
        return slots[-1]

    return TreeForm(map_leaves(slot_or_constant, tree), slots)


def _is_searched(label: str, leaf: Any) -> bool:
    """Floats are. A leaf that was likely meant to be, and is not, gets an error or a warning."""
    if is_module(leaf):
        raise UsageError(f"{label} is a module; give several as one torch.nn.ModuleDict or ModuleList")
    if is_ours(leaf):
        raise UsageError(f"{label} is an es.{type(leaf).__name__}; a space is one flat dict, and holds nothing else")
    if type(leaf) is int:
        raise UsageError(f"{label} is the integer {leaf}; write a float, or for a range es.Real or es.Integer")
    if not is_array(leaf):
        if isinstance(leaf, numbers.Number) and not isinstance(leaf, float | bool):
            raise UsageError(f"{label} must be a float or an array, got {validation.shown(leaf)}")
        return isinstance(leaf, float)
    if is_parameter(leaf) and not leaf.requires_grad:
        return False
    if "complex" in dtype_name(leaf):
        raise UsageError(f"{label} is complex; give its real and imaginary parts as two arrays")
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind == "i" and leaf.ndim:
        message = f"{label} holds integers, so it is not searched; give it a float dtype, or leave it out of x0"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return is_float(leaf)


def _is_scalar(item: Any) -> bool:
    if type(item) is float:  # the usual case, in a list that may be long
        return True
    return not item.shape if is_array(item) else children_of(item) is None and not is_module(item)


def _holds_only_numbers(item: Any) -> bool:
    """Whether it is a row of a matrix that is written as lists."""
    return isinstance(item, list | tuple) and all(isinstance(each, numbers.Real) for each in item)
