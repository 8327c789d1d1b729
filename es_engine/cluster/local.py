"""Running items in the calling thread: the whole of a pool of one rank, and the master's part of a larger one."""

import functools
from collections import defaultdict
from collections.abc import Hashable
from concurrent.futures import Future
from time import perf_counter
from typing import Any

from es_engine.cluster.chunk_sizes import LONGEST_CHUNK_SECONDS, CostEstimate
from es_engine.cluster.failures import portable_error
from es_engine.cluster.pool import Expensive, Isolation, Pool, StartedWork, Usage, WorkFunction, call_hook
from es_engine.cluster.shared import Recipe, release, shared_array
from es_engine.errors import UsageError


class InlineExecutor:
    """Holds the master's work function, calls it in the calling thread, and measures what items cost."""

    def __init__(self) -> None:
        self.busy_seconds = 0.0
        self._work: WorkFunction | None = None
        self._costs: defaultdict[Hashable, CostEstimate] = defaultdict(CostEstimate)

    def install(self, work: WorkFunction | None) -> None:
        """Replace the work function, and close the old one."""
        previous = self._work
        self._work = work
        self._costs.clear()
        if previous is not work:
            call_hook(previous, "close")

    def check_map(self, count: int, grain: int) -> None:
        """Refuse a map that cannot run."""
        if self._work is None:
            raise UsageError("the pool has no work function; call install(work) first, inside the pool's block")
        if count < 0 or grain < 1:
            raise UsageError(f"a map needs a count of at least 0 and a grain of at least 1, got {count} and {grain}")

    def cost_of(self, job: Any, kind: Hashable) -> CostEstimate:
        """The estimate that maps of this kind share."""
        key: Any = type(job) if kind is None else kind
        return self._costs[key]

    def run_all(self, job: Any, count: int, grain: int, cost: CostEstimate, expensive: Expensive | None) -> list[Any]:
        """Run a whole map, in ranges that are short enough for a stop to be prompt."""
        results = []
        start = 0
        on_result = None if expensive is None else expensive.on_result
        while start < count:
            items = cost.items_in(LONGEST_CHUNK_SECONDS, grain) if on_result is None else grain
            stop = min(count, start + items)
            results.append(self.run_range(job, start, stop, cost))
            if on_result is not None:
                on_result(results[-1])
            start = stop
        return results

    def run_range(self, job: Any, start: int, stop: int, cost: CostEstimate) -> Any:
        """Run one range. An exception arrives in the same form as from any other rank."""
        assert self._work is not None
        began = perf_counter()
        try:
            value = self._work(job, start, stop)
        except UsageError:
            raise
        except Exception as error:
            raise portable_error(error, 0) from None
        seconds = perf_counter() - began
        cost.record(stop - start, seconds)
        self.busy_seconds += seconds
        return value


class LocalPool(Pool):
    """The pool of one rank. It has no thread and no child process."""

    def __init__(self, advice: str | None = None) -> None:
        self.ranks_per_node = [1]
        self.advice = advice
        self._inline = InlineExecutor()
        self._arrays: dict[Recipe, object] = {}  # These references keep the arrays alive.
        self._map_seconds = 0.0

    def share(self, recipe: Recipe) -> None:
        self._arrays[recipe] = shared_array(recipe)

    def unshare(self, recipe: Recipe) -> None:
        self._arrays.pop(recipe, None)
        release(recipe)

    def install(self, work: WorkFunction, send: bool = True) -> None:
        self._inline.install(work)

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
        self._inline.check_map(count, grain)
        began = perf_counter()
        try:
            return self._inline.run_all(job, count, grain, self._inline.cost_of(job, kind), expensive)
        finally:
            self._map_seconds += perf_counter() - began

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
        self._inline.check_map(count, grain)
        finish = functools.partial(self.map, job, count, grain=grain, kind=kind, expensive=expensive)
        return StartedWork(finish, cancel=lambda: None)

    def submit(
        self, job: Any, count: int, *, grain: int = 1, kind: Hashable = None, isolation: Isolation | None = None
    ) -> Future[list[Any]]:
        self._inline.check_map(count, grain)
        future: Future[list[Any]] = Future()
        try:
            future.set_result(self.map(job, count, grain=grain, kind=kind))
        except Exception as error:
            future.set_exception(error)
        return future

    def usage(self) -> Usage:
        return Usage(self._map_seconds, self._inline.busy_seconds)

    def working_ranks(self) -> int:
        return 1

    def _close(self, error: BaseException | None) -> None:
        self._arrays.clear()
        self._inline.install(None)
