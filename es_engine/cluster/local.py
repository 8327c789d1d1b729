"""The pool of one rank, which needs no MPI."""

from collections import defaultdict
from collections.abc import Hashable
from concurrent.futures import Future
from time import perf_counter
from typing import Any

from es_engine.cluster.costs import RANGE_SECONDS, Cost
from es_engine.cluster.failures import portable_error
from es_engine.cluster.pool import Isolation, Lost, Pool, Usage, Worker, call_hook, check_map
from es_engine.cluster.shared import Recipe, release, shared_array
from es_engine.errors import UsageError


class LocalPool(Pool):
    """Runs every range in the calling thread."""

    def __init__(self, advice: str | None = None) -> None:
        self.ranks_per_node = [1]
        self.advice = advice
        self._worker: Worker | None = None
        self._arrays: dict[Recipe, object] = {}
        self._costs: defaultdict[Hashable, Cost] = defaultdict(Cost)
        self._map_seconds = 0.0
        self._busy_seconds = 0.0

    def share(self, recipe: Recipe) -> None:
        self._arrays[recipe] = shared_array(recipe)

    def unshare(self, recipe: Recipe) -> None:
        self._arrays.pop(recipe, None)
        release(recipe)

    def install(self, worker: Worker, send: bool = True) -> None:
        previous, self._worker = self._worker, worker
        self._costs.clear()
        if previous is not worker:
            call_hook(previous, "close")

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
        if isolation is not None:
            timeout = isolation.timeout
        check_map(self._worker, count, grain, timeout)
        cost = self._cost(snapshot, kind)
        parts = []
        start = 0
        began = perf_counter()
        try:
            while start < count:
                stop = min(count, start + cost.items_in(RANGE_SECONDS, grain))
                parts.append(self._run_range(snapshot, start, stop, cost))
                start = stop
        finally:
            self._map_seconds += perf_counter() - began
        return parts

    def _cost(self, snapshot: Any, kind: Hashable) -> Cost:
        key: Any = type(snapshot) if kind is None else kind
        return self._costs[key]

    def _run_range(self, snapshot: Any, start: int, stop: int, cost: Cost) -> Any:
        assert self._worker is not None
        began = perf_counter()
        try:
            value = self._worker(snapshot, start, stop)
        except UsageError:
            raise
        except Exception as error:
            raise portable_error(error, 0) from None
        seconds = perf_counter() - began
        cost.record(stop - start, seconds)
        self._busy_seconds += seconds
        return value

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
        if isolation is not None:
            lost, timeout = isolation.on_lost, isolation.timeout
        check_map(self._worker, count, grain, timeout)
        future: Future[list[Any]] = Future()
        try:
            future.set_result(self.map(snapshot, count, grain, lost, timeout, kind))
        except Exception as error:
            future.set_exception(error)
        return future

    def usage(self) -> Usage:
        return Usage(self._map_seconds, self._busy_seconds)

    def _close(self, error: BaseException | None) -> None:
        worker, self._worker = self._worker, None
        self._arrays.clear()
        call_hook(worker, "close")
