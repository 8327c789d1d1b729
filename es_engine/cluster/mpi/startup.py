"""Starts MPI, and joins the job that this process is a rank of."""

import logging
from contextlib import ExitStack
from functools import cache
from typing import Any

from es_engine.cluster.mpi import quirks
from es_engine.cluster.mpi.launchers import current_launch, launcher_rank, wrong_launcher
from es_engine.cluster.mpi.library import library_name, load_mpi
from es_engine.cluster.mpi.shutdown import shut_down_at_exit
from es_engine.cluster.mpi.transport import MpiTransport
from es_engine.cluster.signals import ignore_stop_signals
from es_engine.cluster.threads import limit_threads
from es_engine.errors import UsageError

_log = logging.getLogger(__name__)


def join_job(comm: Any = None) -> MpiTransport | None:
    """Return the transport over `comm` (by default all ranks), or None if it has one rank or a pool is using it."""
    with ExitStack() as stack:
        if launcher_rank():
            stack.callback(ignore_stop_signals())
        if comm is None:
            mpi = _start_mpi()
            comm = mpi.COMM_WORLD
        else:
            mpi = load_mpi()
        if not isinstance(comm, mpi.Intracomm) or comm == mpi.COMM_NULL:
            raise UsageError(f"comm must be an mpi4py intracommunicator that holds this rank, got {comm!r}")
        if comm.Get_size() == 1:
            return None
        transport: MpiTransport = comm.Get_attr(_transport_key()) or _new_transport(mpi, comm)
    quirks.ignore_announcements()
    if transport.in_use:
        return None
    transport.in_use = True
    return transport


def _start_mpi() -> Any:
    try:
        mpi = load_mpi()
        if not mpi.Is_initialized():
            _log.info("starting %s", library_name(mpi))
            quirks.before_init()
            mpi.Init_thread(mpi.THREAD_MULTIPLE)
        _check_world(mpi)
    except UsageError:
        quirks.let_rank_0_report_first()
        raise
    return mpi


def _check_world(mpi: Any) -> None:
    if mpi.Is_finalized():
        raise UsageError("MPI has been finalized; call MPI.Finalize() after the last run, or not at all")
    launch = current_launch()
    if launch is None or mpi.COMM_WORLD.Get_size() > 1:
        return
    launched_several = launch.rank > 0 or (launch.size is not None and launch.size > 1)
    if launched_several:
        raise wrong_launcher(launch, library_name(mpi))


@cache
def _transport_key() -> Any:
    """The key under which a communicator keeps its transport, so that only its first pool needs collectives."""
    return load_mpi().Comm.Create_keyval()


def _new_transport(mpi: Any, comm: Any) -> MpiTransport:
    if mpi.Query_thread() < mpi.THREAD_SERIALIZED:
        raise UsageError("MPI was started for one thread only; leave mpi4py.rc.thread_level at 'multiple'")
    limit_threads()
    _log.info("waiting for all %d ranks to join", comm.Get_size())
    transport = MpiTransport(mpi, comm)
    _log.info("joined the job, on the node of rank %d", transport.placements[transport.rank].node)
    if transport.size == mpi.COMM_WORLD.Get_size():
        quirks.unlink_segments()
    comm.Set_attr(_transport_key(), transport)
    shut_down_at_exit(transport)
    return transport
