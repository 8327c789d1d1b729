"""The loop of a worker, which is the same in an MPI rank and in a child process.

The main thread reads messages and runs chunks. While it is inside the user's code, a watcher thread reads for it, sends
heartbeats, and interrupts a chunk that has run too long or is no longer wanted.
"""

import logging
import pickle
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

from es_engine.cluster.calls import CallHashes, RankCall
from es_engine.cluster.failures import portable_error
from es_engine.cluster.interrupts import Interrupt, InterruptScope, listen_for_interrupts
from es_engine.cluster.memory import NodeMemory
from es_engine.cluster.pool import WorkFunction, call_hook
from es_engine.cluster.protocol import (
    Answer,
    Assignment,
    Broken,
    ClosePool,
    Expired,
    Heartbeat,
    JobData,
    JobMissing,
    JobRef,
    Left,
    Message,
    Notice,
    Ready,
    Started,
    ValueData,
    ValueMissing,
    WorkerSetup,
    pack,
)
from es_engine.cluster.script.replay import ScriptReplay
from es_engine.cluster.shared import Recipe, release
from es_engine.cluster.signals import hold_signals
from es_engine.errors import UsageError
from es_engine.user_code import call_user_code

_log = logging.getLogger(__name__)

TICK_SECONDS = 0.1  # of the watcher thread
_HEARTBEAT_SECONDS = 1.0
_JOB_SLOT_SECONDS = 0.5  # to wait for a neighbour to write the job to the node's slot
_SHORTEST_NAP_SECONDS = 50e-6
_SETUP_SECONDS = 60.0  # for which a setup may hold up the end of the pool
_NO_JOB = object()  # None is a valid job.


class MasterConnection(Protocol):
    """A worker's connection to its master. It ends the process if it finds that the master is dead."""

    rank: int
    memory: NodeMemory
    is_child: bool

    def send(self, message: Message) -> None: ...

    def receive(self) -> list[Message]:
        """Return what has arrived, without waiting."""

    def wait(self) -> None:
        """Sleep until a message may have arrived."""

    def tick(self) -> None:
        """The watcher thread calls this every `TICK_SECONDS`."""


