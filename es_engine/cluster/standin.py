"""A child process of the master, for items that may kill whatever runs them when no other rank can take them."""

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
from typing import Any, NoReturn, Self

from es_engine.cluster.failures import portable_error
from es_engine.cluster.jobs import Job, Piece
from es_engine.cluster.launchers import environment_without_launcher
from es_engine.cluster.messages import Answer, Setup, pack
from es_engine.cluster.pool import Worker, call_hook, flush_output
from es_engine.cluster.signals import fork, ignore_stop_signals

_PROGRAM = "import sys; sys.path[:] = sys.argv[2:]; from es_engine.cluster.standin import main; main(int(sys.argv[1]))"


class StandIn:
    """Starts when first needed, and ends with its map."""

    def __init__(self, job: Job, worker: Worker, setup: Setup) -> None:
        self._job = job
        self._worker = worker
        self._setup = setup
        self._child: tuple[int, Callable[[], object], Connection] | None = None  # id, how to reap it, its pipe

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()

    def run(self, piece: Piece) -> Callable[[], None]:
        """Run a piece of one item, and return the call that enters the outcome in the job's books."""
        job = self._job
        try:
            pipe = self._child[2] if self._child else self._start()
            pipe.send(piece.start)
            answer = self._read(pipe, piece, None)  # None says that the item has begun
            answer = answer or self._read(pipe, piece, job.timeout)
        except TimeoutError:
            self._stop()
            return partial(job.expire, piece) if piece.wanted else lambda: None
        except (EOFError, ConnectionError):
            self._stop()
            return partial(job.lose, piece, "stopped a rank, and then killed the process that ran it again")
        assert answer is not None
        if answer.value is None:
            return partial(job.finish, answer.error)
        return partial(job.settle, piece, pickle.loads(answer.value))

    def _read(self, pipe: Connection, piece: Piece, limit: float | None) -> Answer | None:
        began = time.monotonic()
        while not pipe.poll(0.02):
            if not piece.wanted or (limit is not None and time.monotonic() - began > limit):
                raise TimeoutError
        answer: Answer | None = pipe.recv()
        return answer

    def _start(self) -> Connection:
        ours, theirs = Pipe()
        with theirs:
            if self._setup.worker is None:  # only a fork can have a worker that is not to be pickled
                flush_output()
                parent, pid = os.getpid(), fork()
                if pid == 0:
                    _serve(theirs, parent, lambda: (self._worker, pickle.loads(self._job.snapshot)))
                self._child = pid, partial(os.waitpid, pid, 0), ours
            else:
                command = [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), *sys.path]
                process = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], env=environment_without_launcher()
                )
                self._child = process.pid, process.wait, ours
        if self._setup.worker is not None:
            ours.send((os.getpid(), self._setup.worker, self._job.snapshot))
        return ours

    def _stop(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            pid, reap, pipe = child
            with pipe, suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                reap()


def main(descriptor: int) -> NoReturn:
    """The program of a stand-in that starts afresh."""
    pipe = Connection(descriptor)
    parent, packed_worker, snapshot = pipe.recv()

    def load() -> tuple[Worker, Any]:
        worker = pickle.loads(packed_worker)
        call_hook(worker, "prepare")
        return worker, pickle.loads(snapshot)

    _serve(pipe, parent, load)


def _serve(pipe: Connection, parent: int, load: Callable[[], tuple[Worker, Any]]) -> NoReturn:
    try:
        ignore_stop_signals()
        threading.Thread(target=_follow, args=(parent,), daemon=True).start()
        worker, snapshot = load()
        while True:
            index = pipe.recv()
            pipe.send(None)
            pipe.send(Answer(0.0, pack(worker(snapshot, index, index + 1), "a worker's result")))
    except BaseException as error:
        pipe.send(Answer(0.0, error=portable_error(error, 0)))
        pipe.recv()
    finally:
        os._exit(1)


def _follow(parent: int) -> None:
    """Exit when the master has."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
