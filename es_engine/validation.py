"""Checks of the values that users pass. Each returns the value in its plain form, or raises a `UsageError`.

Call a check directly for one argument. For many, declare a dataclass and let its annotations choose the checks:

    @dataclass(frozen=True)
    class Options:
        gamma: Annotated[float, Interval(ge=0, le=1)] = 0.99

        def __post_init__(self) -> None:
            check_fields(self)
"""

import dataclasses
import functools
import math
import numbers
import reprlib
import types
import typing
from collections.abc import Collection, Iterable, Iterator, KeysView, ValuesView
from typing import Annotated, Any, Literal

import numpy as np

from es_engine.arrays import Array
from es_engine.errors import UsageError, unknown

LARGEST = 1e30  # A parameter or a step size of this size leaves room for a product or two in float32.
_LARGEST_WHOLE = 2**63 - 1
_LARGEST_WRITTEN_OUT = 10**15  # A message gives a larger limit as a power of ten, if it is one.
_PLAIN_TYPES = frozenset({float, int, np.float64, np.float32, np.int64})  # NumPy converts a list of these at once.
_NOT_CONVERTIBLE = (TypeError, ValueError, OverflowError, RecursionError)


def check_fields(instance: Any, prefix: str = "") -> None:
    """Check each field of a dataclass against its annotation, and store the plain form. It may be frozen.

    A message calls the field `prefix + name`.
    """
    cls: type = type(instance)
    for name, annotation in field_annotations(cls).items():
        value = checked(prefix + name, getattr(instance, name), annotation)
        object.__setattr__(instance, name, value)


@functools.cache
def field_annotations(cls: Any) -> dict[str, Any]:
    """The annotation of each field of a dataclass, by the field's name."""
    annotations = typing.get_type_hints(cls, include_extras=True)
    return {field.name: annotations[field.name] for field in dataclasses.fields(cls)}


def checked(name: str, value: Any, annotation: Any) -> Any:
    """The value, after the check that its annotation stands for.

    Annotation                              Check
    `Annotated[int, Interval(ge=, le=)]`    `whole`
    `Annotated[float, Interval(ge=, le=)]`  `between`, or `above` with `gt=`. `Ge` and `Gt` work too.
    `Annotated[T, check]`                   `check(name, value)`, as in `Annotated[float, positive]`
    `Literal["a", "b"]`                     `choice`
    `bool`, `str`                           `flag`, `text`
    `tuple[float, float]`                   `bounds`
    `T | None`, `T | Literal["auto"]`       None or the word itself, and otherwise the check of T
    `Any`                                   none
    """
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return _one_of(name, value, arguments)
    if origin is Literal:
        return choice(name, value, arguments)
    if origin is Annotated:
        kind, rule = arguments
        if callable(rule):
            return rule(name, value)
        return _number(name, value, kind, rule)
    if annotation in (int, float):
        return _number(name, value, annotation, limits=None)
    if annotation is bool:
        return flag(name, value)
    if annotation is str:
        return text(name, value)
    if annotation == tuple[float, float]:
        return bounds(name, value)
    if annotation is Any:
        return value
    raise TypeError(f"no check is known for {name}, which is annotated {annotation}")


def whole(name: str, value: Any, least: int, most: int) -> int:
    """An integer in [least, most]. A float such as 1e6 counts as one."""
    if not (_is_real(value) and least <= value <= most and value == int(value)):
        raise UsageError(f"{name} must be a whole number from {least:,} to {_limit_text(most)}, got {shown(value)}")
    return int(value)


