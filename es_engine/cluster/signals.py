"""How a rank meets signals: the launcher's, its own death by one, and the one that interrupts an item."""

import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import FrameType
from typing import Any

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)
_INTERRUPT = signal.SIGURG  # ignored by default, so a late one is harmless

Handler = Callable[[int, FrameType | None], None]


def handle(numbers: Iterable[int], handler: Handler) -> Callable[[], None]:
    """Install a handler, if this thread may, and return a function that puts the previous ones back."""
    previous = {}
    if threading.current_thread() is threading.main_thread():
        previous = {number: signal.signal(number, handler) for number in numbers}

    def restore() -> None:
        for number, before in previous.items():
            if before is not None and signal.getsignal(number) == handler:
                with suppress(ValueError):  # not the main thread
                    signal.signal(number, before)

    return restore


def ignore_stop_signals(numbers: Iterable[int] = STOP_SIGNALS) -> Callable[[], None]:
    """Leave it to the master to act on a signal that the launcher sends to every rank."""
    return handle(numbers, lambda number, frame: None)  # SIG_IGN would pass to an environment's child processes


class Interrupted(BaseException):
    """Raised inside an item whose result is no longer wanted."""


class Interrupter:
    """Lets another thread end a call in the main thread, as soon as that call runs Python or sleeps."""

    def __init__(self) -> None:
        self._running: object = None
        self._unwanted: object = None
        self._thread = threading.get_ident()
        self.close = handle([_INTERRUPT], self._on_signal)

    def call(self, token: object, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call the function, and raise `Interrupted` if `interrupt(token)` is called meanwhile."""
        try:
            self._running = token
            return function(*arguments)
        finally:
            self._running = None

    def interrupt(self, token: object) -> None:
        self._unwanted = token
        if self._running is token and threading.main_thread().ident == self._thread:
            signal.pthread_kill(self._thread, _INTERRUPT)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self._running is not None and self._running is self._unwanted:
            self._running = None
            raise Interrupted


def fork() -> int:
    """Fork, without Python's warning about threads: the child uses none of the parent's."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        return os.fork()


def hide_death_from_launcher() -> None:
    """Go on in a child process, while this one waits for it and then exits normally.

    Even when told not to clean up, MPICH's launcher kills a node's ranks once it sees that one died of a signal.
    """
    child = fork()
    if child == 0:
        return
    ignore_stop_signals()
    os.closerange(3, 1024)  # the launcher learns of the death when its socket closes
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os._exit(max(status, 0))
