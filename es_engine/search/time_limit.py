"""A time limit for one evaluation: an episode, or a call of the user's function."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from es_engine import validation
from es_engine.cluster import Interrupt, InterruptScope
from es_engine.errors import UsageError
from es_engine.quantities import duration

_LONGEST_TIMEOUT = 1e8  # seconds, which the system's timer can hold
GRACE_SECONDS = 5.0
"""The pool's own limit is this much longer. It is for code that is stuck inside C, which no timer can interrupt."""


class TimeLimitError(TimeoutError):
    """An evaluation took longer than its time limit."""


def checked_timeout(timeout: Any) -> float | None:
    """The seconds of a user's `timeout`, or None for no limit."""
    if timeout is None:
        return None
    return validation.between("timeout", duration("timeout", timeout), 0, _LONGEST_TIMEOUT) or None


@contextlib.contextmanager
def time_limit(seconds: float | None, subject: str, setting: str) -> Iterator[None]:
    """Raise `TimeLimitError` in the block after so many seconds. None or 0 means no limit.

    `subject` and `setting` are for the message, such as "the episode" and "rollout.timeout".
    """
    if not seconds:
        yield
        return
    if threading.current_thread() is not threading.main_thread():
        raise UsageError(f"{setting} works only on the main thread; leave it out, or use workers=2 or more")
    scope = InterruptScope()
    try:
        with scope.interrupt_after(seconds), scope:
            yield
    except Interrupt as interrupt:
        if interrupt.scope is not scope:
            raise
        message = f"{subject} ran longer than {setting}, {seconds:g} s"
        raise TimeLimitError(message).with_traceback(interrupt.__traceback__) from None
