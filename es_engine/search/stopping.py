"""Requests to stop early: signals, the STOP file and the time limit."""

import contextlib
import math
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Self

from es_engine.cluster import STOP_SIGNALS, announces_deaths, handle

_POLL_SECONDS = 0.1


class StopRequested(BaseException):  # not an Exception, which an environment might swallow
    """Abandons the work in a block that `StopRequests.allowed` opened."""


class StopRequests:
    """Notes a request at any time, and raises `StopRequested` only where the work can be abandoned."""

    def __init__(self) -> None:
        self.began = time.monotonic()
        self.deadline = math.inf
        self.reason: str | None = None
        self.signal: int | None = None
        self._stop_file: Path | None = None
        self._allowed = False
        self._on_main_thread = threading.current_thread() is threading.main_thread()
        self._process = multiprocessing.current_process()
        self._closing = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="es-engine stops", daemon=True)

    def __enter__(self) -> Self:
        numbers = [number for number in STOP_SIGNALS if not (number == signal.SIGUSR1 and announces_deaths())]
        self._restore = handle(numbers, self._on_signal)
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._watcher.join()
        self._restore()

    def outlast(self) -> None:
        """Keep the handlers after the block, so that a launcher's repeated signal cannot change the exit status."""
        self._restore = lambda: None

    def limit(self, seconds: float | None) -> None:
        self.deadline = math.inf if seconds is None else self.began + seconds

    def watch(self, stop_file: Path) -> None:
        """A file that is there already stops the run too: it may have come while the job was queued."""
        self._stop_file = stop_file
        self._look()

    def acknowledge(self) -> None:
        """Remove the STOP file, once the run has been saved."""
        stop_file, self._stop_file = self._stop_file, None
        with contextlib.suppress(OSError):
            if stop_file is not None:
                stop_file.unlink(missing_ok=True)

    @contextlib.contextmanager
    def allowed(self) -> Iterator[None]:
        try:
            self._allowed = True
            if self.reason is not None:
                raise StopRequested
            yield
        finally:
            self._allowed = False

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if multiprocessing.current_process() is not self._process:  # an environment's child has inherited the handler
            if number == signal.SIGTERM:
                os._exit(128 + number)
            return
        if self.reason is None:
            self.reason, self.signal = "Ctrl-C" if number == signal.SIGINT else signal.Signals(number).name, number
        if self._allowed:
            raise StopRequested

    def _look(self) -> None:
        stop_file = self._stop_file
        if self.reason is None and time.monotonic() >= self.deadline:
            self.reason = "the time limit"
        with contextlib.suppress(OSError):
            if self.reason is None and stop_file is not None and stop_file.exists():
                self.reason = f"the {stop_file.name} file"

    def _watch(self) -> None:
        while not self._closing.wait(_POLL_SECONDS):
            self._look()
            if self.reason is not None and self._allowed and self._on_main_thread:  # again, if it was swallowed
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


RESUMABLE = 75  # the exit status of a run that stopped early


def pass_on_signal(stop_requests: StopRequests) -> None:
    """Once all is saved, end the caller's script as the signal would have."""
    if stop_requests.signal == signal.SIGINT:
        raise KeyboardInterrupt
    if stop_requests.signal is not None:
        raise SystemExit(RESUMABLE)
