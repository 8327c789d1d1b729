"""The limit on how deep a user's keys and values may be nested."""

import re

from es_engine.errors import UsageError

MAX_DEPTH = 20
# In a stored file, a value lies in a few tables, and each tuple takes two levels.
_MAX_DEPTH_OF_TEXT = 2 * MAX_DEPTH + 10
_MOST_KEY_PARTS = 100_000

# Each closing quote is optional, so that the search never has to try the same text twice.
_STRING_OR_COMMENT = "|".join(
    [
        r'"""(?:[^"\\]|\\[\s\S]|"(?!""))*+"{0,5}',
        r"'''(?:[^']|'(?!''))*+'{0,5}",
        r'"(?:[^"\\\n]|\\.)*+"?',
        r"'[^'\n]*+'?",
        r"#.*",
    ]
)
_DOTTED_KEY = r"[\w-]++(?:[ \t]*+\.[ \t]*+[\w-]++)*+"


def check_depth(name: str, depth: int) -> None:
    """Refuse a key or a value that has this many levels, if they are too many."""
    if depth > MAX_DEPTH:
        raise too_deep(name)


def check_text_depth(name: str, text: str) -> None:
    """Refuse TOML that is too deep to parse safely. tomllib's memory grows with the square of a dotted key's length."""
    bare = without_strings(text)
    key_parts = 0
    for key in re.finditer(_DOTTED_KEY, bare):
        dots = key[0].count(".")
        if dots > _MAX_DEPTH_OF_TEXT:
            raise too_deep(name)
        if dots > 1:  # With one dot, it may be a number.
            key_parts += dots
    if key_parts > _MOST_KEY_PARTS:
        raise UsageError(f"{name} has too many nested tables: its dotted keys have over {_MOST_KEY_PARTS:,} parts")
    depth = 0
    for bracket in re.findall(r"[][(){}]", bare):
        depth += 1 if bracket in "[({" else -1
        if depth > _MAX_DEPTH_OF_TEXT:
            raise too_deep(name)


def without_strings(text: str) -> str:
    """TOML with `_` in place of each string, and `#` in place of each comment."""
    return re.sub(_STRING_OR_COMMENT, lambda match: "#" if match[0].startswith("#") else "_", text)


def too_deep(name: str) -> UsageError:
    return UsageError(f"{name:.200} is nested more than {MAX_DEPTH} deep")
