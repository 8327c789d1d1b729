"""The pool as every rank but the master sees it.

The main thread reads messages and runs tasks. While it is inside the user's code, a second thread reads for it, tells
the master that the rank is alive, and interrupts what has run too long or is no longer wanted.
"""

import pickle
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from es_engine.cluster.ending import abort
from es_engine.cluster.failures import portable_error, print_on_master_only
from es_engine.cluster.interrupts import Interrupt, InterruptScope
from es_engine.cluster.link import MpiLink
from es_engine.cluster.messages import (
    Alive,
    Answer,
    Broken,
    Close,
    Expired,
    Left,
    Message,
    Missing,
    Ready,
    Setup,
    Snapshot,
    Task,
    pack,
)
from es_engine.cluster.pool import Pool, Usage, Worker, call_hook
from es_engine.cluster.shared import Recipe, release
from es_engine.cluster.signals import ignore_stop_signals
from es_engine.errors import UsageError

_TICK_SECONDS = 0.1
_REPORT_SECONDS = 1.0
_BOARD_SECONDS = 0.5  # to wait for a neighbour to post the snapshot
_SETUP_SECONDS = 60.0  # for which a setup may hold up the end of the job
_ASK_TICKS, _ORPHAN_TICKS = 300, 3000  # counted, not timed, so that suspending the whole job does no harm