def between(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> float:
    """A number in [least, most]."""
    number = _float_or_nan(value)
    if not least <= number <= most:
        raise UsageError(f"{name} must be a number from {least:g} to {most:g}, got {shown(value)}")
    return number


def above(name: str, value: Any, limit: float, most: float = math.inf) -> float:
    """A number in (limit, most]."""
    number = _float_or_nan(value)
    if not limit < number <= most:
        ceiling = f" and at most {most:g}" if most < math.inf else ""
        raise UsageError(f"{name} must be a number above {limit:g}{ceiling}, got {shown(value)}")
    return number


def positive(name: str, value: Any) -> float:
    """A number above zero, and at most `LARGEST`."""
    return above(name, value, 0, LARGEST)


def choice(name: str, value: object, choices: Collection[str]) -> str:
    """One of `choices`, in any letter case."""
    if not isinstance(value, str):
        raise unknown(name, shown(value), choices)
    if value.lower() not in choices:
        raise unknown(name, value, choices)
    return value.lower()


def flag(name: str, value: Any) -> bool:
    """True or False. The integers 1 and 0 count as these."""
    if not (isinstance(value, int | np.bool_) and value in (0, 1)):
        raise UsageError(f"{name} must be True or False, got {shown(value)}")
    return bool(value)


def text(name: str, value: Any) -> str:
    """Any string."""
    if not isinstance(value, str):
        raise UsageError(f"{name} must be a string, got {shown(value)}")
    return value


def bounds(name: str, value: Any) -> tuple[float, float]:
    """A low and a high, as for `reward_clip`. One number x means (-x, x), and None means no bounds."""
    if value is None:
        return -math.inf, math.inf
    pair = real_array(name, value)
    if pair.ndim == 0:
        pair = np.array([-pair, pair])
    if pair.shape != (2,) or not pair[0] < pair[1]:
        raise UsageError(f"{name} must be a number above 0, or (low, high) with low below high, got {shown(value)}")
    return float(pair[0]), float(pair[1])


def real_array(name: str, value: Any) -> Array:
    """A new float64 array, from anything that holds real numbers in the forms that `float` takes. Masked means NaN."""
    try:
        return _floats(value)
    except _NOT_CONVERTIBLE:
        raise UsageError(f"{name} must be an array or list of real numbers, got {shown(value)}") from None


def real_number(name: str, value: Any) -> float:
    """One number in any form that `real_array` takes, such as an array or a tensor with one element."""
    try:
        return float(_floats(value).item())
    except _NOT_CONVERTIBLE:
        raise UsageError(f"{name} must be one real number, got {shown(value)}") from None


def real_values(name: str, values: Any) -> Array:
    """Like `real_array`, for results: they may come from a generator, and each may be wrapped in a way of its own."""
    if type(values) is np.ndarray and values.dtype == np.float64:  # the usual case, in each generation
        return values.copy()
    if isinstance(values, Iterator | KeysView | ValuesView):
        values = list(values)
    if isinstance(values, list | tuple) and not _are_plain(values):
        items = [real_array(name, value) for value in values]
        values = [item.item() if item.size == 1 else item for item in items]
    return real_array(name, values)


def shown(value: object) -> str:
    """A short form of a value for a message."""
    if isinstance(value, np.generic):
        value = value.item()
    try:
        return reprlib.repr(value)
    except ValueError:  # Python refuses to print a very long integer.
        return "an integer of thousands of digits"


def _one_of(name: str, value: Any, alternatives: tuple[Any, ...]) -> Any:
    """Check against a union. Its first member is the main type, and the others are None or special words."""
    main, *specials = alternatives
    for special in specials:
        if value is None and special is types.NoneType:
            return None
        if isinstance(value, str) and value.lower() in typing.get_args(special):
            return value.lower()
    return checked(name, value, main)


def _number(name: str, value: Any, kind: type, limits: object) -> float:
    """`limits` is None, or an `Interval`, `Ge` or `Gt` of annotated_types. Each has only some of the attributes."""
    if kind is int:
        least = _limit(limits, "ge", default=-_LARGEST_WHOLE)
        return whole(name, value, least, _limit(limits, "le", default=_LARGEST_WHOLE))
    most = _limit(limits, "le", default=math.inf)
    excluded = _limit(limits, "gt", default=None)
    if excluded is not None:
        return above(name, value, excluded, most)
    return between(name, value, _limit(limits, "ge", default=-math.inf), most)


def _limit(limits: object, attribute: str, default: Any) -> Any:
    limit = getattr(limits, attribute, None)
    return default if limit is None else limit


def _limit_text(limit: int) -> str:
    is_power_of_ten = str(limit).rstrip("0") == "1"
    if limit > _LARGEST_WRITTEN_OUT and is_power_of_ten:
        return f"{limit:g}"
    return f"{limit:,}"


def _floats(value: Any) -> Array:
    if isinstance(value, np.ma.MaskedArray):
        floats = _floats(value.filled(0))
        floats[np.ma.getmaskarray(value)] = math.nan
        return floats
    if isinstance(value, list | tuple) and not _are_plain(value):  # NumPy would drop the masks of the items
        return np.array([_floats(item) for item in value])
    try:
        array = np.asarray(value)
    except (TypeError, RuntimeError):  # from a tensor that is on a GPU, or that tracks its gradient
        return _floats(value.tolist() if hasattr(value, "tolist") else float(value))
    if array.dtype.kind == "O":
        return np.array([_float_of_object(item) for item in array.flat]).reshape(array.shape)
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise TypeError("text, dates and complex numbers are not real numbers")
    return np.array(array, dtype=np.float64, order="C")


def _float_of_object(item: Any) -> float:
    if isinstance(item, np.ndarray | np.generic):  # `float` would take NumPy's text, and drop an imaginary part
        return float(_floats(item).item())
    if not isinstance(item, typing.SupportsFloat | typing.SupportsIndex):
        raise TypeError("text is not a number")
    return float(item)


def _are_plain(items: Iterable[Any]) -> bool:
    return _PLAIN_TYPES.issuperset(map(type, items))


def _is_real(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _float_or_nan(value: Any) -> float:
    """NaN, which lies in no range, for all but a single number. True and False are not numbers here."""
    try:
        number = _floats(value)
    except _NOT_CONVERTIBLE:
        return math.nan
    return math.nan if number.ndim or isinstance(value, bool | np.bool_) else float(number)
