"""Running a study or a comparison on the master, with or without a launcher."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from es_engine.cluster import Pool, current_launch, open_master_pool, open_pool
from es_engine.importing import forget_edited_modules

Result = TypeVar("Result")
PoolOpener = Callable[[int | None], contextlib.AbstractContextManager[Pool]]
"""Gives the pool for a number of workers."""


def run_on_master(work: Callable[[PoolOpener], Result], arguments: Mapping[str, Any], comm: Any) -> Result:
    """Every rank calls this and gets the result. `arguments` are the user's, which must be the same on all ranks."""
    forget_edited_modules()
    if comm is None and current_launch() is None:
        return work(open_master_pool)  # The pool opens late, because a settings file may give the number of workers.
    # Under MPI the pool opens first, so that only the master reads files and makes slow imports.
    with open_pool(arguments.get("workers"), comm, arguments=dict(arguments)) as pool:
        if not pool.is_master:
            result: Result = pool.serve()
            return result
        result = work(lambda _workers: contextlib.nullcontext(pool))
        pool.result = result
    return result
