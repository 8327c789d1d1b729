"""How a rank meets signals: the launcher's, its own death by one, and the one that interrupts an item."""

import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import FrameType

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)

Handler = Callable[[int, FrameType | None], None]


def handle_signals(numbers: Iterable[int], handler: Handler) -> Callable[[], None]:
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
    return handle_signals(numbers, lambda number, frame: None)  # SIG_IGN would pass to an environment's child processes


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
