"""Values as people type them: counts, durations, and the right-hand side of KEY=VALUE."""

import ast
import math
import re
import tomllib
from decimal import Decimal
from typing import Any

from es_engine.errors import UsageError

_LONGEST_TEXT = 100_000
_NUMBER = r"\d+(?:\.\d*)?(?:e[+-]?\d{1,2})?|\.\d+"
_FACTORS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}
_UNITS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_SPAN = rf"({_NUMBER})\s*(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*"


def count(value: Any) -> Any:
    """The integer for text such as `5e7`, `50M` or `50,000,000`, or a whole float. Anything else is left as it is."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, str) or len(value) > 40:
        return value
    text = re.sub(r"(?<=\d)[,_](?=\d{3}(?!\d))", "", value.strip().lower())
    if not (match := re.fullmatch(rf"([+-]?(?:{_NUMBER}))\s*([kmg]?)", text)):
        return value
    exact = Decimal(match[1]) * _FACTORS[match[2]]
    return int(exact) if exact == int(exact) else value


def duration(name: str, value: Any) -> float:
    """Seconds, from a number, `45s`, `3h50m`, or a clock time as Slurm reads it: `03:50:00`, `50:00`, `1-12:00:00`."""
    text = str(value.total_seconds() if hasattr(value, "total_seconds") else value).strip().lower()[:100]
    if re.fullmatch(f"{_NUMBER}|inf", text):
        return float(text)
    if re.fullmatch(f"(?:{_SPAN})+", text):
        return sum(float(number) * _UNITS[unit[0]] for number, unit in re.findall(_SPAN, text))
    if match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::[0-5]?\d){0,2})", text):
        parts = [int(part) for part in match[2].split(":")]
        parts = [int(match[1]), *parts, 0, 0][:4] if match[1] else [0, 0, *parts][-4:]
        return float(sum(part * unit for part, unit in zip(parts, _UNITS.values(), strict=True)))
    raise UsageError(f"{name} must be a duration such as 90, 45s, 3h50m or 03:50:00, got {value!r}")


def counted(number: int, noun: str) -> str:
    """Such as `1 generation` or `2,000 steps`."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def clock(seconds: float) -> str:
    """Such as `2.5s`, `4m07s` or `3h50m`."""
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(math.floor(seconds + 0.5), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def assignment(flag: str, text: str) -> tuple[str, Any]:
    """Split KEY=VALUE. The value is read as TOML, else as a Python literal, and is otherwise text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals) or len(value) > _LONGEST_TEXT:
        raise UsageError(f"{flag} needs KEY=VALUE with at most {_LONGEST_TEXT:,} characters, got {text[:80]!r}")
    if re.fullmatch(r"[+-]?\d{1,3}(,\d{3})+", value):  # a count, which Python would take for a tuple
        return key, count(value)
    for read in (_toml_value, ast.literal_eval):
        try:
            return key, read(value)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return key, value


def _toml_value(text: str) -> Any:
    return tomllib.loads(f"value = {text}")["value"]
