"""The border between the engine and the user's code, which share a process.

Each entry point runs inside `engine_block`, and reaches the user's code through `call_user_code`. Each side then has
its own NumPy error state and warning filters, and neither a forked child nor an exit gets across unnoticed.
"""

import os
import threading
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from es_engine import exits

T = TypeVar("T")
Item = TypeVar("Item")


@dataclass
class _UserSide:
    """What the user's code has set, while the engine runs."""

    context: Context  # NumPy keeps its error state in a context variable.
    filters: Any = None  # None until the user's code changes the warning filters


_user_side: ContextVar[_UserSide | None] = ContextVar("user_side", default=None)  # None inside the user's code
_forks: list[None] = []  # an entry for each fork that led to this process, which is quicker to check than the pid
os.register_at_fork(after_in_child=lambda: _forks.append(None))


@contextmanager
def engine_block(*, watch_exits: bool = True) -> Iterator[None]:
    """Around an entry point, also as a decorator. What the user's code sets in the block stays set after it.

    A child process needs no `watch_exits`, because its master notices the death and names the item.
    """
    is_nested = _user_side.get() is not None
    with exits.watch_exits() if watch_exits else nullcontext(), nullcontext() if is_nested else _engine_side():
        yield


def call_user_code(subject: exits.Subject | None, function: Callable[..., T], *arguments: Any) -> T:
    """Return `function(*arguments)`. If it calls `sys.exit`, raise a `UserExitError` that names the subject.

    The subject is None for the script's own code, such as a callback, which may exit as it likes.
    A child that the function forks ends when it leaves the function, so that it never acts as a master or a worker.
    """
    pid = os.getpid()
    try:
        result = _call_on_user_side(subject, function, arguments)
    except BaseException as error:
        if os.getpid() != pid:
            exits.end_fork(error)
        if subject is not None and _is_simulators_exit(error):
            raise exits.UserExitError(f"{subject()} tried to end the process, by {error!r}") from error
        raise
    if os.getpid() != pid:
        exits.end_fork(None)
    return result


def map_user_code(name_of: Callable[[Item], str], function: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
    """Like `call_user_code` for each of the items, none of which is None, at a small part of the cost."""
    iterator = iter(items)
    on_engine_side = copy_context().run  # The iterator may compute its items.
    forks = len(_forks)
    item: Any = None

    def call_each() -> list[T]:
        nonlocal item
        results = []
        while len(_forks) == forks and (item := on_engine_side(next, iterator, None)) is not None:
            results.append(function(item))
        return results

    return call_user_code(lambda: name_of(item), call_each)


class ErrorHandling(NamedTuple):
    """The user's NumPy error state and warning filters, as far as a new process can take them over."""

    numpy_errors: dict[str, Any]
    filters: list[Any]

    @classmethod
    def current(cls) -> "ErrorHandling":
        import numpy as np

        user_side = _user_side.get()
        errors = np.geterr() if user_side is None else user_side.context.copy().run(np.geterr)
        filters = warnings.filters if user_side is None else user_side.filters or warnings.filters
        # The other modes need a function of the user's, and the other categories an import.
        return cls(
            {kind: mode for kind, mode in errors.items() if mode not in ("call", "log")},
            [each for each in filters if each[2].__module__ == "builtins"],
        )

    def apply(self) -> None:
        import numpy as np

        np.seterr(**self.numpy_errors)
        warnings.filters = list(self.filters)


@contextmanager
def _engine_side() -> Iterator[None]:
    import numpy as np  # A worker's program imports this module before it can ignore signals, so that must be quick.

    user_side = _UserSide(copy_context())
    token = _user_side.set(user_side)
    try:
        with np.errstate(all="ignore"):  # The engine checks for values that are not finite where they matter.
            yield
    finally:
        _user_side.reset(token)
        for variable, value in user_side.context.items():
            variable.set(value)
        if user_side.filters is not None:
            warnings.filters = user_side.filters


def _call_on_user_side(subject: exits.Subject | None, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    user_side = _user_side.get()
    if user_side is None:
        return function(*arguments)
    thread = threading.get_ident()
    engine_filters = warnings.filters
    swaps_filters = thread == threading.main_thread().ident  # All threads share the filters, so only one may.
    try:
        exits.subjects[thread] = subject
        if swaps_filters:
            warnings.filters = user_side.filters or list(engine_filters)
        return user_side.context.run(function, *arguments)
    finally:
        exits.subjects.pop(thread, None)
        if swaps_filters:
            user_side.filters = None if warnings.filters == engine_filters else warnings.filters
            warnings.filters = engine_filters


def _is_simulators_exit(error: BaseException) -> bool:
    if not isinstance(error, SystemExit) or isinstance(error, exits.UserExitError):
        return False
    return not exits.is_in_scripts_handler(traceback.walk_tb(error.__traceback__))
