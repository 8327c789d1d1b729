"""How the outcome of a map gets from the coordinator's thread to the caller of `map` or `submit`."""

import threading
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from es_engine.cluster.chunks import Chunk, LostItem, MapRun
from es_engine.cluster.interrupts import InterruptScope
from es_engine.cluster.result_thread import ResultThread

_POLL_SECONDS = 0.1  # A signal that lands on another thread does not end a wait, so its handler needs this to run.


class WaitingCaller:
    """The thread that is inside `map`. It runs the chunks that it is offered, inside `scope`."""

    def __init__(self, result_thread: ResultThread | None = None) -> None:
        self.result_thread = result_thread
        self.scope = InterruptScope()
        self._offers: SimpleQueue[Chunk | None] = SimpleQueue()

    def next_chunk(self) -> Chunk | None:
        """Wait for a chunk to run. None means that the map has ended."""
        while True:
            with suppress(Empty):
                return self._offers.get(timeout=_POLL_SECONDS)

    def offer(self, chunk: Chunk) -> None:
        self._offers.put(chunk)

    def deliver_result(self, run: MapRun, result: Any) -> None:
        assert self.result_thread is not None
        self.result_thread.put(_with_lost_item_replaced(run, result))

    def deliver(self, run: MapRun) -> None:
        if self.result_thread is not None:
            self.result_thread.end()
        self._offers.put(None)
        if run.error is not None:
            self.scope.interrupt()


class FutureCaller:
    """The caller of `submit`, who holds `future`."""

    def __init__(self) -> None:
        self.future: Future[list[Any]] = Future()

    def deliver(self, run: MapRun) -> None:
        # The coordinator must never block. But a future runs the user's callbacks, and has a lock that an interrupt of
        # the main thread can leave locked.
        threading.Thread(target=self._resolve, args=(run,), name="es-engine future", daemon=True).start()

    def _resolve(self, run: MapRun) -> None:
        if not self.future.set_running_or_notify_cancel():
            return
        try:
            results = outcome_of(run)
        except BaseException as error:
            self.future.set_exception(error)
        else:
            self.future.set_result(results)


def outcome_of(run: MapRun) -> list[Any]:
    """Return the results of a map that has ended, or raise its error."""
    if run.error is not None:
        raise run.error
    if run.spec.isolation is None:
        return run.results()
    return [_with_lost_item_replaced(run, result) for result in run.results()]


def _with_lost_item_replaced(run: MapRun, result: Any) -> Any:
    if not isinstance(result, LostItem):
        return result
    assert run.spec.isolation is not None
    assert run.spec.isolation.on_lost is not None
    return run.spec.isolation.on_lost(result.item)
