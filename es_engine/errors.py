"""The errors that users are meant to read, and the wording that they share."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType

_MOST_LISTED = 16  # choices in a message


class EngineError(Exception):
    """A failure whose message says all there is to say. Commands print it without a traceback and exit 1."""


class UsageError(EngineError, ValueError):
    """Bad settings or input. Commands exit 2."""


def unknown(kind: str, name: object, choices: Iterable[str]) -> UsageError:
    """The error for a name that is not among `choices`, with the nearest one."""
    by_lower = {choice.lower(): choice for choice in choices}
    text = str(name)[:200]
    lists_choices = len(by_lower) <= _MOST_LISTED
    least_similarity = 0.4 if lists_choices else 0.0  # without a list, even a poor guess is some help
    nearest = difflib.get_close_matches(text.lower(), by_lower, n=1, cutoff=least_similarity)
    message = f"unknown {kind} {text!r}"
    if nearest:
        message += f"; did you mean {by_lower[nearest[0]]!r}?"
    if lists_choices and by_lower:
        message += f" (choices: {', '.join(by_lower.values())})"
    return UsageError(message)


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(error.name or module, extra) from error


def missing_extra(module: str, extra: str) -> UsageError:
    """The error for an optional dependency that is not installed."""
    return UsageError(f"this needs {module}, which is not installed: pip install 'es-engine[{extra}]'")
