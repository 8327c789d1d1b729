"""Counts and durations, to and from the text that people type and read."""

import math
import re
from decimal import Decimal
from typing import Any

from es_engine.errors import UsageError

_LONGEST_COUNT = 40  # characters
_LONGEST_DURATION = 100

_NUMBER = r"\d+(?:\.\d*)?(?:e[+-]?\d{1,2})?|\.\d+"
_THOUSANDS_SEPARATOR = r"(?<=\d)[,_](?=\d{3}(?!\d))"
_DECIMAL_COMMA = r"[+-]?0\d*,|.*\..*,"  # Nobody groups thousands as in 0,050 or 1.000,000.
_COUNT = rf"(?P<number>[+-]?(?:{_NUMBER}))\s*(?P<suffix>[kmg]?)"
_SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}

_NUMBER_AND_UNIT = rf"({_NUMBER})\s*(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*"
_CLOCK_TIME = r"(?:(?P<days>\d+)-)?(?P<fields>\d+(?::[0-5]?\d){0,2})"
_SECONDS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}


def count(value: Any) -> Any:
    """The integer for text such as `5e7`, `50M` or `50,000,000`, or a whole float. Anything else is left as it is."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, str) or len(value) > _LONGEST_COUNT or re.match(_DECIMAL_COMMA, value.strip()):
        return value
    text = re.sub(_THOUSANDS_SEPARATOR, "", value.strip().lower())
    match = re.fullmatch(_COUNT, text)
    if match is None:
        return value
    exact = Decimal(match["number"]) * _SUFFIXES[match["suffix"]]
    return int(exact) if exact == int(exact) else value


def duration(name: str, value: Any) -> float:
    """Seconds, from a number, `45s`, `3h50m`, or a clock time as Slurm reads it: `03:50:00`, `50:00`, `1-12:00:00`."""
    written = value.total_seconds() if hasattr(value, "total_seconds") else value
    text = str(written).strip().lower()
    if len(text) > _LONGEST_DURATION:
        raise _not_a_duration(name, value)
    if re.fullmatch(f"{_NUMBER}|inf", text):
        return float(text)
    if re.fullmatch(f"(?:{_NUMBER_AND_UNIT})+", text):
        return sum(float(number) * _SECONDS[unit[0]] for number, unit in re.findall(_NUMBER_AND_UNIT, text))
    match = re.fullmatch(_CLOCK_TIME, text)
    if match is None:
        raise _not_a_duration(name, value)
    return _clock_seconds(match["days"], match["fields"].split(":"))


def counted(number: int, noun: str) -> str:
    """Such as `1 generation` or `2,000 steps`."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}s"


def clock(seconds: float) -> str:
    """Such as `2.5s`, `4m07s` or `3h50m`."""
    if seconds < 59.95:  # Anything more would be rounded to 60.0s.
        return f"{seconds:.1f}s"
    minutes, whole_seconds = divmod(math.floor(seconds + 0.5), 60)
    if minutes < 60:
        return f"{minutes}m{whole_seconds:02}s"
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m"


def _not_a_duration(name: str, value: Any) -> UsageError:
    return UsageError(f"{name} must be a duration such as 90, 45s, 3h50m or 03:50:00, got {value!r:.200}")


def _clock_seconds(days: str | None, fields: list[str]) -> float:
    """After days, the first field is hours, as in `1-12`. Without days, the last field is seconds, as in `50:00`."""
    if days is None:
        units = "hms"[-len(fields) :]
    else:
        fields = [days, *fields]
        units = "dhms"[: len(fields)]
    return float(sum(int(field) * _SECONDS[unit] for field, unit in zip(fields, units, strict=True)))
