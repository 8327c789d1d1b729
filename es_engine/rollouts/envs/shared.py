"""The one copy of an environment that a process keeps. A simulator may be slow to start, or start only once."""

import os
import weakref
from collections.abc import Callable
from typing import Any

from es_engine.rollouts.envs.interface import close_env


class SharedEnv:
    """Holds an environment from its first use until `close`, or until nothing refers to this holder."""

    def __init__(self) -> None:
        self.needs_replacing = False  # An error or an interruption may leave an environment in any state.
        self._env: Any = None
        self._close: Callable[[], None] | None = None  # None while there is no environment

    def __reduce__(self) -> tuple[Any, ...]:
        """The environment is not sent: each worker makes its own."""
        return type(self), ()

    def get(self, make: Callable[[], Any]) -> Any:
        """The environment. `make` is called if there is none that can be used."""
        if self.needs_replacing:
            self.close()
        if self._close is None:
            self._env = make()
            self._close = weakref.finalize(self, _close_in_process, self._env, os.getpid())
        return self._env

    def close(self) -> None:
        close = self._close
        self._close = None
        self._env = None
        self.needs_replacing = False
        if close is not None:
            close()


def _close_in_process(env: Any, process_id: int) -> None:
    """A child that the environment has forked must not close its parent's simulator as it exits."""
    if os.getpid() == process_id:
        close_env(env)
