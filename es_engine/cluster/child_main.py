"""What runs inside a child process of the master: the worker loop, on one end of a socket pair."""

import ctypes
import os
import signal
import sys
import traceback
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, NoReturn

from es_engine.cluster.logs import configure_logging, label_log
from es_engine.cluster.memory import NodeMemory
from es_engine.cluster.mpi.launchers import set_child_rank
from es_engine.cluster.pool import WorkFunction, call_hook
from es_engine.cluster.protocol import Message, Ready
from es_engine.cluster.signals import ignore_stop_signals
from es_engine.cluster.transport import ISOLATED_RANK
from es_engine.cluster.worker import Worker
from es_engine.exits import flush_output
from es_engine.user_code import ErrorHandling, engine_block

_PR_SET_PDEATHSIG = 1  # from <linux/prctl.h>
_POLL_SECONDS = 1.0  # Any message ends the wait at once.


class ChildArguments(NamedTuple):
    """The first message to a child that starts as a new program."""

    rank: int
    master_pid: int
    memory_descriptors: list[int]
    log_level: str | None
    error_handling: ErrorHandling


class SocketToMaster:
    """A child's `MasterConnection`. It may block, because the master reads in a thread of its own."""

    is_child = True

    def __init__(self, connection: Connection, rank: int, memory: NodeMemory) -> None:
        self.rank = rank
        self.memory = memory
        self._connection = connection

    def send(self, message: Message) -> None:
        try:
            self._connection.send(message)
        except OSError:
            _exit_as_orphan()

    def receive(self) -> list[Message]:
        messages = []
        try:
            while self._connection.poll():
                messages.append(self._connection.recv())
        except (EOFError, OSError):
            _exit_as_orphan()
        return messages

    def wait(self) -> None:
        self._connection.poll(_POLL_SECONDS)

    def tick(self) -> None:
        """The master's death closes the socket, so there is nothing to check."""


class _InheritedWork:
    """The master's work function in a fork. It has no `prepare` or `close`, as what it holds is the master's."""

    def __init__(self, work: WorkFunction) -> None:
        self._work = work

    def __call__(self, job: Any, start: int, stop: int) -> Any:
        return self._work(job, start, stop)

    def warm(self, job: Any) -> None:
        call_hook(self._work, "warm", job)


def main(descriptor: int) -> None:
    """The program of a child that starts afresh. It never imports the user's script."""
    ignore_stop_signals()
    connection = Connection(descriptor)
    try:
        arguments: ChildArguments = connection.recv()
    except (EOFError, OSError):
        _exit_as_orphan()
    _die_with(arguments.master_pid)
    for inherited in (descriptor, *arguments.memory_descriptors):
        os.set_inheritable(inherited, False)
    set_child_rank(arguments.rank)
    configure_logging(arguments.log_level)
    arguments.error_handling.apply()
    _serve(SocketToMaster(connection, arguments.rank, NodeMemory(arguments.memory_descriptors)), None)


def forked_main(
    connection: Connection, master_pid: int, memory: NodeMemory, work: WorkFunction, error_handling: ErrorHandling
) -> NoReturn:
    """The program of an isolated worker that is a fork. It must not return into the master's code."""
    try:
        ignore_stop_signals()
        os.setsid()
        _die_with(master_pid)
        error_handling.apply()
        _serve(SocketToMaster(connection, ISOLATED_RANK, memory), _InheritedWork(work))
    except BaseException:
        traceback.print_exc()
    finally:
        flush_output()
        os._exit(0)


def _serve(master: SocketToMaster, own_work: WorkFunction | None) -> None:
    if master.rank == ISOLATED_RANK:
        label_log("isolated worker")
    worker = Worker(master, own_work)
    with engine_block(watch_exits=False):
        worker.serve(Ready(0))
        worker.leave()


def _die_with(master_pid: int) -> None:
    """Have Linux kill this process when the master dies, even if it is stopped or stuck in C code.

    The signal comes when the thread that started the child ends, which is the coordinator. On other systems the child
    exits when it finds its socket closed.
    """
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    if os.getppid() != master_pid:
        _exit_as_orphan()


def _exit_as_orphan() -> NoReturn:
    os._exit(1)
