"""Ends an MPI job with the right status. MPI_Finalize waits for ever for a stopped or dead rank, so the master first
makes sure that every rank will get there, and otherwise has the launcher end the job.
"""

import os
import signal
import sys
import time
from collections.abc import Container
from contextlib import suppress
from typing import Any, NoReturn

from es_engine.cluster.launchers import survives_abort
from es_engine.cluster.link import MpiLink
from es_engine.cluster.messages import Alive, Bye, Finalize, Ready
from es_engine.cluster.pool import flush_output
from es_engine.cluster.signals import STOP_SIGNALS

_PROMPT_SECONDS = 1.0  # for ranks to finish after a failure or a stop
_ABSENT_SECONDS = 3.0  # for a rank that did not obey the last `Close`
_DRAIN_SECONDS = 0.1  # for the launcher to pass on what was printed


def take_leave(link: MpiLink, pid: int) -> None:
    """Run as the interpreter exits, before mpi4py finalizes."""
    if os.getpid() != pid or link.mpi.Is_finalized():
        return
    for number in STOP_SIGNALS:  # unlike a handler, this outlasts the interpreter
        signal.signal(number, signal.SIG_IGN)
    flush_output()
    deadline = time.monotonic() + _ABSENT_SECONDS
    while link.in_use:  # another thread may be inside MPI
        if time.monotonic() > deadline:
            abort(link, 1 if link.status is None else link.status)
        time.sleep(_DRAIN_SECONDS)
    _signal_neighbours(link, signal.SIGCONT)  # a stopped rank can then end in order, which srun needs for status 0
    if link.rank == 0:
        _dismiss(link)
        return
    link.send(0, Bye())
    while True:
        orphaned = 0 in link.gone  # read first: the master's last message may arrive with the news of its end
        if any(isinstance(message, Finalize) for _, message in link.receive()):
            return
        if orphaned:
            abort(link, 1)
        link.wait()


def note_exit_status(link: MpiLink) -> None:
    """Have `sys.exit` tell the link its status, which an exit handler cannot otherwise learn and an abort must give."""
    real_exit = sys.exit

    def noting_exit(status: Any = None, /) -> NoReturn:
        link.noted_status = status if isinstance(status, int) else int(status is not None)
        real_exit(status)

    sys.exit = noting_exit


def _dismiss(link: MpiLink) -> None:
    status = link.status
    if status is None and hasattr(sys, "last_value"):
        status = 1
    since = time.monotonic()
    while awaited := set(range(1, link.size)) - link.gone:
        # A rank that left the pool in good order may still be running the rest of the user's script.
        bounded = status is not None or awaited <= link.absent
        if bounded and time.monotonic() - since > (_PROMPT_SECONDS if status else _ABSENT_SECONDS):
            break
        link.wait()
        for rank, message in link.receive():
            if isinstance(message, Ready):  # it waits in a pool that the master will never open
                link.absent.add(rank)
            elif isinstance(message, Alive) and status is None:
                since = time.monotonic()
    if len(link.finished) < link.size - 1:
        if not survives_abort():
            abort(link, link.noted_status if status is None else status)
        _signal_neighbours(link, signal.SIGKILL, spared=link.finished)
    for rank in link.finished:
        link.send(rank, Finalize())


def abort(link: MpiLink, status: int) -> NoReturn:
    """End the whole job at once."""
    flush_output()
    time.sleep(_DRAIN_SECONDS)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # the library would announce the abort as an error
    if survives_abort():
        _signal_neighbours(link, signal.SIGKILL)
    else:
        link.mpi.COMM_WORLD.Abort(status)
    os._exit(status)


def _signal_neighbours(link: MpiLink, number: int, spared: Container[int] = ()) -> None:
    for rank, card in link.neighbours.items():
        # Sharing a node's memory shows that the neighbour's process id means the same here.
        if rank not in spared and link.is_alive_nearby(rank):
            with suppress(OSError):
                os.kill(card.pid, number)
