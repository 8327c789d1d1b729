"""Reading a program's numbers from the end of what it has written."""

import contextlib
import math
import os
import re
from pathlib import Path

from es_engine.quantities import counted

_TAIL_BYTES = 1_000_000
_SHOWN_CHARACTERS = 60
_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_INDEX_OF_R = re.compile(r"^\[\d+\]\s+(?=\S)")  # R prints `[1] 0.5`.
_SEPARATOR = re.compile(r"[\s,;]+")
# Fortran writes D or Q for E, and leaves the letter out before an exponent of three digits: 1.5-103.
_DECIMAL = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+))(?:[edq]([-+]?\d+))?|([-+]?\d*\.\d+)([-+]\d{3})", re.I | re.ASCII)
_HEXADECIMAL = re.compile(r"[-+]?0x[0-9a-f]+\.?[0-9a-f]*p[-+]?\d{1,4}", re.I)
_NUMBER_OR_FAILURE = (
    r"(?i:[-+\N{MINUS SIGN}\[(]*(?:\.?\d|nan\b|inf(?:inity)?\b|\*\*))"  # how a value begins, or what stands for one
)
_LONE_EXPONENT = re.compile(r"[ed][-+]?\d+", re.I)
_DECIMAL_COMMA = re.compile(r"\d,\d")


class NoNumberError(Exception):
    """The output does not have the numbers. The message is the reason for the table."""


def tail(path: Path) -> str:
    """The end of a file as text, without colours."""
    with open(path, "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
        return _COLOUR.sub("", file.read(_TAIL_BYTES).decode("utf-8-sig", errors="replace"))


def numbers_in(text: str, count: int, label: str | None, place: str) -> list[float]:
    """The last `count` numbers, which must fill whole lines. With a `label`, those after its last appearance."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if not lines:
        raise NoNumberError(f"{place} is empty")
    if label is not None:
        return _labelled_numbers(lines, count, label, place)
    numbers: list[float] = []
    while lines and len(numbers) < count:
        line = lines.pop()
        words = _words(line, count, place)
        numbers[:0] = [_number(word, line, place) for word in words]
    return _counted(numbers, count, place)


def _labelled_numbers(lines: list[str], count: int, label: str, place: str) -> list[float]:
    """The numbers may have a unit or other text after them. A label without a number, as in a title, does not count."""
    label = label.strip()
    end_of_word = r"(?!\w)" if re.search(r"\w$", label) else ""
    pattern = re.compile(rf"(?<![\w-]){re.escape(label)}{end_of_word}[\s=:\"']*(?={_NUMBER_OR_FAILURE})")
    for line in reversed(lines):
        if matches := list(pattern.finditer(line)):
            words = line[matches[-1].end() :].split()
            if len(words) > count and _LONE_EXPONENT.fullmatch(words[count]):  # as in "1.5 E-03"
                raise NoNumberError(f"{place} has {_shown(line)}, with a space inside a number")
            numbers = _words(" ".join(words[:count]).rstrip("%.}"), count, place)[:count]
            return _counted([_number(word, line, place) for word in numbers], count, place)
    raise NoNumberError(f"{place} has no number after {label!r}")


def _words(line: str, count: int, place: str) -> list[str]:
    """A comma between two digits separates only in a list such as `1.5,2`, which has a point and no other separator."""
    has_spaces_between = re.search(r"\d\s+[-+.\d]", line)
    is_list = count > 1 and "." in line and not has_spaces_between
    if _DECIMAL_COMMA.search(line) and not is_list:
        raise NoNumberError(f"{place} has {_shown(line)}, where the comma may be a decimal one; print a point")
    bare = _INDEX_OF_R.sub("", line).strip("[]() ,;")
    return _SEPARATOR.split(bare.replace("\N{MINUS SIGN}", "-"))


def _number(word: str, line: str, place: str) -> float:
    number = math.nan
    if match := _DECIMAL.fullmatch(word):
        number = float(f"{match[1] or match[3]}e{match[2] or match[4] or 0}")
    elif _HEXADECIMAL.fullmatch(word):
        with contextlib.suppress(OverflowError):
            number = float.fromhex(word)
    if not math.isfinite(number):
        raise NoNumberError(f"{place} has {_shown(line)} where a finite number should be")
    return number


def _counted(numbers: list[float], count: int, place: str) -> list[float]:
    if len(numbers) != count:
        raise NoNumberError(f"expected {counted(count, 'number')} at the end of {place}, got {len(numbers)}")
    return numbers


def _shown(line: str) -> str:
    return repr(line if len(line) <= _SHOWN_CHARACTERS else f"{line[:_SHOWN_CHARACTERS]}...")
