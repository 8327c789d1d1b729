"""Ends an MPI job with the right status. MPI_Finalize waits for ever for a stopped or dead rank, so the master first
makes sure that every rank will get there, and otherwise has the launcher end the job.
"""

import math
import os
import signal
import sys
import time
from contextlib import suppress
from typing import NoReturn

from es_engine.cluster.launchers import survives_abort
from es_engine.cluster.link import MpiLink
from es_engine.cluster.messages import Bye, Finalize, Ready
from es_engine.cluster.pool import flush_output
from es_engine.cluster.signals import STOP_SIGNALS

_PROMPT_SECONDS = 1.0  # for ranks to finish after `exit` or an uncaught exception
_ABSENT_SECONDS = 3.0  # for a rank that did not obey the last `Close`
_DRAIN_SECONDS = 0.1  # for the launcher to pass on what was printed


def take_leave(link: MpiLink, pid: int) -> None:
    """Run as the interpreter exits, before mpi4py finalizes."""
    if os.getpid() != pid or link.mpi.Is_finalized():
        return
    for number in STOP_SIGNALS:  # unlike a handler, this outlasts the interpreter
        signal.signal(number, signal.SIG_IGN)
    flush_output()
    if link.in_use:  # another thread may be inside MPI
        abort(link, 1 if link.status is None else link.status)
    if link.rank == 0:
        _dismiss(link)
        return
    link.send(0, Bye())
    while not any(isinstance(message, Finalize) for _, message in link.receive()):
        if 0 in link.gone:
            abort(link, 1)
        link.wait()


def _dismiss(link: MpiLink) -> None:
    status = link.status
    if status is None and hasattr(sys, "last_value"):
        status = 1
    began = time.monotonic()
    while awaited := set(range(1, link.size)) - link.gone:
        # A rank that left the pool in good order may still be running the rest of the user's script.
        patience = _PROMPT_SECONDS if status is not None else _ABSENT_SECONDS if awaited <= link.absent else math.inf
        if time.monotonic() - began > patience:
            break
        link.wait()
        link.absent.update(rank for rank, message in link.receive() if isinstance(message, Ready))
    if len(link.finished) < link.size - 1:
        if not survives_abort():
            abort(link, status or 0)
        _kill_neighbours(link, spared=link.finished)
    for rank in link.finished:
        link.send(rank, Finalize())


def abort(link: MpiLink, status: int) -> NoReturn:
    """End the whole job at once."""
    flush_output()
    time.sleep(_DRAIN_SECONDS)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # the library would announce the abort as an error
    if survives_abort():
        _kill_neighbours(link, spared=set())
    else:
        link.mpi.COMM_WORLD.Abort(status)
    os._exit(status)


def _kill_neighbours(link: MpiLink, spared: set[int]) -> None:
    for rank, card in link.neighbours.items():
        # Sharing a node's memory shows that the neighbour's process id means the same here.
        if rank not in spared and link.is_alive_nearby(rank):
            with suppress(OSError):
                os.kill(card.pid, signal.SIGKILL)
