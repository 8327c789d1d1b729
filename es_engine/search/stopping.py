"""Requests to stop a search early: signals, the STOP file, the time limit and other threads."""

import contextlib
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FrameType
from typing import Self

from es_engine.cluster import (
    STOP_SIGNALS,
    InterruptScope,
    announces_deaths,
    handle_signals,
    hold_signals,
    listen_for_interrupts,
)
from es_engine.exits import RESUMABLE as RESUMABLE
from es_engine.search.job_report import start_report

TIME_LIMIT = "the time limit"
_POLL_SECONDS = 0.1


class StopRequests:
    """Listens for a request to stop, for the length of a `with` block.

    A request may come at any time, and `reason` then names it. It interrupts only the work inside
    `with stop_requests.interruptible:`, so that it never leaves an update or a file half done.
    """

    def __init__(self, signals: Iterable[int] = STOP_SIGNALS) -> None:
        self.began = time.monotonic()
        self.deadline = math.inf
        self.reason: str | None = None
        self.signal: int | None = None
        self.interruptible = InterruptScope()
        self._signals = list(signals)
        self._stop_file: Path | None = None
        self._restore_handlers: Callable[[], None] | None = None
        self._wants_stop: Callable[[], bool] | None = None
        self._hold = contextlib.ExitStack()
        self._closed = threading.Event()
        self._watcher: threading.Thread | None = None

    def __enter__(self) -> Self:
        start_report()  # Every rank comes here before it runs the user's code or starts a worker.
        if signal.SIGUSR1 in self._signals and announces_deaths():  # this launcher sends it when a rank has died
            self._signals.remove(signal.SIGUSR1)
        if self._signals:
            self._restore_handlers = handle_signals(self._signals, self._on_signal)
            self._start_watcher()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        if self._watcher is not None:
            self._watcher.join()
        self._hold.close()
        if self._restore_handlers is not None:
            self._restore_handlers()

    def keep_handlers(self) -> None:
        """Keep the handlers after the block, so that a launcher's repeated signal cannot change the exit status."""
        self._restore_handlers = None

    def set_time_limit(self, seconds: float | None) -> None:
        """Stop this many seconds after the block began."""
        if seconds is not None:
            self.deadline = self.began + seconds
            self._start_watcher()

    def watch_stop_file(self, stop_file: Path) -> None:
        """Stop when this file appears. If it is there already, stop now: it may have come while the job was queued."""
        self._stop_file = stop_file
        self._check()
        self._start_watcher()

    def watch_other_threads(self, wants_stop: Callable[[], bool]) -> None:
        """Stop when this function says that another thread has called `run.stop()`."""
        self._wants_stop = wants_stop
        self._start_watcher()

    def remove_stop_file(self) -> None:
        """Remove the STOP file. Call this once the search has been saved."""
        stop_file = self._stop_file
        self._stop_file = None
        if stop_file is not None:
            with contextlib.suppress(OSError):
                stop_file.unlink(missing_ok=True)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self.reason is None:
            self.reason = "Ctrl-C" if number == signal.SIGINT else signal.Signals(number).name
            self.signal = number
        self.interruptible.interrupt()

    def _start_watcher(self) -> None:
        if self._watcher is None:
            listen_for_interrupts()
            self._hold.enter_context(hold_signals())
            self._watcher = threading.Thread(target=self._keep_checking, name="es-engine stops", daemon=True)
            self._watcher.start()

    def _keep_checking(self) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            self._check()

    def _check(self) -> None:
        if self.reason is None and time.monotonic() >= self.deadline:
            self.reason = TIME_LIMIT
        stop_file = self._stop_file
        if self.reason is None and stop_file is not None and os.path.exists(stop_file):
            self.reason = f"the {stop_file.name} file"
        if self.reason is None and self._wants_stop is not None and self._wants_stop():
            self.reason = "run.stop()"
        self.interruptible.interrupt_overdue()
        if self.reason is not None:
            self.interruptible.interrupt()  # every time, because the user's code may have swallowed the last one


class NestedStopRequests(StopRequests):
    """For a run of a study or comparison. It has a clock of its own and no STOP file, and stops with the whole."""

    def __init__(self, outer: StopRequests) -> None:
        super().__init__(signals=())
        self.interruptible = outer.interruptible

    def watch_stop_file(self, stop_file: Path) -> None:
        pass

    def watch_other_threads(self, wants_stop: Callable[[], bool]) -> None:
        pass


def unhandled_stop_signals() -> list[int]:
    """The stop signals for which the program has set no handler of its own."""
    defaults = (signal.SIG_DFL, signal.default_int_handler)
    return [number for number in STOP_SIGNALS if signal.getsignal(number) in defaults]


def pass_on_signal(stop_requests: StopRequests) -> None:
    """Once all is saved, end the caller's script as the signal would have."""
    if stop_requests.signal == signal.SIGINT:
        raise KeyboardInterrupt
    if stop_requests.signal is not None:
        sys.exit(RESUMABLE)  # Not `raise`: a job that has lost a rank takes its status from this call.
