"""The errors that users are meant to read, and the wording that they share."""

import errno
import importlib
import os
import resource
import traceback
from collections.abc import Iterable
from types import ModuleType

from es_engine.spelling import nearest

_MOST_LISTED = 16  # choices in a message
_MEMORY_ADVICE = "Use a smaller problem or population, fewer processes on each machine, or more memory"


class EngineError(Exception):
    """A failure whose message says all there is to say. Commands print it without a traceback and exit 1."""


class UsageError(EngineError, ValueError):
    """Bad settings or input. Commands exit 2."""


def unknown(kind: str, name: object, choices: Iterable[str]) -> UsageError:
    """The error for a name that is not among `choices`, with the nearest one if that is close."""
    distinct = list(dict.fromkeys(choices))
    text = str(name)[:200]
    message = f"unknown {kind} {text!r}"
    guess = nearest(text, distinct)
    if guess is not None:
        message += f"; did you mean {guess!r}?"
    if 0 < len(distinct) <= _MOST_LISTED:
        message += f" (choices: {', '.join(distinct)})"
    return UsageError(message)


def out_of_memory(error: BaseException, rank: int = 0) -> EngineError | None:
    """One line for a failed allocation in this process, with the sizes. None if `error` is something else."""
    if not (isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM)):
        return None
    message = f"out of memory on rank {rank}" if rank else "out of memory"
    for frame, line in list(traceback.walk_tb(error.__traceback__))[-1:]:
        message += f" in {frame.f_code.co_qualname} ({os.path.basename(frame.f_code.co_filename)}:{line})"
    # NumPy says how much it asked for. Python itself and Numba do not.
    request = " ".join(str(error).split()).rstrip(".")
    if request:
        message += f": {request}"
    return EngineError(f"{message}. {_memory_text()}. {_MEMORY_ADVICE}")


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(error.name or module, extra) from error


def missing_extra(module: str, extra: str) -> UsageError:
    """The error for an optional dependency that is not installed."""
    return UsageError(f"this needs {module}, which is not installed: pip install 'es-engine[{extra}]'")


def _memory_text() -> str:
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit != resource.RLIM_INFINITY:
        return f"This process may use {limit / 2**30:,.2f} GiB in all (ulimit -v)"
    size = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return f"This machine has {size / 2**30:,.1f} GiB"
