"""Checks of the values that users pass. Each returns the value in its plain form, or raises a `UsageError`."""

import math
import numbers
import reprlib
from collections.abc import Collection
from typing import Any

import numpy as np

from es_engine.arrays import Array
from es_engine.errors import UsageError, unknown

LARGEST = 1e30  # of a parameter or a step size: leaves room for a product or two in float32


def shown(value: object) -> str:
    """A short form of a value for a message."""
    try:
        return reprlib.repr(value.item() if isinstance(value, np.generic) else value)
    except ValueError:
        return "an integer of thousands of digits"


def whole(name: str, value: Any, least: int, most: int) -> int:
    """An integer in [least, most]. A float such as 1e6 counts as one."""
    if not (_is_real(value) and least <= value <= most and value == int(value)):
        raise UsageError(f"{name} must be a whole number from {least:,} to {most:,}, got {shown(value)}")
    return int(value)


def positive(name: str, value: Any) -> float:
    """A number above zero."""
    if not (_is_real(value) and 0 < value <= LARGEST):
        raise UsageError(f"{name} must be a number above 0 and at most {LARGEST:g}, got {shown(value)}")
    return float(value)


def between(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> float:
    """A number in [least, most]."""
    if not (_is_real(value) and least <= value <= most):
        raise UsageError(f"{name} must be a number from {least:g} to {most:g}, got {shown(value)}")
    return float(value)


def choice(name: str, value: object, choices: Collection[str]) -> str:
    """One of `choices`, in any letter case."""
    if not isinstance(value, str) or value.lower() not in choices:
        raise unknown(name, value if isinstance(value, str) else shown(value), choices)
    return value.lower()


def real_array(name: str, value: Any) -> Array:
    """A new float64 array, from anything that holds real numbers."""
    try:
        array = np.asarray(value)
        if array.dtype.kind in "biuf" or (array.dtype.kind == "O" and all(map(_is_real, array.flat))):
            return np.array(array, dtype=np.float64, order="C")
    except (TypeError, ValueError, OverflowError):
        pass
    raise UsageError(f"{name} must be an array or list of real numbers, got {shown(value)}")


def _is_real(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
