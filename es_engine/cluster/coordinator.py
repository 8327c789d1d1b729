"""The master's second thread. It feeds the scheduler with events and the time, and carries out its actions.

It alone uses the scheduler, the transport and the children. Other threads only queue calls for it. So an exception from
a signal handler, which can strike the main thread anywhere, leaves nothing half done.
"""

import logging
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from es_engine.cluster.actions import (
    Action,
    DeliverOutcome,
    DeliverResult,
    KillChild,
    RunOnMaster,
    Send,
    StartChild,
    WriteJobSlot,
)
from es_engine.cluster.callers import FutureCaller, WaitingCaller
from es_engine.cluster.children import ChildProcesses
from es_engine.cluster.chunks import Chunk, MapRun
from es_engine.cluster.failures import portable_error
from es_engine.cluster.pool import WorkFunction
from es_engine.cluster.protocol import ClosePool, Gone, Left, Message, Notice, ValueData, ValueMissing, WorkerSetup
from es_engine.cluster.scheduler import ChunkScheduler
from es_engine.cluster.script.record import ScriptState
from es_engine.cluster.transport import ISOLATED_RANK, Transport
from es_engine.cluster.worker_table import WorkerState, WorkerTable

_log = logging.getLogger(__name__)

_CLOSE_SECONDS = 2.0  # for the workers to obey `ClosePool`
_PAUSE_AFTER_ERROR_SECONDS = 0.1


class Coordinator:
    """Runs from the opening of a pool to its close. Any thread may call the public methods, and read `scheduler`."""

    def __init__(self, transport: Transport, script: ScriptState) -> None:
        workers = WorkerTable(transport.placements, transport.workers_are_children)
        self.scheduler = ChunkScheduler(workers, time.monotonic(), transport.gone, transport.absent)
        self.notices: SimpleQueue[str] = SimpleQueue()  # the workers' warnings, for the user's thread to give
        self._script = script
        self._transport = transport
        self._children = ChildProcesses(transport.memory, transport.wakeup)
        self._callers: dict[MapRun, WaitingCaller | FutureCaller] = {}
        self._calls: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="es-engine coordinator", daemon=True)
        self._thread.start()

    def publish(self, setup: WorkerSetup, unsent_work: WorkFunction | None) -> None:
        """Bring the workers up to date. `unsent_work` is the work function if the setup does not hold it."""

        def publish() -> None:
            self._children.work_to_inherit = unsent_work
            self.scheduler.publish(setup)

        self._post(publish)

    def begin(self, run: MapRun, caller: WaitingCaller | FutureCaller) -> None:
        def begin() -> None:
            self._callers[run] = caller
            self.scheduler.begin(run, time.monotonic())

        self._post(begin)

    def wait_for(self, run: MapRun) -> None:
        self._post(lambda: self.scheduler.wait_for(run))

    def after_earlier_calls(self, call: Callable[[], None]) -> None:
        self._post(call)

    def complete_on_master(self, chunk: Chunk, value: Any) -> None:
        self._post(lambda: self.scheduler.complete_on_master(chunk, value))

    def cancel(self, run: MapRun) -> None:
        self._post(lambda: self.scheduler.cancel(run))

    def close(self, message: ClosePool) -> None:
        """Start to close the pool. `join` waits for the end."""
        self._post(lambda: self._dismiss_workers(message))

    def join(self) -> None:
        self._thread.join()

    def _post(self, call: Callable[[], None]) -> None:
        self._calls.put(call)
        self._transport.wakeup.wake()

    def _run(self) -> None:
        while not self._closed:
            try:
                self._turn()
            except Exception as error:  # The thread must live on, to fail the maps and to close the pool.
                self.scheduler.fail(portable_error(error, 0), final=True)
                time.sleep(_PAUSE_AFTER_ERROR_SECONDS)
        try:
            self._children.end_all()
        finally:
            self._transport.release()
        _log.info("the pool has closed")

    def _turn(self) -> None:
        self._perform_actions()
        while not self._calls.empty():
            call = self._calls.get()
            call()
            self._perform_actions()
            if self._closed:
                return
        arrived = self._receive()
        now = time.monotonic()
        for rank, message in arrived:
            self.scheduler.receive(rank, message, now)
        self.scheduler.advance(time.monotonic())
        self._perform_actions()
        self.scheduler.prefetch(time.monotonic())
        self._perform_actions()
        self._transport.wait(eager=bool(self.scheduler.maps))

    def _perform_actions(self) -> None:
        actions = self.scheduler.actions
        while actions:
            self._perform(actions.popleft())

    def _perform(self, action: Action) -> None:
        match action:
            case Send():
                self._send(action.rank, action.message)
            case RunOnMaster():
                caller = self._callers[action.chunk.run]
                assert isinstance(caller, WaitingCaller)
                caller.offer(action.chunk)
            case DeliverResult():
                caller = self._callers[action.run]
                assert isinstance(caller, WaitingCaller)
                caller.deliver_result(action.run, action.result)
            case DeliverOutcome():
                self._callers.pop(action.run).deliver(action.run)
            case WriteJobSlot():
                self._transport.memory.write_job(action.job_ref, action.job)
            case StartChild():
                self._children.start(action.rank)
            case KillChild():
                self._children.kill(action.rank)

    def _send(self, rank: int, message: Message) -> None:
        if rank == ISOLATED_RANK or self._transport.workers_are_children:
            self._children.send(rank, message)
        else:
            self._transport.send(rank, message)

    def _receive(self) -> list[tuple[int, Message]]:
        arrived = self._transport.receive() + self._children.receive()
        for rank, message in arrived:
            if isinstance(message, Notice):
                self.notices.put(message.text)
            elif isinstance(message, ValueMissing):
                self._send(rank, ValueData(self._script.pickled(message.number)))
        return arrived

    def _dismiss_workers(self, message: ClosePool) -> None:
        """Tell every worker that the pool has closed, and give those that are not silent some time to obey."""
        self._closed = True
        for run in list(self.scheduler.maps):
            self.scheduler.cancel(run)
        self._perform_actions()
        _log.info("closing the pool; workers: %s", self.scheduler.workers.summary())
        workers = [worker for worker in self.scheduler.workers.by_rank if worker.state is not WorkerState.DEAD]
        for worker in workers:
            self._send(worker.rank, message)
        absent = {worker.rank for worker in workers}
        awaited = {worker.rank for worker in workers if worker.state is not WorkerState.SILENT}
        deadline = time.monotonic() + _CLOSE_SECONDS
        while awaited & absent and time.monotonic() < deadline:
            self._transport.wait()
            absent -= {rank for rank, reply in self._receive() if isinstance(reply, Left | Gone)}
        if absent:
            _log.info("these ranks have not left the pool: %s", sorted(absent))
        self._transport.absent |= absent - {ISOLATED_RANK}