class Worker:
    """Serves one master until it closes the pool. `own_work` is the work function for a setup that brings none."""

    def __init__(
        self, master: MasterConnection, own_work: WorkFunction | None = None, call: RankCall | None = None
    ) -> None:
        self._master = master
        self._master_lock = threading.Lock()  # It is held to send and to receive.
        self._orders: deque[WorkerSetup | Assignment] = deque()
        self._job_data: JobData | None = None
        self._value_data: ValueData | None = None
        self._closing: ClosePool | None = None

        self._own_work = own_work
        self._call = call
        self._is_call_compared = False
        self._replay: ScriptReplay | None = None
        self._work: WorkFunction | None = None
        self._installation = 0
        self._recipes: dict[int, Recipe] = {}  # by offset
        self._arrays: dict[int, object] = {}  # These references keep the arrays alive.
        self._job: Any = _NO_JOB

        # The watcher thread reads these.
        self._watched_order: WorkerSetup | Assignment | None = None
        self._scope = InterruptScope()
        self._began = 0.0
        self._expires: float | None = None
        self._last_heartbeat = 0.0

    def serve(self, greeting: Ready | Broken) -> ClosePool:
        """Greet the master, obey it until it closes the pool, and return that message. Call `leave` next."""
        _log.info("serving the master")
        stopping = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(stopping,), name="es-engine watcher", daemon=True)
        watcher.start()
        try:
            listen_for_interrupts()
            with hold_signals():
                self._send(greeting)
                while True:
                    self._wait_until(lambda: bool(self._orders))
                    if self._closing is not None:
                        return self._closing
                    self._obey(self._orders.popleft())
        finally:
            stopping.set()
            watcher.join()

    def leave(self) -> None:
        """Close the work function, let go of the shared arrays, and tell the master."""
        _log.info("leaving the pool")
        try:
            self._replace_work(None)
        finally:
            self._arrays.clear()
            self._send(Left())
        if self._call is not None and self._closing is not None:
            self._call.end()
            self._compare_call(self._closing.call, lambda text: warnings.warn(text, RuntimeWarning, stacklevel=2))

    def _compare_call(self, masters: CallHashes | None, warn: Callable[[str], None]) -> None:
        if self._call is not None and masters is not None and not self._is_call_compared:
            self._is_call_compared = True
            text = self._call.difference(masters)
            if text is not None:
                warn(text)

    def _send_notice(self, text: str) -> None:
        self._send(Notice(text))

    def _send(self, message: Message) -> None:
        with self._master_lock:
            self._master.send(message)

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        """Read messages until the condition holds, or the pool closes."""
        while True:
            with self._master_lock:
                self._read_messages()
            if self._closing is not None or condition():
                return
            self._master.wait()

    def _read_messages(self) -> None:
        for message in self._master.receive():
            match message:
                case Assignment() | WorkerSetup():
                    self._orders.append(message)
                case JobData():
                    self._job_data = message
                case ValueData():
                    self._value_data = message
                case ClosePool():
                    self._closing = message

    def _obey(self, order: WorkerSetup | Assignment) -> None:
        self._began = time.monotonic()
        self._last_heartbeat = self._began
        self._scope = InterruptScope()
        reply: Message
        try:
            reply = self._apply_setup(order) if isinstance(order, WorkerSetup) else self._run_chunk(order)
        except BaseException as error:  # Even a sys.exit() in an item must reach the master.
            self._scope.leave()
            reply = self._reply_to_error(order, error)
        with self._master_lock:
            self._watched_order = None
            self._expires = None
            self._master.send(reply)

    def _reply_to_error(self, order: WorkerSetup | Assignment, error: BaseException) -> Broken | Answer:
        if isinstance(order, WorkerSetup):
            return Broken(order.version, portable_error(error, self._master.rank))
        if isinstance(error, Interrupt) and error.scope is self._scope:
            _log.info("gave up items %d:%d", order.start, order.stop)
            return Answer(time.monotonic() - self._began)
        return Answer(0.0, error=portable_error(error, self._master.rank))

    def _apply_setup(self, setup: WorkerSetup) -> Ready:
        _log.debug("applying setup %d", setup.version)
        self._watched_order = setup
        sys.path.extend(entry for entry in setup.path if entry not in sys.path)
        self._compare_call(setup.call, self._send_notice)
        if setup.script is not None and self._replay is None:
            self._replay = ScriptReplay(pickle.loads(setup.script), self._ask_for_value, self._send_notice)
            self._replay.start()
        self._update_arrays(setup.arrays)
        if setup.installation != self._installation:
            work = self._own_work if setup.work is None else _unpickle(setup.work)
            if work is None:
                raise UsageError("install(send=False) needs every other rank to pass its work function to serve()")
            self._replace_work(work)
            self._installation = setup.installation
        return Ready(setup.version)

    def _update_arrays(self, packed_recipes: dict[int, bytes]) -> None:
        for offset in self._arrays.keys() - packed_recipes.keys():
            del self._arrays[offset]
            release(self._recipes.pop(offset))
        for offset in sorted(packed_recipes.keys() - self._arrays.keys()):
            recipe = pickle.loads(packed_recipes[offset])
            self._arrays[offset] = self._master.memory.share(recipe, offset)
            self._recipes[offset] = recipe

    def _replace_work(self, work: WorkFunction | None) -> None:
        previous = self._work
        self._work = work
        if previous is not work:
            call_hook(previous, "close")
            call_hook(work, "prepare")

    def _run_chunk(self, assignment: Assignment) -> Answer:
        _log.debug("running items %d:%d", assignment.start, assignment.stop)
        if assignment.job is not None or assignment.job_ref is not None:
            self._load_job(assignment)
        if self._job is _NO_JOB:
            return Answer(0.0)
        assert self._work is not None
        self._watched_order = assignment
        began = time.monotonic()
        if assignment.time_limit is not None:
            if self._master.is_child:
                self._send(Started())
            self._expires = began + assignment.time_limit
        with self._scope:
            value = self._work(self._job, assignment.start, assignment.stop)
        self._expires = None
        seconds = time.monotonic() - began
        return Answer(seconds, pack(value, "a worker's result"))

    def _load_job(self, assignment: Assignment) -> None:
        self._job = _NO_JOB
        packed = assignment.job
        if assignment.job_ref is not None:
            if packed is None:
                packed = self._read_job_slot(assignment.job_ref) or self._ask_for_job()
            else:
                self._master.memory.write_job(assignment.job_ref, packed)
        if packed is None:
            return
        self._watched_order = assignment  # Unpickling may import for seconds.
        self._job = _unpickle(packed)
        if assignment.time_limit is not None:
            with self._scope:
                call_hook(self._work, "warm", self._job)

    def _read_job_slot(self, job_ref: JobRef) -> bytes | None:
        memory = self._master.memory
        began = time.monotonic()
        while memory.job_serial() < job_ref.serial:
            waited = time.monotonic() - began
            if waited >= _JOB_SLOT_SECONDS:
                break
            time.sleep(max(waited / 10, _SHORTEST_NAP_SECONDS))  # A nap adds at most a tenth to the wait.
        return memory.read_job(job_ref)

    def _ask_for_job(self) -> bytes | None:
        """Return None if the map has ended or the pool has closed."""
        self._send(JobMissing())
        self._wait_until(lambda: self._job_data is not None)
        reply = self._job_data
        self._job_data = None
        return None if reply is None else reply.job

    def _ask_for_value(self, number: int) -> bytes | None:
        self._value_data = None
        self._send(ValueMissing(number))
        self._wait_until(lambda: self._value_data is not None)
        reply = self._value_data
        self._value_data = None
        return None if reply is None else reply.value

    def _watch(self, stopping: threading.Event) -> None:
        while not stopping.wait(TICK_SECONDS):
            with self._master_lock:
                self._master.tick()
                if self._watched_order is not None:
                    self._watch_order(self._watched_order)

    def _watch_order(self, order: WorkerSetup | Assignment) -> None:
        self._read_messages()
        self._scope.interrupt_overdue()
        now = time.monotonic()
        expires = self._expires
        # A setup is left to finish, because an interrupted import breaks a library for the rest of the script.
        is_setup_in_time = isinstance(order, WorkerSetup) and now - self._began <= _SETUP_SECONDS
        if self._closing is not None and not is_setup_in_time:
            self._scope.interrupt()  # For a setup, this only ends the heartbeats, so that the master stops waiting.
        elif expires is not None and now > expires:
            self._expires = None
            self._master.send(Expired())
            self._scope.interrupt()
        elif now - self._last_heartbeat > _HEARTBEAT_SECONDS:
            self._last_heartbeat = now
            self._master.send(Heartbeat())


def _unpickle(packed: bytes) -> Any:
    """This may import the user's modules."""
    return call_user_code(lambda: "the import of your code", pickle.loads, packed)
