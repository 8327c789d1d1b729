"""What `open_pool` returns on every MPI rank but the master."""

from __future__ import annotations

import pickle
from contextlib import suppress
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, Self

from es_engine.cluster.failures import portable_error, print_on_master_only
from es_engine.cluster.mpi.quirks import stop_signals
from es_engine.cluster.pool import WorkFunction
from es_engine.cluster.signals import ignore_stop_signals
from es_engine.errors import UsageError

if TYPE_CHECKING:  # A program of one rank imports this module for the class's name, and should start quickly.
    from es_engine.cluster.mpi.connection import MpiToMaster


class WorkerPool:
    """A worker's side of a pool. It can only `serve`, and does so at the end of its `with` block if it has not yet."""

    is_master: Literal[False] = False

    def __init__(self, master: MpiToMaster) -> None:
        self.size = master.size
        self.result: Any = None  # the master's, once `serve` has returned
        self._master = master
        self._has_served = False
        self._master_raised = False
        self._restore_signals = ignore_stop_signals(stop_signals())

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, frames: TracebackType | None
    ) -> None:
        if self._has_served:
            return
        if error is None:
            self.serve()
            return
        with suppress(BaseException):  # This rank's own exception is the one to raise.
            self._serve(None, portable_error(error, self._master.rank))
        if self._master_raised:
            print_on_master_only(error)

    def serve(self, work: WorkFunction | None = None) -> Any:
        """Work until the master leaves its block. Then return its pool's `result`, or raise its exception.

        `work` is this rank's work function, for a master that calls `install(work, send=False)`.
        """
        if self._has_served:
            raise UsageError("serve() was called twice; open a new pool to serve again")
        return self._serve(work, None)

    def _serve(self, work: WorkFunction | None, own_error: Exception | None) -> Any:
        self._has_served = True
        closing = self._master.serve(work, own_error)
        self._master_raised = closing.raised
        outcome = pickle.loads(closing.outcome)
        if not isinstance(outcome, SystemExit):  # A launcher may repeat its signal while the job ends.
            self._restore_signals()
        if closing.raised:
            print_on_master_only(outcome)
            raise outcome
        self.result = outcome
        return outcome
