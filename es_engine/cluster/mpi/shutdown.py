"""Ends an MPI job with the right status.

MPI_Finalize waits for ever for a stopped or dead rank. So each worker says `Bye` when its program ends, and the master
answers `Finalize` once all have. If some rank never does, the master aborts the job, with its own exit status.
"""

import atexit
import logging
import os
import posix
import signal
import sys
import time
from collections.abc import Container
from contextlib import suppress
from typing import NoReturn

from es_engine.cluster.mpi import quirks
from es_engine.cluster.mpi.transport import MpiTransport
from es_engine.cluster.protocol import Bye, Finalize, Heartbeat, Ready
from es_engine.cluster.signals import STOP_SIGNALS
from es_engine.exits import flush_output

_log = logging.getLogger(__name__)

_AFTER_FAILURE_SECONDS = 1.0  # for the workers to finish after the master's program has raised
_ABSENT_SECONDS = 3.0  # for a rank that has not left the last pool
_POLL_SECONDS = 0.1


def shut_down_at_exit(transport: MpiTransport) -> None:
    """Arrange for the shutdown to run as the interpreter exits, before mpi4py finalizes."""
    exit_status = quirks.ExitStatusRecorder()
    if transport.rank == 0:
        exit_status.install()
    atexit.register(_shut_down, transport, os.getpid(), exit_status)


def abort(transport: MpiTransport, status: int) -> NoReturn:
    """End the whole job at once."""
    _log.warning("aborting the job with status %d", status)
    quirks.before_abort()
    if quirks.survives_abort():
        _signal_neighbours(transport, signal.SIGKILL)
    else:
        transport.mpi.COMM_WORLD.Abort(status)
    posix._exit(status)  # During a run, `os._exit` blames the user's code.


def end_as_orphan(transport: MpiTransport) -> NoReturn:
    """End a worker that has lost the master, and the job with it unless that may be running on."""
    may_be_cut_off = 0 not in transport.neighbours
    if may_be_cut_off and quirks.announces_deaths():
        flush_output()
        posix._exit(0)  # The job's status is the master's.
    abort(transport, 1)


def _shut_down(transport: MpiTransport, pid: int, exit_status: quirks.ExitStatusRecorder) -> None:
    is_fork = os.getpid() != pid
    if is_fork or transport.mpi.Is_finalized():
        return
    for number in STOP_SIGNALS:  # Unlike a handler, SIG_IGN outlasts the interpreter.
        signal.signal(number, signal.SIG_IGN)
    flush_output()
    _wait_until_unused(transport)
    _signal_neighbours(transport, quirks.RESUME_SIGNAL)
    if transport.rank == 0:
        _shut_down_master(transport, exit_status.status)
    else:
        _shut_down_worker(transport)


def _wait_until_unused(transport: MpiTransport) -> None:
    """While a pool is open, another thread may be inside MPI."""
    deadline = time.monotonic() + _ABSENT_SECONDS
    while transport.in_use:
        if time.monotonic() > deadline:
            abort(transport, 1)
        time.sleep(_POLL_SECONDS)


def _shut_down_worker(transport: MpiTransport) -> None:
    _log.info("the program has ended; waiting for the master")
    transport.send(0, Bye())
    while True:
        is_orphan = 0 in transport.gone  # Read this first: the master's last message may come with the news of its end.
        transport.receive()
        if transport.may_finalize:
            return
        if is_orphan:
            end_as_orphan(transport)
        transport.wait()


def _shut_down_master(transport: MpiTransport, exit_status: int) -> None:
    raised = hasattr(sys, "last_value")  # Python sets this when it prints an uncaught exception.
    _log.info("the program has ended; waiting for the other ranks")
    _wait_for_byes(transport, raised)
    unfinished = set(range(1, transport.size)) - transport.finished
    if unfinished:
        _log.warning("these ranks did not reach the end of their program: %s", sorted(unfinished))
        if not quirks.survives_abort():
            abort(transport, 1 if raised else exit_status)
        _signal_neighbours(transport, signal.SIGKILL, spared=transport.finished)
    for rank in range(1, transport.size):  # A late rank of another node cannot be killed, and would wait for ever.
        transport.send(rank, Finalize())


def _wait_for_byes(transport: MpiTransport, raised: bool) -> None:
    patience = _AFTER_FAILURE_SECONDS if raised else _ABSENT_SECONDS
    deadline = time.monotonic() + patience
    while awaited := set(range(1, transport.size)) - transport.gone:
        # A rank that left the pool in good order may be running the rest of the user's script, for any length of time.
        may_give_up = raised or awaited <= transport.absent
        if may_give_up and time.monotonic() > deadline:
            return
        transport.wait()
        for rank, message in transport.receive():
            if isinstance(message, Ready):  # It waits in a pool that the master will never open.
                transport.absent.add(rank)
            elif isinstance(message, Heartbeat) and not raised:
                deadline = time.monotonic() + patience


def _signal_neighbours(transport: MpiTransport, number: int, spared: Container[int] = ()) -> None:
    for rank, pid in transport.live_neighbour_pids().items():
        if rank not in spared:
            with suppress(OSError):
                os.kill(pid, number)
