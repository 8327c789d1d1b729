"""Runs ranges of items on ranks, and holds large arrays once a node. Importing it loads no MPI."""

from es_engine.cluster.failures import LostItemError, RankError
from es_engine.cluster.launchers import launcher_rank
from es_engine.cluster.library import describe_mpi
from es_engine.cluster.opening import open_pool
from es_engine.cluster.pool import Handle, Pool, Usage, Worker
from es_engine.cluster.shared import Recipe, shared_array
from es_engine.cluster.threads import limit_threads

__all__ = [
    "Handle",
    "LostItemError",
    "Pool",
    "RankError",
    "Recipe",
    "Usage",
    "Worker",
    "describe_mpi",
    "launcher_rank",
    "limit_threads",
    "open_pool",
    "shared_array",
]
