"""The errors that users are meant to read, and the wording that they share."""

import errno
import importlib
import os
import resource
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

from es_engine.spelling import nearest

_MOST_LISTED = 16  # choices in a message
_MOST_CAUSES = 10
# These are the words of glibc's loader and of CPython. Without a limit, they may have other causes.
_SIGNS_OF_MEMORY_LIMIT = ("failed to map segment from shared object", "can't start new thread")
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


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(error.name or module, extra) from error


def missing_extra(module: str, extra: str) -> UsageError:
    """The error for an optional dependency that is not installed."""
    return UsageError(f"this needs {module}, which is not installed: pip install 'es-engine[{extra}]'")


def out_of_memory(error: BaseException, rank: int = 0) -> EngineError | None:
    """One line for a failed allocation in this process, with the sizes. None if `error` is something else."""
    if isinstance(error, EngineError):
        return None
    cause = next((each for each in _with_causes(error) if _is_failed_allocation(each)), None)
    if cause is None:
        return None
    message = f"out of memory on rank {rank}" if rank else "out of memory"
    frames = traceback.extract_tb(cause.__traceback__)
    callers = [frame for frame in frames if "numpy" not in Path(frame.filename).parts]
    if callers:
        message += f" at {Path(callers[-1].filename).name}:{callers[-1].lineno}"
    # NumPy says how much it asked for. Python itself and Numba do not.
    request = " ".join(str(cause).split()).rstrip(".")
    if request:
        message += f": {request}"
    return EngineError(f"{message}. {_memory_text()}. {_MEMORY_ADVICE}")


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and those that its traceback would show above it. Libraries often raise their own in its place."""
    for _ in range(_MOST_CAUSES):
        if error is None:
            return
        yield error
        error = error.__cause__ if error.__suppress_context__ else error.__context__


def _is_failed_allocation(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return True
    return _memory_limit() is not None and any(text in str(error) for text in _SIGNS_OF_MEMORY_LIMIT)


def _memory_limit() -> int | None:
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return None if limit == resource.RLIM_INFINITY else limit


def _memory_text() -> str:
    limit = _memory_limit()
    if limit is not None:
        return f"This process may use {limit / 2**30:,.2f} GiB in all (ulimit -v)"
    size = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return f"This machine has {size / 2**30:,.1f} GiB"
