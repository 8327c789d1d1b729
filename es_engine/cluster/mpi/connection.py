"""Runs the worker loop on an MPI rank, and ends the job if the master has died."""

import logging

from es_engine.cluster.calls import RankCall
from es_engine.cluster.mpi.shutdown import end_as_orphan
from es_engine.cluster.mpi.transport import MpiTransport
from es_engine.cluster.pool import WorkFunction
from es_engine.cluster.protocol import Broken, ClosePool, Heartbeat, Message, Ready
from es_engine.cluster.worker import TICK_SECONDS, Worker

_log = logging.getLogger(__name__)

# The master's silence is counted in ticks and not timed, so that suspending the whole job does no harm.
_TICKS_BEFORE_ASKING = round(30 / TICK_SECONDS)
_TICKS_BEFORE_ABORTING = round(300 / TICK_SECONDS)


class MpiToMaster:
    """An MPI rank's `MasterConnection`, for one pool."""

    is_child = False

    def __init__(self, transport: MpiTransport, call: RankCall | None) -> None:
        self.rank = transport.rank
        self.size = transport.size
        self.memory = transport.memory
        self._transport = transport
        self._call = call
        self._silent_ticks = 0

    def serve(self, work: WorkFunction | None, own_error: Exception | None) -> ClosePool:
        """Be a worker until the pool closes. With `own_error`, first tell the master that this rank has failed."""
        worker = Worker(self, work, self._call)
        closing = worker.serve(Ready(0) if own_error is None else Broken(None, own_error))
        try:
            worker.leave()
        finally:
            self._transport.release()
        return closing

    def send(self, message: Message) -> None:
        self._transport.send(0, message)

    def receive(self) -> list[Message]:
        messages = [message for _, message in self._transport.receive()]
        if messages:
            self._silent_ticks = 0
        if 0 in self._transport.gone:
            _log.error("the master has died")
            end_as_orphan(self._transport)
        return messages

    def wait(self) -> None:
        self._transport.wait()

    def tick(self) -> None:
        """The death of a master on another node shows only as silence."""
        if 0 in self._transport.neighbours:
            return
        self._silent_ticks += 1
        if self._silent_ticks == _TICKS_BEFORE_ASKING:
            self.send(Heartbeat(wants_reply=True))
        elif self._silent_ticks > _TICKS_BEFORE_ABORTING:
            _log.error("the master has not answered for %.0f s", self._silent_ticks * TICK_SECONDS)
            end_as_orphan(self._transport)
