"""The master's child processes: the ranks of `workers=N`, and the isolated worker. child_main.py is their program."""

import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from queue import SimpleQueue

from es_engine.cluster.child_main import ChildArguments, forked_main
from es_engine.cluster.logs import configured_level
from es_engine.cluster.memory import NodeMemory
from es_engine.cluster.mpi.launchers import environment_without_launcher
from es_engine.cluster.pool import WorkFunction
from es_engine.cluster.processes import ForkedProcess, fork
from es_engine.cluster.protocol import Gone, Left, Message
from es_engine.cluster.threads import one_thread_variables
from es_engine.cluster.transport import worker_name
from es_engine.cluster.wakeup import Wakeup
from es_engine.user_code import ErrorHandling

_log = logging.getLogger(__name__)

# `multiprocessing.Process` would run the user's script again in the child, or else fork a process that has threads.
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[2:]; from es_engine.cluster.child_main import main; main(int(sys.argv[1]))"
)
_LIVENESS_SECONDS = 0.25  # between two looks at whether the children exist
_EXIT_SECONDS = 3.0  # for children that have left the pool to run their exit handlers
_EXIT_POLL_SECONDS = 2e-3


class ChildProcess:
    """One child and its socket.

    A `Connection` blocks on a long message if the child is stopped, and the coordinator must never block. So one thread
    writes and another reads. The reader passes each message to `deliver`, and `Gone` at the end.
    """

    def __init__(
        self,
        rank: int,
        process: subprocess.Popen[bytes] | ForkedProcess,
        connection: Connection,
        deliver: Callable[["ChildProcess", Message], None],
    ) -> None:
        self.rank = rank
        self._process = process
        self._connection = connection
        self._deliver = deliver
        self._outbox: SimpleQueue[Message | ChildArguments | None] = SimpleQueue()  # None ends the writer.
        self._reader = threading.Thread(target=self._read, name=f"es-engine reader {rank}", daemon=True)
        self._writer = threading.Thread(target=self._write, name=f"es-engine writer {rank}", daemon=True)
        self._reader.start()
        self._writer.start()

    def send(self, message: Message | ChildArguments) -> None:
        self._outbox.put(message)

    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def hang_up(self) -> None:
        """End the reader once it has read what is there, even if a process that the child forked holds the socket."""
        descriptor = self._connection.fileno()
        with suppress(OSError):
            borrowed = socket.socket(fileno=descriptor)
            try:
                borrowed.shutdown(socket.SHUT_RDWR)
            finally:
                borrowed.detach()

    def kill(self) -> None:
        """End the child and the processes that it has started, and free all that belongs to it."""
        self._process.kill()
        with suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)
        status = self._process.wait()
        _log.info("%s, process %d, has ended with status %d", worker_name(self.rank), self._process.pid, status)
        self._outbox.put(None)
        self.hang_up()
        self._reader.join()
        self._writer.join()
        self._connection.close()

    def _read(self) -> None:
        try:
            with suppress(EOFError, OSError):
                while True:
                    self._deliver(self, self._connection.recv())
        finally:
            self._deliver(self, Gone(self.rank))

    def _write(self) -> None:
        with suppress(OSError):  # The reader reports the death.
            while (message := self._outbox.get()) is not None:
                self._connection.send(message)


class ChildProcesses:
    """The children of one pool, by rank. Only the coordinator's thread may call the methods."""

    def __init__(self, memory: NodeMemory, wakeup: Wakeup) -> None:
        self.work_to_inherit: WorkFunction | None = None  # If it is set, a new child is a fork that has this function.
        self._memory = memory
        self._wakeup = wakeup
        self._children: dict[int, ChildProcess] = {}
        self._leaving: list[ChildProcess] = []  # They have obeyed `ClosePool`, and will exit.
        self._inbox: SimpleQueue[tuple[ChildProcess, Message]] = SimpleQueue()
        self._failed_ranks: list[int] = []  # whose process could not be created
        self._last_probe = time.monotonic()
        # A child may start at any moment, so it gets these as they were when the pool opened.
        self._folder = os.getcwd()
        self._path = [entry or self._folder for entry in sys.path] + [self._folder]
        self._environment = environment_without_launcher() | one_thread_variables()
        self._error_handling = ErrorHandling.current()

    def start(self, rank: int) -> None:
        """Start a child. If the system refuses, `receive` reports it like any other death."""
        try:
            if self.work_to_inherit is None:
                self._children[rank] = self._start_program(rank)
            else:
                self._children[rank] = self._start_fork(rank, self.work_to_inherit)
        except OSError as error:
            _log.error("%s could not be started: %s", worker_name(rank), error)
            self._failed_ranks.append(rank)

    def send(self, rank: int, message: Message) -> None:
        if rank in self._children:
            self._children[rank].send(message)

    def receive(self) -> list[tuple[int, Message]]:
        """Return what has arrived, with the rank of each sender."""
        self._probe_liveness()
        arrived: list[tuple[int, Message]] = [(rank, Gone(rank)) for rank in self._failed_ranks]
        self._failed_ranks.clear()
        while not self._inbox.empty():
            child, message = self._inbox.get()
            if self._children.get(child.rank) is child:  # It has not been killed.
                arrived.append((child.rank, message))
                if isinstance(message, Left):
                    self._leaving.append(self._children.pop(child.rank))
                elif isinstance(message, Gone):
                    self.kill(child.rank)
        return arrived

    def kill(self, rank: int) -> None:
        """Kill the child of this rank, if there is one."""
        if rank in self._children:
            self._children.pop(rank).kill()

    def end_all(self) -> None:
        """Kill the children. Those that have left the pool first get a moment to exit by themselves."""
        for rank in list(self._children):
            self.kill(rank)
        deadline = time.monotonic() + _EXIT_SECONDS
        for child in self._leaving:
            while not child.has_exited() and time.monotonic() < deadline:
                time.sleep(_EXIT_POLL_SECONDS)
            child.kill()

    def _start_program(self, rank: int) -> ChildProcess:
        ours, theirs = Pipe()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), *self._path],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), *self._memory.descriptors],
                cwd=self._folder,
                env=self._environment,
                start_new_session=True,  # Ctrl-C is for the master alone.
            )
        _log.info("started %s as process %d", worker_name(rank), process.pid)
        child = ChildProcess(rank, process, ours, self._deliver)
        level = configured_level()
        child.send(ChildArguments(rank, os.getpid(), self._memory.descriptors, level, self._error_handling))
        return child

    def _start_fork(self, rank: int, work: WorkFunction) -> ChildProcess:
        master_pid = os.getpid()
        ours, theirs = Pipe()
        with theirs:
            pid = fork()
            if pid == 0:
                ours.close()
                forked_main(theirs, master_pid, self._memory, work, self._error_handling)
        _log.info("forked %s as process %d", worker_name(rank), pid)
        return ChildProcess(rank, ForkedProcess(pid), ours, self._deliver)

    def _deliver(self, child: ChildProcess, message: Message) -> None:
        self._inbox.put((child, message))
        self._wakeup.wake()

    def _probe_liveness(self) -> None:
        now = time.monotonic()
        if now - self._last_probe < _LIVENESS_SECONDS:
            return
        self._last_probe = now
        for child in self._children.values():
            if child.has_exited():
                child.hang_up()
