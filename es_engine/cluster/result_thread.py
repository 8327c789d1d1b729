"""Hands the results of expensive items to their receiver as they arrive."""

import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

_POLL_SECONDS = 0.1  # A signal that lands on another thread does not end a wait, so its handler needs this to run.


class ResultThread:
    """Calls `receive(result)` in a thread of its own.

    The master's main thread may be inside an item for hours, and the coordinator must never wait for a disk.
    """

    def __init__(self, receive: Callable[[Any], None], on_error: Callable[[], None]) -> None:
        self.error: BaseException | None = None  # what `receive` raised. It then gets no more results.
        self._receive = receive
        self._on_error = on_error
        self._results: SimpleQueue[tuple[Any] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="es-engine results", daemon=True)
        self._thread.start()

    def put(self, result: Any) -> None:
        self._results.put((result,))

    def end(self) -> None:
        """No more results will come."""
        self._results.put(None)

    def join(self) -> None:
        """Wait until `end` has been called, and all results before it have been received."""
        while self._thread.is_alive():
            self._thread.join(_POLL_SECONDS)

    def _run(self) -> None:
        try:
            while (entry := self._results.get()) is not None:
                self._receive(*entry)
        except BaseException as error:
            self.error = error
            self._on_error()
