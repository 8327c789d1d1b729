"""The one way to abandon work on the main thread: for a stop, a time limit, or a result that nobody wants.

    scope = InterruptScope()
    try:
        with scope:
            work()  # another thread or a signal handler calls scope.interrupt()
    except Interrupt as interrupt:
        if interrupt.scope is not scope:
            raise  # it belongs to a scope further out

The exception arrives as soon as the main thread runs Python or sleeps. Code inside C sees it only on its return.
"""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType
from typing import Self

from es_engine.cluster.signals import handle_signals

_WAKE_SIGNAL = signal.SIGURG  # The system ignores it by default, so a late one is harmless.


class Interrupt(BaseException):
    """Raised inside an interrupted scope. It is no `Exception`, because an environment might swallow that."""

    def __init__(self, scope: "InterruptScope") -> None:
        super().__init__()
        self.scope = scope


class InterruptScope:
    """A `with` block that any thread, signal handler or timer can end with an `Interrupt`.

    Scopes nest, and the outermost interrupted one wins. An interrupted scope stays so: it raises whenever it is entered
    again. Only that check works off the main thread, because Python runs signal handlers on the main thread alone.
    """

    def __init__(self) -> None:
        self.interrupted = False

    def __enter__(self) -> Self:
        try:
            if threading.current_thread() is threading.main_thread():
                _install_handler()
                _open_scopes.append(self)
            if self.interrupted:
                raise Interrupt(self)
        except BaseException:
            self.leave()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.leave()

    def leave(self) -> None:
        """End the block's exposure to interrupts. A second call does nothing."""
        if self in _open_scopes:
            del _open_scopes[_open_scopes.index(self) :]

    def interrupt(self) -> None:
        """Raise `Interrupt` in the block, now or when it is next entered. Call again if the block swallowed it."""
        self.interrupted = True
        main_thread = threading.main_thread().ident
        if self in _open_scopes and main_thread is not None:
            signal.pthread_kill(main_thread, _WAKE_SIGNAL)

    @contextmanager
    def interrupt_after(self, seconds: float) -> Iterator[None]:
        """Set a timer, on the main thread only: `with scope.interrupt_after(5), scope: ...`. Timers do not nest.

        This is the system's timer, because a thread could not run while a library holds the GIL.
        """
        restore_handler = handle_signals([signal.SIGALRM], lambda number, frame: self.interrupt())
        try:
            signal.setitimer(signal.ITIMER_REAL, seconds)
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            restore_handler()


_open_scopes: list[InterruptScope] = []  # of the main thread, the outermost first
os.register_at_fork(after_in_child=_open_scopes.clear)


@cache
def _install_handler() -> None:
    """The handler stays for the life of the process, because setting one costs more than a short item."""
    signal.signal(_WAKE_SIGNAL, _raise_interrupt)


def _raise_interrupt(number: int, frame: FrameType | None) -> None:
    _finish_leaving(frame)
    for scope in _open_scopes:
        if scope.interrupted:
            raise Interrupt(scope)


def _finish_leaving(frame: FrameType | None) -> None:
    """If the signal arrived inside `__exit__`, do its work. An exception there would leave the scope open for ever."""
    while frame is not None:
        if frame.f_code is InterruptScope.__exit__.__code__:
            frame.f_locals["self"].leave()
        frame = frame.f_back
