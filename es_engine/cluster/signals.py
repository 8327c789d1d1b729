"""Installs signal handlers, and knows which signals ask a run to stop."""

import signal
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import FrameType

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)

SignalHandler = Callable[[int, FrameType | None], None]


def handle_signals(numbers: Iterable[int], handler: SignalHandler) -> Callable[[], None]:
    """Install a handler, if this thread may, and return a function that puts the previous ones back."""
    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        for number in numbers:
            previous_handlers[number] = signal.signal(number, handler)

    def restore() -> None:
        for number, previous in previous_handlers.items():
            if previous is not None and signal.getsignal(number) == handler:
                with suppress(ValueError):  # This is not the main thread.
                    signal.signal(number, previous)

    return restore


def ignore_stop_signals(numbers: Iterable[int] = STOP_SIGNALS) -> Callable[[], None]:
    """Leave it to the master to act on a signal that the launcher sends to every rank."""
    # An empty handler is used because an environment's child processes would inherit SIG_IGN.
    return handle_signals(numbers, lambda number, frame: None)
