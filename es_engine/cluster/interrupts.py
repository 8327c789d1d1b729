"""The one way to abandon work: for a stop, a time limit, or a result that nobody wants.

    scope = InterruptScope()
    try:
        with scope:
            work()  # another thread or a signal handler calls scope.interrupt()
    except Interrupt as interrupt:
        if interrupt.scope is not scope:
            raise  # it belongs to a scope further out

The exception arrives as soon as the thread runs Python, or on the main thread if it sleeps. Code inside C sees it only
on its return.
"""

import ctypes
import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Self

from es_engine.cluster.signals import WAKE_SIGNAL, call_programs_handler, handle_signals, is_handled

_TIMER_SLACK_SECONDS = 1e-3  # The system's timer and Python's clock may round differently.


class Interrupt(BaseException):
    """Raised inside an interrupted scope. It is no `Exception`, because an environment might swallow that."""

    def __init__(self, scope: "InterruptScope") -> None:
        super().__init__()
        self.scope = scope


class _ThreadScopes:
    """The scopes that one thread has open."""

    def __init__(self) -> None:
        self.thread = threading.current_thread()
        self.open: list[InterruptScope] = []  # the outermost first
        self.lock = threading.RLock()  # It keeps a scope open while another thread sends an exception into it.

    def outermost_interrupted(self) -> "InterruptScope | None":
        return next((scope for scope in list(self.open) if scope.interrupted), None)


class _PerThread(threading.local):
    """Gives each thread its own scopes."""

    def __init__(self) -> None:
        self.scopes = _ThreadScopes()


class InterruptScope:
    """A `with` block that any thread, signal handler or timer can end with an `Interrupt`.

    Scopes nest, and the outermost interrupted one wins. An interrupted scope stays so: it raises whenever it is entered
    again, and in place of an error that the block has made of its `Interrupt`.
    """

    def __init__(self) -> None:
        self.interrupted = False
        self.deadline = math.inf  # of `interrupt_after`
        self._scopes = _this_thread.scopes  # of the thread that has entered it last

    def __enter__(self) -> Self:
        try:
            self._scopes = _this_thread.scopes
            listen_for_interrupts()
            self._scopes.open.append(self)
            if self.interrupted:
                raise Interrupt(self)
        except BaseException:
            self.leave()
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> None:
        self.leave()
        if self.interrupted and isinstance(error, Exception):
            raise Interrupt(self) from error

    def leave(self) -> None:
        """End the block's exposure to interrupts. A second call does nothing.

        Call it where you catch an exception from the block and go on, because that may have cut `__exit__` short.
        """
        scopes = self._scopes
        with scopes.lock:
            if self in scopes.open:
                del scopes.open[scopes.open.index(self) :]

    def interrupt(self) -> None:
        """Raise `Interrupt` in the block, now or when it is next entered. Call again if the block swallowed it."""
        self.interrupted = True
        scopes = self._scopes
        if scopes.thread is not threading.main_thread():
            _raise_in_thread(scopes)
        elif self in scopes.open and scopes.thread.ident is not None:
            signal.pthread_kill(scopes.thread.ident, WAKE_SIGNAL)

    @contextmanager
    def interrupt_after(self, seconds: float) -> Iterator[None]:
        """Set a timer, on the main thread only: `with scope.interrupt_after(5), scope: ...`. Timers do not nest.

        This is the system's timer, because a thread could not run while a library holds the GIL. A process has only
        one, so the user's code may take it over. `interrupt_overdue` is for that case.
        """
        self.deadline = time.monotonic() + seconds
        restore_handler = handle_signals([signal.SIGALRM], self._on_alarm)
        try:
            signal.setitimer(signal.ITIMER_REAL, seconds)
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            restore_handler()

    def interrupt_overdue(self) -> None:
        """Interrupt the open scopes of this one's thread that have passed their deadline. Call it now and then."""
        for scope in list(self._scopes.open):
            if time.monotonic() >= scope.deadline:
                scope.interrupt()

    def _on_alarm(self, number: int, frame: FrameType | None) -> None:
        if time.monotonic() >= self.deadline - _TIMER_SLACK_SECONDS:
            self.interrupt()
        else:  # The user's code has set an alarm of its own.
            call_programs_handler(number, frame)


_this_thread = _PerThread()


def _forget_scopes() -> None:
    _this_thread.scopes = _ThreadScopes()


os.register_at_fork(after_in_child=_forget_scopes)


def listen_for_interrupts() -> None:
    """Set the main thread's handler. It stays, because setting one costs more than a short item."""
    if not is_handled(WAKE_SIGNAL):
        handle_signals([WAKE_SIGNAL], _raise_on_main_thread)


def _raise_on_main_thread(number: int, frame: FrameType | None) -> None:
    _finish_leaving(frame)
    scope = _this_thread.scopes.outermost_interrupted()
    if scope is not None:
        raise Interrupt(scope)


def _finish_leaving(frame: FrameType | None) -> None:
    """If the signal arrived inside `__exit__`, do its work. An exception there would leave the scope open for ever."""
    while frame is not None:
        if frame.f_code is InterruptScope.__exit__.__code__:
            frame.f_locals["self"].leave()
        frame = frame.f_back


def _raise_in_thread(scopes: _ThreadScopes) -> None:
    """Python runs signal handlers on the main thread alone. Another thread can only be sent an exception's class."""
    with scopes.lock:
        scope = scopes.outermost_interrupted()
        if scope is None or scopes.thread.ident is None:
            return

        class ThreadInterrupt(Interrupt):
            """The thread makes its instance without arguments."""

            def __init__(self) -> None:
                assert scope is not None
                super().__init__(scope)

        thread_id = ctypes.c_ulong(scopes.thread.ident)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(thread_id, ctypes.py_object(ThreadInterrupt))
