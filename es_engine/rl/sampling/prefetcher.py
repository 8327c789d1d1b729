"""A thread that produces results before its caller asks for them."""

import contextvars
import queue
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")
_POLL_SECONDS = 0.05


class Prefetcher(Generic[T]):
    """Calls `produce` again and again on a thread, while fewer than `ahead` of its results are waiting."""

    def __init__(self, produce: Callable[[], T], ahead: int) -> None:
        self._results: queue.SimpleQueue[T] = queue.SimpleQueue()
        self._free_places = threading.Semaphore(ahead)
        self._error: BaseException | None = None
        self._is_closing = False
        run = contextvars.copy_context().run  # The thread then has the caller's NumPy error state.
        self._thread = threading.Thread(target=run, args=[self._run, produce], name="es-engine sampler", daemon=True)
        self._thread.start()

    def take(self) -> T:
        """The next result. If `produce` has failed and all its results are taken, every call raises its error."""
        while True:
            # Ask before reading the queue, because the thread may add a last result and end between the two.
            is_running = self._thread.is_alive()
            try:
                result = self._results.get(block=is_running, timeout=_POLL_SECONDS)
            except queue.Empty:
                if not is_running:
                    raise self._error or RuntimeError("the sampling thread has ended") from None
            else:
                self._free_places.release()
                return result

    def close(self) -> None:
        """End the thread. This waits for a call of `produce` that has begun."""
        self._is_closing = True
        self._free_places.release()  # This wakes the thread if the queue is full.
        self._thread.join()

    def _run(self, produce: Callable[[], T]) -> None:
        try:
            while True:
                self._free_places.acquire()
                if self._is_closing:
                    return
                self._results.put(produce())
        except BaseException as error:
            self._error = error
