"""The interface of a pool, as the master sees it.

A pool has one work function. A map calls it with one job on every item from 0 to `count` - 1, in ranges (chunks) that
are spread over the ranks.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar

from es_engine.cluster.shared import Recipe
from es_engine.errors import UsageError

WorkFunction = Callable[[Any, int, int], Any]
"""`work(job, start, stop)` runs a range of items. It may also have these methods:

- `prepare()`, which a worker calls before its first chunk;
- `warm(job)`, which a worker calls before the clock of a map with a time limit starts;
- `close()`, which every rank calls when the function is replaced or the pool closes.
"""


@dataclass(frozen=True)
class Isolation:
    """Asks a map to run the master's items in a child process, so that no item can kill or hang the master.

    An item is lost if it kills that child, or takes more than `timeout` seconds anywhere. `on_lost(index)` then gives
    the result of the range [index, index + 1). Without `on_lost`, the map raises `LostItemError`.
    """

    on_lost: Callable[[int], Any] | None = None
    timeout: float | None = None

    def __post_init__(self) -> None:
        if self.timeout is not None and not self.timeout > 0:
            raise UsageError(f"timeout must be a positive number of seconds or None, got {self.timeout}")


@dataclass(frozen=True)
class Expensive:
    """Asks a map not to waste its items, which may take hours each.

    An item is not copied because it is slow, unless `may_repeat` says so. `on_result` gets the result of each range as
    soon as it is there, in any order and perhaps on another thread. A range is then one item, unless items are quick.
    """

    may_repeat: bool = False
    on_result: Callable[[Any], None] | None = None


Result = TypeVar("Result")


class StartedWork(NamedTuple, Generic[Result]):
    """Work that the other ranks have begun. Call one of the two functions, once."""

    finish: Callable[[], Result]  # takes part in the work until it is done
    cancel: Callable[[], None]


@dataclass(frozen=True)
class Usage:
    """A pool's counters."""

    map_seconds: float = 0.0  # the wall time inside `map`, since the pool opened
    busy_seconds: float = 0.0  # the time inside the work function, summed over the ranks
    ranks_lost: int = 0  # the ranks that died or fell silent, and have neither come back nor been replaced
    ranks_ready: int = 1  # the ranks that have prepared the work function, the master included
    ranks_replaced: int = 0  # how often a child process has taken the place of a dead one


class Pool(ABC):
    """Runs ranges of items on one or more ranks. Open one with `open_pool`, as a context manager."""

    is_master: Literal[True] = True
    size: int = 1  # the ranks, the master included
    ranks_per_node: list[int]
    advice: str | None = None  # how to get more cores, for a user who did not ask for any
    usr1_means_fault: bool = False  # The launcher sends SIGUSR1 when a rank dies.
    result: Any = None  # Set it to what `serve` should return on the other ranks.

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, frames: TracebackType | None
    ) -> None:
        self._close(error)

    @abstractmethod
    def share(self, recipe: Recipe) -> None:
        """Make `shared_array(recipe)` one copy a node, on all ranks, until the pool ends or `unshare` is called."""

    @abstractmethod
    def unshare(self, recipe: Recipe) -> None:
        """Let a shared array go once nothing refers to it."""

    @abstractmethod
    def install(self, work: WorkFunction, send: bool = True) -> None:
        """Use this work function from now on.

        With `send=False` it is not pickled: other MPI ranks use the one that they passed to `serve`, and the child of
        an `Isolation` is a fork. The children of `workers=N` have no function of their own, so they are always sent it.
        """

    @abstractmethod
    def map(
        self,
        job: Any,
        count: int,
        *,
        grain: int = 1,
        kind: Hashable = None,
        pinned: bool = False,
        isolation: Isolation | None = None,
        expensive: Expensive | None = None,
    ) -> list[Any]:
        """Run items 0 to `count` - 1, and return the results of contiguous ranges in index order.

        Ranges start at multiples of `grain`, except where a lost rank's work is run again item by item.
        Maps of one `kind` (by default the job's type) share an estimate of an item's cost.
        A `pinned` map gives each rank the same range every time, where it can. That suits items that are quicker on the
        rank that ran them last.
        A pool of one rank ignores `isolation`, unless it was opened with `isolate=True`.
        """

    @abstractmethod
    def start(
        self,
        job: Any,
        count: int,
        *,
        grain: int = 1,
        kind: Hashable = None,
        isolation: Isolation | None = None,
        expensive: Expensive | None = None,
    ) -> StartedWork[list[Any]]:
        """A `map` in two halves, so that several can run at once. The one that is being finished goes first.

        The master runs items only of that one, because a long item of another would keep it from its next step.
        """

    @abstractmethod
    def submit(
        self, job: Any, count: int, *, grain: int = 1, kind: Hashable = None, isolation: Isolation | None = None
    ) -> Future[list[Any]]:
        """Start a map on the other ranks, and return at once. A plain pool of one rank runs it before it returns.

        Cancelling the future hands out no more of the map.
        """

    def submit_to(self, rank: int, job: Any) -> Future[list[Any]]:
        """Start one item on one of the other ranks, for a job that needs what earlier jobs have left there.

        No other rank takes it over. The future has a `RankError` if this one is dead, or has been silent or late with
        other work for `ONE_RANK_SECONDS`.
        """
        raise UsageError(f"this pool has no rank {rank}")

    @abstractmethod
    def usage(self) -> Usage:
        """Return the counters so far."""

    @abstractmethod
    def working_ranks(self) -> int:
        """How many ranks run the items of a map."""

    @abstractmethod
    def _close(self, error: BaseException | None) -> None:
        """Leave the `with` block, which raised `error`. A second call does nothing."""


def call_hook(work: WorkFunction | None, name: str, *arguments: Any) -> None:
    """Call one of the work function's optional methods, if it has it."""
    hook = getattr(work, name, None)
    if hook is not None:
        hook(*arguments)
