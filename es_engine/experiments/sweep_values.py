"""Reading a sweep: one argument of the environment, and the values that it takes in turn."""

import itertools
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from es_engine import validation
from es_engine.assignments import assignment
from es_engine.errors import UsageError
from es_engine.training.config.values import storable

MOST_VALUES = 1000
_START_OF_RANGE = r"[+-]?[\d.]+:"  # Other text may have a colon too, such as module:name.
_DIGITS = 12  # of a value in a range, so that the environment gets 0.7 and not 0.7000000000000001


class Sweep(NamedTuple):
    """An argument of the environment, and its values."""

    key: str
    values: list[Any]


def read_sweep(given: Any) -> Sweep:
    """From `KEY=1,2,3`, `KEY=LOW:HIGH:COUNT`, or a dict with one entry."""
    values: Any
    if isinstance(given, str):
        written_key, _, values = given.partition("=")
        key = written_key.strip()
    elif isinstance(given, Mapping) and len(given) == 1:
        ((key, values),) = given.items()
    else:
        raise _wrong_form(given)
    if not (key and isinstance(key, str) and isinstance(values, Iterable)):
        raise _wrong_form(given)
    if isinstance(values, str):
        values = _typed_values(key, values.strip())
    values = list(itertools.islice(values, MOST_VALUES + 1))
    if not values:
        raise _wrong_form(given)
    if len(values) > MOST_VALUES:
        raise UsageError(f"a sweep may have up to {MOST_VALUES:,} values, and that of {key} has more")
    return Sweep(key, [storable(f"env_args.{key}", value) for value in values])


def _typed_values(key: str, text: str) -> list[Any]:
    if text.startswith(("(", "{")):
        text = f"[{text}]"
    if text.startswith("["):  # for values that have commas of their own
        values = _value(key, text)
        if not isinstance(values, list):
            raise _wrong_form(f"{key}={text}")
        return values
    if ":" in text and "," not in text:
        return _range_values(key, text)
    items = [item.strip() for item in text.split(",")]
    if not all(items) or any(re.match(_START_OF_RANGE, item) for item in items):
        raise _wrong_form(f"{key}={text}")
    return [_value(key, item) for item in items]


def _range_values(key: str, text: str) -> list[Any]:
    """Evenly spaced, with both ends. They are integers if both ends are written so and the spacing is whole."""
    parts = [_value(key, part) for part in text.split(":")]
    if len(parts) != 3:
        raise _wrong_form(f"{key}={text}")
    low = validation.between(f"LOW in the sweep of {key}", parts[0], -validation.LARGEST, validation.LARGEST)
    high = validation.above(f"HIGH in the sweep of {key}", parts[1], low, validation.LARGEST)
    count = validation.whole(f"COUNT in the sweep of {key}", parts[2], 2, MOST_VALUES)
    if isinstance(parts[0], int) and isinstance(parts[1], int):
        spacing, remainder = divmod(parts[1] - parts[0], count - 1)
        if remainder == 0:
            return list(range(parts[0], parts[1] + 1, spacing))
    decimals = _DIGITS - int(np.log10(high - low))
    return [round(value, decimals) + 0.0 for value in np.linspace(low, high, count).tolist()]  # -0.0 becomes 0.0


def _value(key: str, text: str) -> Any:
    _, value = assignment("--sweep", f"env_args.{key}={text}")
    return value


def _wrong_form(given: Any) -> UsageError:
    return UsageError(
        "a sweep is one argument of the environment with its values, as in KEY=1,2,3 or KEY=LOW:HIGH:COUNT, "
        f"got {given!r:.80}"
    )
