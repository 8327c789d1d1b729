"""Runs ranges of items on ranks, and holds large arrays once a node. Importing it loads no MPI."""

from es_engine.cluster.failures import LostItemError, RankError, portable_error
from es_engine.cluster.interrupts import Interrupt, InterruptScope
from es_engine.cluster.launchers import announces_deaths, current_launch, environment_without_launcher, launcher_rank
from es_engine.cluster.library import INSTALL_MPI, describe_mpi, find_mpirun
from es_engine.cluster.local import LocalPool
from es_engine.cluster.logs import LOG_LEVELS, configure_logging
from es_engine.cluster.opening import open_pool
from es_engine.cluster.pool import Handle, Isolation, Pool, Usage
from es_engine.cluster.shared import Recipe, shared_array
from es_engine.cluster.signals import STOP_SIGNALS, handle_signals
from es_engine.cluster.threads import limit_threads, one_thread, one_thread_variables

handle = handle_signals

__all__ = [
    "INSTALL_MPI",
    "LOG_LEVELS",
    "STOP_SIGNALS",
    "Handle",
    "Interrupt",
    "InterruptScope",
    "Isolation",
    "LocalPool",
    "LostItemError",
    "Pool",
    "RankError",
    "Recipe",
    "Usage",
    "announces_deaths",
    "configure_logging",
    "current_launch",
    "describe_mpi",
    "environment_without_launcher",
    "find_mpirun",
    "handle",
    "handle_signals",
    "launcher_rank",
    "limit_threads",
    "one_thread",
    "one_thread_variables",
    "open_pool",
    "portable_error",
    "shared_array",
]
