"""Joins the MPI job that this process is a rank of."""

import atexit
import os
import sys
import time
from functools import cache
from typing import Any

from es_engine.cluster.ending import note_exit_status, take_leave
from es_engine.cluster.launchers import announces_deaths, current_launch, launcher_rank, survives_abort, wrong_launcher
from es_engine.cluster.library import library_name, load_mpi, spare_small_shm, unlink_segments
from es_engine.cluster.link import MpiLink
from es_engine.cluster.pool import flush_output
from es_engine.cluster.signals import hide_death_from_launcher, ignore_stop_signals
from es_engine.cluster.threads import limit_threads
from es_engine.errors import UsageError


def join(comm: Any = None) -> MpiLink | None:
    """Return the link over `comm` (by default all ranks), or None if it has one rank or is in use by a pool."""
    restore_signals = ignore_stop_signals() if launcher_rank() else None
    try:
        mpi = load_mpi() if comm is not None else _start_world()
        comm = mpi.COMM_WORLD if comm is None else comm
        if not isinstance(comm, mpi.Intracomm) or comm == mpi.COMM_NULL:
            raise UsageError(f"comm must be an mpi4py intracommunicator that holds this rank, got {comm!r}")
        return _link_over(mpi, comm) if comm.Get_size() > 1 else None
    finally:
        if restore_signals:
            restore_signals()


def _start_world() -> Any:
    launch = current_launch()
    try:
        mpi = load_mpi()
        if not mpi.Is_initialized():
            spare_small_shm((launch and launch.size) or sys.maxsize)
            if announces_deaths() and launcher_rank():
                flush_output()
                hide_death_from_launcher()
            if survives_abort():  # Finalize's own barrier may wait for a dead rank; `take_leave` does its job
                os.environ.setdefault("OMPI_MCA_async_mpi_finalize", "1")
            mpi.Init_thread(mpi.THREAD_MULTIPLE)
        if mpi.Is_finalized():
            raise UsageError("MPI has been finalized; call MPI.Finalize() after the last run, or not at all")
        if launch and mpi.COMM_WORLD.Get_size() == 1 and (launch.rank or (launch.size or 1) > 1):
            raise wrong_launcher(launch, library_name(mpi))
    except UsageError:
        if launcher_rank():  # let the first process report it, before a launcher sees this exit and ends them all
            time.sleep(1.0)
        raise
    return mpi


@cache
def _link_key() -> Any:
    return load_mpi().Comm.Create_keyval()


def _link_over(mpi: Any, comm: Any) -> MpiLink | None:
    link: MpiLink | None = comm.Get_attr(_link_key())
    if link is None:
        if mpi.Query_thread() < mpi.THREAD_SERIALIZED:
            raise UsageError("MPI was started for one thread only; leave mpi4py.rc.thread_level at 'multiple'")
        limit_threads()
        link = MpiLink(mpi, comm)
        if link.size == mpi.COMM_WORLD.Get_size():
            unlink_segments()
        link.usr1_means_fault = announces_deaths()
        comm.Set_attr(_link_key(), link)
        atexit.register(take_leave, link, os.getpid())
        if link.rank == 0:
            note_exit_status(link)
    if link.in_use:
        return None
    link.in_use = True
    return link
