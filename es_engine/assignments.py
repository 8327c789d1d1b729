"""Reading KEY=VALUE from the command line. A value that is not clearly something else stays the text that was typed."""

import ast
import math
import re
import tomllib
import warnings
from typing import Any

from es_engine.errors import UsageError
from es_engine.nesting import check_depth, check_text_depth, without_strings
from es_engine.quantities import count

_LONGEST_VALUE = 100_000  # characters
_WORDS = {"true": True, "True": True, "false": False, "False": False, "None": None}

_NUMBER = r"[+-]?(?:inf|nan|\.?\d[\w.]*(?:(?<=[eE])[+-][\d_]+)?)"
_THOUSANDS = r"[+-]?[1-9]\d{0,2}(?:,\d{3})+"
_PAIR_OR_DECIMAL = r"[+-]?\d+,\d+"
_LABEL = "|".join(
    [
        r"[+-]?0\d.*",  # such as 007.5
        r"(?!\d{1,3}(?:_\d{3})+$)\d+(?:_\d+)+",  # such as 2024_01, but not 1_000
        r"[1-9]\d*\.[12]0",  # a version, such as 3.10
    ]
)


def assignment(flag: str, text: str) -> tuple[str, Any]:
    """Split KEY=VALUE, and read the value: a number, a switch, None, or TOML or Python in brackets or quotes."""
    written_key, equals, typed = text.partition("=")
    key = written_key.strip()
    if not (key and equals) or len(typed) > _LONGEST_VALUE:
        raise UsageError(f"{flag} needs KEY=VALUE with at most {_LONGEST_VALUE:,} characters, got {text[:80]!r}")
    name = f"{flag} {key}"
    check_depth(name, key.count("."))
    # A setting has a type, which decides what its text means. An environment's argument has none.
    is_argument = flag == "--env-arg" or key.lower().replace("-", "_").startswith(("env_arg.", "env_args."))
    stripped = typed.strip()
    if not is_argument and re.fullmatch(_THOUSANDS, stripped):
        return key, stripped
    try:
        value = _value(name, stripped)
    except _PlainTextError:
        keeps_spaces = is_argument and key == written_key  # In `key = value`, the spaces are only layout.
        return key, typed if keeps_spaces else stripped
    if is_argument or not key.endswith("reward_clip"):  # That setting is a pair, so 0,1 has only one meaning.
        _warn_if_ambiguous(name, stripped, value, is_argument)
    return key, value


class _PlainTextError(Exception):
    """What was typed is no other kind of value than text."""


def _value(name: str, text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if re.fullmatch(_THOUSANDS, text):
        return count(text)
    if re.fullmatch(_NUMBER, text, re.ASCII):
        return _number(text)
    bare = without_strings(text)
    ends_in_comment = bare.endswith("#")
    is_decimal = re.fullmatch(r"[+-]?\d+,0\d+", text)
    if ends_in_comment or is_decimal:
        raise _PlainTextError
    if text.startswith(("[", "(", "{")) or (bare in ("_", "r_") and text != bare):
        check_text_depth(name, text)
        return _parsed(text)
    if "," in bare:  # Items without brackets are a list.
        items = _python_value(text)
        if isinstance(items, tuple):
            return list(items)
    raise _PlainTextError


def _number(text: str) -> int | float:
    value = _parsed(text)
    overflowed = isinstance(value, float) and math.isinf(value) and "inf" not in text  # such as the hash 12e4567
    if overflowed or not isinstance(value, int | float):
        raise _PlainTextError
    return value


def _parsed(text: str) -> Any:
    try:
        document = tomllib.loads(f"value = {text}")
    except ValueError:
        return _python_value(text)
    if len(document) > 1:  # A later line was read as another key.
        raise _PlainTextError
    return document["value"]


def _python_value(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise _PlainTextError from None


def _warn_if_ambiguous(name: str, text: str, value: Any, is_argument: bool) -> None:
    if re.fullmatch(f"{_THOUSANDS}|{_PAIR_OR_DECIMAL}", text):
        advice = "write a decimal number with a point, a count without commas, and a list in brackets"
    elif is_argument and not isinstance(value, list) and re.fullmatch(_LABEL, text):
        advice = f"if it is text, put it in quotes, as in \"'{text}'\""
    else:
        return
    warnings.warn(f"{name}={text} is read as {value!r}; {advice}", RuntimeWarning, stacklevel=2)
