"""Chooses the pool that fits how the program was started."""

from typing import Any

from es_engine.cluster.local import LocalPool
from es_engine.cluster.pool import Pool
from es_engine.errors import UsageError


def open_pool(workers: int | None = None, comm: Any = None) -> Pool:
    """Open a pool, to be used as a context manager."""
    if comm is not None or workers not in (None, 1):
        raise UsageError("this build runs on one rank only")
    return LocalPool()
