"""The values of settings as users give them: what a run can store, and a warning for what it has to change or guess."""

import datetime
import os
import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from es_engine.errors import UsageError
from es_engine.nesting import check_depth
from es_engine.quantities import count
from es_engine.references import is_loadable, reference_to
from es_engine.storage.tags import as_lists, from_tag, tagged
from es_engine.training.config.schema import OPTION, TYPES, main_type
from es_engine.validation import shown

_PASSED_ON = ("env_args.", "wrappers", OPTION)  # The user's own code may receive these values.
_LIKE_PYTHONS_OWN = (np.float64, np.int64, np.bool_, np.str_)
_MOST_BITS = 10_000  # Python refuses to write an integer that is much longer.

_NUMBERS_WITHOUT_TYPE = {
    "workers": int,
    "max_time": float,
    "optimizer.population": int,
    "optimizer.top": int,
    "optimizer.sigma": float,
    "optimizer.learning_rate": float,
}
_DOUBTFUL_COUNT = r"[+-]?\d+,\d{3}\s*[kmg]|[1-9]\d{0,2}\.000"  # such as 1,500k and 50.000
_DOUBTFUL_NUMBER = r"[+-]?\d+,\d{3}\s*[kmg]?"  # such as 1,500


def storable(key: str, value: Any) -> Any:
    """The value as a file will give it back, so that a resumed run sees what the first one saw."""
    stored = _storable(key, value, depth=0)
    if not key.startswith(_PASSED_ON):
        stored = as_lists(stored)
    if isinstance(stored, list):  # such as the choices of a search space
        return [_with_marks_read(key, item) for item in stored]
    return _with_marks_read(key, stored)


def warn_of_changed_options(options: Mapping[str, Any]) -> None:
    """For the user's own optimizer. The built-in ones take an option in either form."""
    for key, value in options.items():
        received = as_option(value)
        if key not in _NUMBERS_WITHOUT_TYPE and tagged(received) != tagged(value) and value is not received:
            _warn(f"{key} = {shown(value)} reaches the optimizer as {shown(received)}")


def as_option(value: Any) -> Any:
    """An option as the algorithm receives it."""
    return count(value) if isinstance(value, str) else as_lists(value)


def _storable(key: str, value: Any, depth: int) -> Any:
    check_depth(key, depth)
    given = from_tag(value)
    stored = _converted(key, given, depth)
    is_argument = key.startswith(("env_args.", "wrappers.")) and key != "wrappers.name"
    if not is_argument or type(given) in _LIKE_PYTHONS_OWN:
        return stored
    kind = type(given).__name__
    if type(stored) is not type(given):
        remedy = "give it in that form, or make the environment in a function of your own"
        _warn(f"{key} holds a {kind}, which arrives as the {type(stored).__name__} {shown(stored)}; {remedy}")
    elif isinstance(stored, int | float | str) and type(tagged(stored)) is not type(stored):
        plain = shown(tagged(stored))
        _warn(f"{key} holds a {kind}, which a resumed run and es-eval get as {plain}; give it in that form")
    return stored


def _converted(key: str, value: Any, depth: int) -> Any:
    if type(value) is np.ndarray and value.dtype.kind in "biuf" and value.itemsize <= 8:
        return value.copy()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        items = [_storable(key, item, depth + 1) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    if isinstance(value, Mapping):
        return _converted_table(key, value, depth)
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, datetime.date | datetime.time):  # TOML reads 03:50:00 as a time of day.
        return str(value)
    if isinstance(value, int) and value.bit_length() > _MOST_BITS:
        raise _refusal(key, "an integer of thousands of digits")
    if value is None or isinstance(value, bool | int | float | str):
        return value
    # A function is stored by name. An environment would receive that name in place of the function, so it is refused.
    if callable(value) and not key.startswith("env_args") and is_loadable(reference_to(value)):
        return reference_to(value)
    raise _refusal(key, f"a {type(value).__name__}")


def _converted_table(key: str, table: Mapping[Any, Any], depth: int) -> dict[str, Any]:
    converted = {}
    for name, item in table.items():
        if not isinstance(name, str):
            raise _refusal(key, f"a dict with the key {shown(name)} in place of text")
        converted[name] = _storable(f"{key}.{name}", item, depth + 1)
    return converted


def _refusal(key: str, what: str) -> UsageError:
    return UsageError(
        f"{key} holds {what}, which a settings file cannot; use numbers, text, lists, tuples, arrays and tables, "
        "or make the environment in a function of your own"
    )


def _with_marks_read(key: str, value: Any) -> Any:
    """Read a number's text if it has a comma or a point, which are decimal marks to some and group digits to others."""
    kind = _NUMBERS_WITHOUT_TYPE.get(key) or main_type(TYPES.get(key))
    if not isinstance(value, str) or kind is str or kind is bool:
        return value
    text = value.strip().lower()
    number = count(text)
    is_read = isinstance(number, int)
    if not is_read and kind in (int, float) and re.fullmatch(r"[+-]?\d+,\d+(e[+-]?\d+)?", text):
        raise UsageError(f"{key} must be a number, got {value!r}; a decimal mark is a point: {text.replace(',', '.')}")
    is_setting = kind is not None or key.startswith(OPTION)
    if not (is_read and is_setting):
        return value
    is_count = kind is int or (kind is None and key.endswith(("_size", "_steps")))
    if re.fullmatch(_DOUBTFUL_COUNT if is_count else _DOUBTFUL_NUMBER, text):
        _warn(f"{key} = {value} is read as {number}; write a decimal mark as a point, and do not group the digits")
    # The reader of durations takes no commas, and its `m` is not a million.
    return number if kind is float and "," in text and text[-1].isdigit() else value


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
