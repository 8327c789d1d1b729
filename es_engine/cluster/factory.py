"""Opens the pool that fits how the program was started. What only several ranks need is imported on use."""

import operator
from collections.abc import Mapping
from typing import Any, SupportsIndex

from es_engine.cluster.calls import RankCall
from es_engine.cluster.failures import print_on_master_only
from es_engine.cluster.local import LocalPool
from es_engine.cluster.mpi.launchers import current_launch, hide_launcher, launcher_rank
from es_engine.cluster.mpi.worker_pool import WorkerPool
from es_engine.cluster.pool import Pool
from es_engine.errors import UsageError

MOST_WORKERS = 1024
_ADVICE = "running on one core; for more, add --workers N"


def open_pool(
    workers: int | None = None, comm: Any = None, *, isolate: bool = False, arguments: Mapping[str, Any] | None = None
) -> Pool | WorkerPool:
    """Open a pool, to be used as a context manager.

    Under a launcher, or with an mpi4py communicator as `comm`, every rank must call this. All but rank 0 get a
    `WorkerPool`, and call its `serve`. A pool that is opened inside another's work, as by a nested run, has one rank.

    With `workers`, this process is the master of that many ranks, itself included. The others are its child processes,
    and need no MPI.

    With `isolate`, even a pool of one rank obeys the `Isolation` of a map.

    `arguments` are those of the user's call that define the problem. A warning says if they differ between MPI ranks.
    """
    launch = current_launch()
    has_other_ranks = launch is not None and launch.size != 1
    if comm is None and not has_other_ranks:
        hide_launcher()
        return open_master_pool(workers, isolate=isolate)
    try:
        if workers is not None:
            _refuse_workers(_check_workers(workers), comm)
        return _open_mpi_pool(comm, isolate, arguments or {})
    except UsageError as error:
        if launcher_rank():  # Every rank has found the same error.
            print_on_master_only(error)
        raise


def open_master_pool(workers: int | None = None, *, isolate: bool = False) -> Pool:
    """Open a pool of this process and its children, as `open_pool` does without a launcher."""
    if workers is not None:
        return _open_on_this_machine(_check_workers(workers), isolate)
    advice = _ADVICE if current_launch() is None else None
    return _open_on_this_machine(1, isolate, advice)


def _open_on_this_machine(ranks: int, isolate: bool, advice: str | None = None) -> Pool:
    if ranks == 1 and not isolate:
        return LocalPool(advice)

    from es_engine.cluster.master import MasterPool
    from es_engine.cluster.transport import SingleMachine

    return MasterPool(SingleMachine(ranks), advice)


def _open_mpi_pool(comm: Any, isolate: bool, arguments: Mapping[str, Any]) -> Pool | WorkerPool:
    from es_engine.cluster.mpi.connection import MpiToMaster
    from es_engine.cluster.mpi.startup import join_job

    transport = join_job(comm)
    hide_launcher()
    if transport is None:
        return _open_on_this_machine(1, isolate)
    call = RankCall(arguments)
    if transport.rank != 0:
        return WorkerPool(MpiToMaster(transport, call))

    from es_engine.cluster.master import MasterPool

    return MasterPool(transport, call=call)


def _check_workers(workers: object) -> int:
    if isinstance(workers, SupportsIndex) and not isinstance(workers, bool):
        count = operator.index(workers)
        if 1 <= count <= MOST_WORKERS:
            return count
    raise UsageError(f"workers must be a whole number from 1 to {MOST_WORKERS}, got {workers!r}")


def _refuse_workers(count: int, comm: Any) -> None:
    if comm is not None:
        raise UsageError(f"workers={count} starts ranks of its own, so it cannot go with comm; leave one of them out")
    raise UsageError(
        f"workers={count} starts ranks of its own, but a launcher has already started some; "
        "leave out either the workers setting or mpirun/srun"
    )
