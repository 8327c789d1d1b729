"""The base of a user's object that keeps a pool open between calls."""

import atexit
import contextlib
from collections.abc import Mapping
from typing import Any, Self

from es_engine.cluster.factory import open_pool
from es_engine.cluster.pool import Pool
from es_engine.user_code import engine_block


class PoolOwner:
    """A subclass calls `_join_pool` with an `ExitStack`, and hands that to `_keep_open` once all is set up."""

    is_master: bool
    _pool: Pool  # only on the master
    _is_open = False
    _resources = contextlib.ExitStack()  # an empty one, until then

    @engine_block()
    def close(self) -> None:
        """Close the environments, and let the workers go."""
        self._is_open = False
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    @engine_block()
    def __exit__(self, *error: Any) -> None:
        self._is_open = False
        self._resources.__exit__(*error)  # The pool passes an error on to the other ranks.

    def _join_pool(
        self, resources: contextlib.ExitStack, workers: int | None, comm: Any, arguments: Mapping[str, Any]
    ) -> None:
        """The arguments are those of `open_pool`. Any rank but the master works here until the master closes."""
        pool = open_pool(workers, comm, arguments=arguments)
        resources.enter_context(pool)
        self.is_master = pool.is_master
        if pool.is_master:
            self._pool = pool
        else:
            pool.serve()

    def _keep_open(self, resources: contextlib.ExitStack, others_wait: bool) -> None:
        """`others_wait` says that ranks or threads would wait for ever if the user's script forgot to close."""
        if others_wait:
            atexit.register(self.close)
            resources.callback(atexit.unregister, self.close)
        self._resources = resources.pop_all()
        self._is_open = True
