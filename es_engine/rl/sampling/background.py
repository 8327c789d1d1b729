"""A thread that works ahead of its caller."""

import queue
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")
_POLL_SECONDS = 0.05


class Background(Generic[T]):
    """Calls `produce` again and again, while fewer than `ahead` of its results are waiting."""

    def __init__(self, produce: Callable[[], T], ahead: int) -> None:
        self._results: queue.SimpleQueue[T] = queue.SimpleQueue()
        self._room = threading.Semaphore(ahead)
        self._error: BaseException | None = None
        self._closing = False
        self._thread = threading.Thread(target=self._run, args=[produce], name="es-engine sampler", daemon=True)
        self._thread.start()

    def take(self) -> T:
        """The next result. After the last one that `produce` gave, every call raises its error."""
        while True:
            running = self._thread.is_alive()
            try:
                result = self._results.get(timeout=_POLL_SECONDS * running)
            except queue.Empty:
                if not running:
                    raise self._error or RuntimeError("the sampling thread has ended") from None
            else:
                self._room.release()
                return result

    def close(self) -> None:
        """Waits for the call that is under way."""
        self._closing = True
        self._room.release()
        self._thread.join()

    def _run(self, produce: Callable[[], T]) -> None:
        try:
            while self._room.acquire() and not self._closing:
                self._results.put(produce())
        except BaseException as error:
            self._error = error
