"""A child process of the master, which runs the items that may kill or hang whatever runs them."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, Pipe
from typing import NoReturn

from es_engine.cluster.failures import portable_error
from es_engine.cluster.jobs import Piece
from es_engine.cluster.launchers import environment_without_launcher
from es_engine.cluster.memory import NodeMemory
from es_engine.cluster.messages import Answer, Setup, pack
from es_engine.cluster.pool import Worker, call_hook, flush_output
from es_engine.cluster.signals import fork, ignore_stop_signals

_PROGRAM = "import sys; sys.path[:] = sys.argv[2:]; from es_engine.cluster.standin import main; main(int(sys.argv[1]))"
_CLOSE_SECONDS = 0.5


class StandIn:
    """Starts when it is needed, and lives until `stop` or an item ends it."""

    def __init__(self, worker: Worker, setup: Setup, memory: NodeMemory) -> None:
        self._worker = worker
        self._setup = setup
        self._memory = memory
        self._child: tuple[int, Callable[[], object], Connection] | None = None  # id, how to reap it, its pipe
        self._serial = 0  # of the job whose snapshot the child holds

    def run(self, piece: Piece) -> Answer:
        """Raise TimeoutError if the piece passes its limit or is no longer wanted, and EOFError if it kills."""
        job = piece.job
        try:
            pipe = self._child[2] if self._child else self._start()
            snapshot = None if self._serial == job.serial else job.snapshot
            pipe.send((snapshot, piece.start, piece.stop, job.timeout is not None))
            self._serial = job.serial
            answer = _read(pipe, piece, None) or _read(pipe, piece, job.limit(piece))  # None says that it has begun
            assert answer is not None
            return answer
        except BaseException as error:
            self.stop(0.0)
            if isinstance(error, ConnectionError):
                raise EOFError from error
            raise

    def stop(self, patience: float = _CLOSE_SECONDS) -> None:
        """End the child, after so many seconds for it to close its worker."""
        child, self._child, self._serial = self._child, None, 0
        if child is not None:
            pid, reap, pipe = child
            with pipe, suppress(OSError):
                if patience:
                    pipe.send(None)
                    pipe.poll(patience)
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                reap()

    def _start(self) -> Connection:
        ours, theirs = Pipe()
        with theirs:
            if self._setup.worker is None:  # only a fork can have a worker that is not to be pickled
                flush_output()
                parent, pid = os.getpid(), fork()
                if pid == 0:
                    _serve(theirs, parent, lambda: self._worker, closes=False)
                self._child = pid, partial(os.waitpid, pid, 0), ours
            else:
                process = subprocess.Popen(
                    [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), *sys.path],
                    stdin=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno(), *self._memory.descriptors],
                    env=environment_without_launcher(),
                )
                self._child = process.pid, process.wait, ours
        if self._setup.worker is not None:
            ours.send((os.getpid(), self._setup, self._memory.descriptors))
        return ours


def _read(pipe: Connection, piece: Piece, limit: float | None) -> Answer | None:
    began = time.monotonic()
    while not pipe.poll(0.02):
        if not piece.wanted or (limit is not None and time.monotonic() - began > limit):
            raise TimeoutError
    answer: Answer | None = pipe.recv()
    return answer


def main(descriptor: int) -> NoReturn:
    """The program of a stand-in that starts afresh."""
    ignore_stop_signals()
    pipe = Connection(descriptor)
    parent, setup, descriptors = pipe.recv()
    memory = NodeMemory(descriptors)
    arrays: list[object] = []  # a reference keeps each in place

    def load() -> Worker:
        arrays.extend(memory.share(pickle.loads(recipe), offset) for offset, recipe in setup.arrays.items())
        worker: Worker = pickle.loads(setup.worker)
        call_hook(worker, "prepare")
        return worker

    _serve(pipe, parent, load, closes=True)


def _serve(pipe: Connection, parent: int, load: Callable[[], Worker], closes: bool) -> NoReturn:
    try:
        ignore_stop_signals()
        threading.Thread(target=_follow, args=(parent,), daemon=True).start()
        worker, snapshot = None, None
        while (order := pipe.recv()) is not None:
            packed, start, stop, timed = order
            try:
                worker = load() if worker is None else worker
                if packed is not None:
                    snapshot = pickle.loads(packed)
                    if timed:
                        call_hook(worker, "warm", snapshot)
                pipe.send(None)
                began = time.monotonic()
                value = pack(worker(snapshot, start, stop), "a worker's result")
            except BaseException as error:
                pipe.send(Answer(0.0, error=portable_error(error, 0)))
            else:
                pipe.send(Answer(time.monotonic() - began, value))
        if closes:  # a fork shares its worker's files and processes with the master
            call_hook(worker, "close")
        flush_output()
    finally:
        os._exit(0)


def _follow(parent: int) -> None:
    """Exit when the master has."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
