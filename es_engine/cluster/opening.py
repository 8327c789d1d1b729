"""Chooses the pool that fits how the program was started."""

import operator
from typing import Any, SupportsIndex

from es_engine.cluster.failures import print_on_master_only
from es_engine.cluster.launchers import current_launch, launcher_rank
from es_engine.cluster.library import advice
from es_engine.cluster.local import LocalPool
from es_engine.cluster.pool import Pool
from es_engine.errors import UsageError

MOST_WORKERS = 1024


def open_pool(workers: int | None = None, comm: Any = None, *, isolate: bool = False) -> Pool:
    """Open a pool, to be used as a context manager.

    Under a launcher, or with an mpi4py communicator as `comm`, every rank must call this, and all but the master then
    call `serve`. With `workers`, this process is the master of that many ranks on this machine, itself included.
    A pool opened inside another's work, as by a nested run, has this rank alone.
    """
    try:
        return _open(workers, comm)
    except UsageError as error:
        if launcher_rank():  # every rank has found the same
            print_on_master_only(error)
        raise


def _open(workers: int | None, comm: Any) -> Pool:
    launch = current_launch()
    several = launch is not None and launch.size != 1
    if workers is not None:
        workers = _check_workers(workers, several, comm)
    if comm is None and not several and workers in (None, 1):
        return LocalPool(advice() if workers is None and launch is None else None)

    from es_engine.cluster.joining import join
    from es_engine.cluster.master import MasterPool
    from es_engine.cluster.member import MemberPool
    from es_engine.cluster.spawned import SpawnedLink

    if workers is not None:
        return MasterPool(SpawnedLink(workers))
    link = join(comm)
    if link is None:
        return LocalPool()
    return MasterPool(link) if link.rank == 0 else MemberPool(link)


def _check_workers(workers: object, under_launcher: bool, comm: Any) -> int:
    count = operator.index(workers) if isinstance(workers, SupportsIndex) and not isinstance(workers, bool) else 0
    if not 1 <= count <= MOST_WORKERS:
        raise UsageError(f"workers must be a whole number from 1 to {MOST_WORKERS}, got {workers!r}")
    if comm is not None:
        raise UsageError(f"workers={count} starts ranks of its own, so it cannot go with comm; leave one of them out")
    if under_launcher:
        raise UsageError(
            f"workers={count} starts ranks of its own, but a launcher has already started some; "
            "leave out either the workers setting or mpirun/srun"
        )
    return count
