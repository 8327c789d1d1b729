"""One BLAS thread for an optimizer's arithmetic, because the number of threads changes the last bits."""

import threading
from typing import Any

from threadpoolctl import ThreadpoolController


class _OneThread:
    """A context that gives the caller's thread counts back when the last Python thread has left it.

    It takes a few microseconds, where `threadpool_limits` would cost more than a small generation.
    """

    def __init__(self) -> None:
        self._libraries: list[Any] | None = None
        self._counts: list[tuple[Any, int]] = []
        self._depth = 0
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            if self._libraries is None:
                self._libraries = ThreadpoolController().select(user_api="blas").lib_controllers
            if self._depth == 0:
                self._counts = [(each, count) for each in self._libraries if (count := each.num_threads or 1) > 1]
                for library, _ in self._counts:
                    library.set_num_threads(1)
            self._depth += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._depth -= 1
            if self._depth == 0:
                for library, count in self._counts:
                    library.set_num_threads(count)


one_thread = _OneThread()