class MemberPool(Pool):
    """Serves the master until it closes the pool."""

    is_master = False

    def __init__(self, link: MpiLink) -> None:
        self.size = link.size
        self.ranks_per_node = link.ranks_per_node
        self.usr1_means_fault = link.usr1_means_fault
        self._link = link
        self._lock = threading.Lock()  # held for any use of the link
        self._orders: deque[Setup | Task] = deque()
        self._reply: Snapshot | None = None
        self._closing: Close | None = None
        self._running: Setup | Task | None = None
        self._expires: float | None = None
        self._began = self._reported = 0.0
        self._quiet_ticks = 0
        self._served = False
        self._own_worker: Worker | None = None
        self._worker: Worker | None = None
        self._installation = 0
        self._arrays: dict[int, tuple[Recipe, object]] = {}
        self._snapshot: tuple[Any] | None = None
        self._restore_signals = ignore_stop_signals()

    def serve(self, worker: Worker | None = None) -> Any:
        if self._served:
            raise UsageError("serve() was called twice; open a new pool to serve again")
        self._own_worker = worker
        return self._serve(Ready(0))

    def _serve(self, greeting: Message) -> Any:
        self._served = True
        stopping = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(stopping,), name="es-engine watcher", daemon=True)
        watcher.start()
        try:
            self._send(greeting)
            while self._wait_for(lambda: bool(self._orders)):
                self._obey(self._orders.popleft())
        finally:
            stopping.set()
            watcher.join()
        return self._leave()

    def _leave(self) -> Any:
        assert self._closing is not None
        try:
            self._replace_worker(None)
        finally:
            self._arrays.clear()
            self._send(Left())
            self._link.release()
        outcome = pickle.loads(self._closing.outcome)
        if not isinstance(outcome, SystemExit):  # a launcher may repeat its signal while the job ends
            self._restore_signals()
        if self._closing.raised:
            raise print_on_master_only(outcome)
        self.result = outcome
        return outcome

    def _send(self, message: Message) -> None:
        with self._lock:
            self._link.send(0, message)

    def _wait_for(self, condition: Callable[[], bool]) -> bool:
        """Sleep until the condition holds, and return False if the pool closes first."""
        while True:
            with self._lock:
                self._collect()
            if self._closing is not None or condition():
                return self._closing is None
            self._link.wait()

    def _collect(self) -> None:
        for _, message in self._link.receive():
            self._quiet_ticks = 0
            if isinstance(message, Setup | Task):
                self._orders.append(message)
            elif isinstance(message, Snapshot):
                self._reply = message
            elif isinstance(message, Close):
                self._closing = message
        if 0 in self._link.gone:
            abort(self._link, 1)

    def _obey(self, order: Setup | Task) -> None:
        self._began = self._reported = time.monotonic()
        self._scope = InterruptScope()
        reply: Message
        try:
            if isinstance(order, Setup):
                self._running = order
                self._apply(order)
                reply = Ready(order.version)
            else:
                reply = self._run(order)
        except Interrupt:
            reply = Answer(time.monotonic() - self._began)
        except BaseException as caught:  # even sys.exit() in an item must reach the master
            error = portable_error(caught, self._link.rank)
            reply = Broken(order.version, error) if isinstance(order, Setup) else Answer(0.0, error=error)
        with self._lock:
            self._running = self._expires = None
            self._link.send(0, reply)

    def _apply(self, setup: Setup) -> None:
        sys.path.extend(entry for entry in setup.path if entry not in sys.path)
        for offset in self._arrays.keys() - setup.arrays.keys():
            release(self._arrays.pop(offset)[0])
        for offset in sorted(setup.arrays.keys() - self._arrays.keys()):
            recipe = pickle.loads(setup.arrays[offset])
            self._arrays[offset] = recipe, self._link.memory.share(recipe, offset)
        if setup.installation != self._installation:
            worker = self._own_worker if setup.worker is None else pickle.loads(setup.worker)
            if worker is None:
                raise UsageError("install(send=False) needs every other rank to pass its worker to serve()")
            self._replace_worker(worker)
            self._installation = setup.installation

    def _replace_worker(self, worker: Worker | None) -> None:
        previous, self._worker = self._worker, worker
        if previous is not worker:
            call_hook(previous, "close")
            call_hook(worker, "prepare")

    def _run(self, task: Task) -> Answer:
        if task.snapshot is not None or task.notice is not None:
            self._snapshot = None
            data = self._fetch(task)
            self._running = task
            self._snapshot = None if data is None else (pickle.loads(data),)
            if self._snapshot is not None and task.limit is not None:
                with self._scope:
                    call_hook(self._worker, "warm", *self._snapshot)
        if self._snapshot is None:
            return Answer(0.0)
        assert self._worker is not None
        began = time.monotonic()
        self._running, self._expires = task, None if task.limit is None else began + task.limit
        with self._scope:
            value = self._worker(self._snapshot[0], task.start, task.stop)
        self._expires = None
        return Answer(time.monotonic() - began, pack(value, "a worker's result"))

    def _fetch(self, task: Task) -> bytes | None:
        """Get a snapshot from the task, or else the node's board, or else the master."""
        memory, notice = self._link.memory, task.notice
        if task.snapshot is not None or notice is None:
            if task.snapshot is not None and notice is not None:
                memory.post(notice, task.snapshot)
            return task.snapshot
        began = time.monotonic()
        while memory.posted() < notice.serial and (waited := time.monotonic() - began) < _BOARD_SECONDS:
            time.sleep(max(waited / 10, 50e-6))
        if (data := memory.read(notice)) is not None:
            return data
        self._reply = None
        self._send(Missing())
        self._wait_for(lambda: self._reply is not None)
        return self._reply.data if self._reply else None

    def _watch(self, stopping: threading.Event) -> None:
        link = self._link
        while not stopping.wait(_TICK_SECONDS):
            with self._lock:
                if 0 not in link.neighbours:  # a distant master's death shows only as silence
                    self._quiet_ticks += 1
                    if self._quiet_ticks == _ASK_TICKS:
                        link.send(0, Alive(wants_reply=True))
                    elif self._quiet_ticks > _ORPHAN_TICKS:
                        abort(link, 1)
                if self._running is not None:
                    self._watch_order(self._running)

    def _watch_order(self, order: Setup | Task) -> None:
        self._collect()
        now, expires = time.monotonic(), self._expires
        # A setup is left to finish, because an interrupted import breaks a library for the rest of the script.
        if self._closing is not None and (isinstance(order, Task) or now - self._began > _SETUP_SECONDS):
            self._scope.interrupt()
        elif expires is not None and now > expires:
            self._expires = None
            self._link.send(0, Expired())
            self._scope.interrupt()
        elif now - self._reported > _REPORT_SECONDS:
            self._reported = now
            self._link.send(0, Alive())

    def _close(self, error: BaseException | None) -> None:
        if self._served:
            return
        if error is None:
            self.serve()
            return
        with suppress(BaseException):  # the rank's own exception is the one to raise
            self._serve(Broken(None, portable_error(error, self._link.rank)))
        if self._closing is not None and self._closing.raised:
            print_on_master_only(error)

    def usage(self) -> Usage:
        return Usage()

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise UsageError("only the master gives out work; call pool.serve() where pool.is_master is false")

    share = unshare = install = map = submit = _refuse
