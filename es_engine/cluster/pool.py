"""The interface that every pool has."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Protocol, Self

from es_engine.cluster.shared import Recipe
from es_engine.errors import UsageError

Worker = Callable[[Any, int, int], Any]
"""`worker(snapshot, start, stop)` runs a range of items. It may also have `prepare()` and `close()`, and
`warm(snapshot)`, which a map with a time limit calls on each rank before the clock starts.
"""

Lost = Callable[[int], Any]
"""`lost(index)` gives the result of the range [index, index + 1) when no rank could run it."""


@dataclass(frozen=True)
class Usage:
    """Totals since the pool opened."""

    map_seconds: float = 0.0  # wall time inside `map`
    busy_seconds: float = 0.0  # time inside the worker, summed over ranks
    ranks_lost: int = 0  # ranks that died or fell silent, and have not come back
    ranks_ready: int = 1  # ranks that have prepared the installed worker, the master included


@dataclass(frozen=True)
class Isolation:
    """Asks a map to run the master's items in a child process, so that no item can kill or hang the master.

    An item is lost if it kills that child, or takes more than `timeout` seconds anywhere. `on_lost(index)` then gives
    the result of the range [index, index + 1). Without `on_lost`, the map raises `LostItemError`.
    """

    on_lost: Lost | None = None
    timeout: float | None = None


class Handle(Protocol):
    """A map that runs while the master does something else."""

    def done(self) -> bool: ...

    def result(self) -> list[Any]:
        """Wait for the map, then return or raise what `Pool.map` would."""

    def cancel(self) -> bool:
        """Hand out no more of the map, and discard its results."""


class Pool(ABC):
    """Runs ranges of items on one or more ranks. Open one with `open_pool`, as a context manager."""

    is_master: bool = True
    size: int = 1
    ranks_per_node: list[int]
    advice: str | None = None
    usr1_means_fault: bool = False
    result: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, frames: TracebackType | None
    ) -> None:
        self._close(error)

    def serve(self, worker: Worker | None = None) -> Any:
        """Work until the master leaves its block, and return its `result`. For ranks other than the master."""
        raise UsageError("serve() was called on the master; call it only where pool.is_master is false")

    @abstractmethod
    def share(self, recipe: Recipe) -> None:
        """Make `shared_array(recipe)` one copy a node, on all ranks, until the pool ends or `unshare` is called."""

    @abstractmethod
    def unshare(self, recipe: Recipe) -> None:
        """Let a shared array go once nothing refers to it."""

    @abstractmethod
    def install(self, worker: Worker, send: bool = True) -> None:
        """Use `worker` from now on. With `send=False`, the other ranks use the one that they passed to `serve`."""

    @abstractmethod
    def map(
        self,
        snapshot: Any,
        count: int,
        grain: int = 1,
        lost: Lost | None = None,
        timeout: float | None = None,
        kind: Hashable = None,
        pinned: bool = False,
        isolation: Isolation | None = None,
    ) -> list[Any]:
        """Run items 0 to `count` - 1, and return the results of contiguous ranges in index order.

        Ranges start at multiples of `grain`, except where a lost rank's work is run again item by item.
        `timeout` is in seconds an item. With it or `lost`, the master runs its share in a child process, so that no
        item can kill or hang it; a pool of one rank ignores both. Maps of one `kind` (by default the snapshot's type)
        share an estimate of an item's cost. A `pinned` map gives each rank the same share every time, where it can, for
        items that are quicker on the rank that ran them last.
        """

    @abstractmethod
    def submit(
        self,
        snapshot: Any,
        count: int,
        grain: int = 1,
        lost: Lost | None = None,
        timeout: float | None = None,
        kind: Hashable = None,
        isolation: Isolation | None = None,
    ) -> Future[list[Any]]:
        """Start a map on the other ranks and return at once. Without other ranks, the master runs it itself."""

    @abstractmethod
    def usage(self) -> Usage:
        """Return the counters so far."""

    def working_ranks(self) -> int:
        """How many ranks share the items of a map."""
        return 1

    @abstractmethod
    def _close(self, error: BaseException | None) -> None:
        """Leave the block. A second call does nothing."""


def check_map(worker: Worker | None, count: int, grain: int, timeout: float | None) -> Worker:
    """Refuse a map that cannot run, and return its worker."""
    if worker is None:
        raise UsageError("the pool has no worker; call install(worker) first, inside the pool's block")
    if count < 0 or grain < 1:
        raise UsageError(f"a map needs a count of at least 0 and a grain of at least 1, got {count} and {grain}")
    if timeout is not None and not timeout > 0:
        raise UsageError(f"timeout must be a positive number of seconds or None, got {timeout}")
    return worker


def call_hook(worker: Worker | None, name: str, *arguments: Any) -> None:
    """Call one of the worker's optional methods, if it has it."""
    hook = getattr(worker, name, None)
    if hook is not None:
        hook(*arguments)


def flush_output() -> None:
    """Write out what Python has buffered, before an exit that would not."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()
