"""The base of a user's object that keeps a pool open between calls."""

import atexit
import contextlib
from typing import Any, Self

from es_engine.user_code import engine_block


class PoolOwner:
    """A subclass opens its pool in an `ExitStack`, and hands that to `_keep_open` once all is set up."""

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

    def _keep_open(self, resources: contextlib.ExitStack, others_wait: bool) -> None:
        """`others_wait` says that ranks or threads would wait for ever if the user's script forgot to close."""
        if others_wait:
            atexit.register(self.close)
            resources.callback(atexit.unregister, self.close)
        self._resources = resources.pop_all()
        self._is_open = True
