"""Runs ranges of items on ranks, and holds large arrays once a node. Importing it loads neither MPI nor NumPy.

Read pool.py for the interface, protocol.py for the messages, scheduler.py for the master's decisions, and worker.py for
the other side. Workers are child processes (children.py) or the ranks of an MPI job (mpi/).
"""

from es_engine.cluster.factory import open_master_pool, open_pool
from es_engine.cluster.failures import LostItemError, RankError, naming_lost_item, portable_error
from es_engine.cluster.interrupts import Interrupt, InterruptScope, listen_for_interrupts
from es_engine.cluster.local import LocalPool
from es_engine.cluster.logs import LOG_LEVELS, configure_logging
from es_engine.cluster.mpi.launchers import current_launch, environment_without_launcher, launcher_rank
from es_engine.cluster.mpi.library import INSTALL_MPI, describe_mpi, find_mpirun
from es_engine.cluster.mpi.quirks import announces_deaths
from es_engine.cluster.mpi.worker_pool import WorkerPool
from es_engine.cluster.owner import PoolOwner
from es_engine.cluster.pool import Expensive, Isolation, Pool, StartedWork, Usage
from es_engine.cluster.shared import Recipe, shared_array
from es_engine.cluster.signals import STOP_SIGNALS, handle_signals, hold_signals, reclaim_contested_signals
from es_engine.cluster.threads import libraries_to_limit, limit_threads, one_thread, one_thread_variables

__all__ = [
    "INSTALL_MPI",
    "LOG_LEVELS",
    "STOP_SIGNALS",
    "Expensive",
    "Interrupt",
    "InterruptScope",
    "Isolation",
    "LocalPool",
    "LostItemError",
    "Pool",
    "PoolOwner",
    "RankError",
    "Recipe",
    "StartedWork",
    "Usage",
    "WorkerPool",
    "announces_deaths",
    "configure_logging",
    "current_launch",
    "describe_mpi",
    "environment_without_launcher",
    "find_mpirun",
    "handle_signals",
    "hold_signals",
    "launcher_rank",
    "libraries_to_limit",
    "limit_threads",
    "listen_for_interrupts",
    "naming_lost_item",
    "one_thread",
    "one_thread_variables",
    "open_master_pool",
    "open_pool",
    "portable_error",
    "reclaim_contested_signals",
    "shared_array",
]
