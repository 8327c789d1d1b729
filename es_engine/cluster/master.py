"""The pool on rank 0 of a job that has workers: MPI ranks, child processes, or only the isolated worker."""

import functools
import gc
import logging
import pickle
import sys
import warnings
from collections.abc import Hashable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from time import perf_counter
from typing import Any

from es_engine.cluster.callers import FutureCaller, WaitingCaller, outcome_of
from es_engine.cluster.calls import RankCall
from es_engine.cluster.chunk_sizes import CostEstimate
from es_engine.cluster.chunks import Chunk, MapRun, MapSpec
from es_engine.cluster.coordinator import Coordinator
from es_engine.cluster.dispatcher import MOST_WORKERS_BESIDE_MASTER
from es_engine.cluster.failures import portable_error
from es_engine.cluster.interrupts import Interrupt, InterruptScope
from es_engine.cluster.local import InlineExecutor
from es_engine.cluster.memory import make_job_ref
from es_engine.cluster.pool import Expensive, Isolation, Pool, StartedWork, Usage, WorkFunction
from es_engine.cluster.protocol import NO_SETUP, ClosePool, WorkerSetup, pack
from es_engine.cluster.result_thread import ResultThread
from es_engine.cluster.script.record import ScriptState
from es_engine.cluster.shared import Recipe, release
from es_engine.cluster.threads import OneThread, libraries_to_limit
from es_engine.cluster.transport import Transport
from es_engine.errors import UsageError

_log = logging.getLogger(__name__)

_TINY_MAP_SECONDS = 2e-3  # A map this short is over before another rank could help.
_SMALL_JOB_BYTES = 4096  # A job this small goes with each worker's first chunk, and not through the job slot.
_SWITCH_SECONDS = 50e-6  # How long a Python environment may keep the coordinator waiting for the GIL, at each call.


class MasterPool(Pool):
    """Divides each map between the calling thread and the workers."""

    def __init__(self, transport: Transport, advice: str | None = None, call: RankCall | None = None) -> None:
        self.size = len(transport.placements)
        self.ranks_per_node = transport.ranks_per_node
        self.advice = advice
        self.usr1_means_fault = transport.usr1_means_fault
        self._transport = transport
        self._script = ScriptState()
        self._has_child_ranks = transport.workers_are_children and self.size > 1
        self._inline = InlineExecutor()
        self._thread_limit: AbstractContextManager[None] = nullcontext()
        self._setup = NO_SETUP
        self._warned: set[str] = set()
        self._unsent_work: WorkFunction | None = None
        self._offsets: dict[Recipe, int] = {}
        self._arrays: dict[Recipe, object] = {}  # These references keep the arrays alive.
        self._map_seconds = 0.0
        self._closed = False
        self._undo_at_close = ExitStack()
        if call is not None:
            self._setup = NO_SETUP._replace(call=call.hashes)
            self._undo_at_close.callback(call.end)
        self._undo_at_close.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(_SWITCH_SECONDS)
        _log.info("opening a pool of %d ranks on %d nodes", self.size, len(self.ranks_per_node))
        self._coordinator = Coordinator(transport, self._script)

    def share(self, recipe: Recipe) -> None:
        if recipe in self._offsets:
            return
        packed = pack(recipe, "the array's recipe")
        offset = self._transport.memory.allocate(recipe)
        self._publish(self._setup._replace(arrays=self._setup.arrays | {offset: packed}))
        self._arrays[recipe] = self._transport.memory.share(recipe, offset)
        self._offsets[recipe] = offset

    def unshare(self, recipe: Recipe) -> None:
        if recipe in self._offsets:
            arrays = dict(self._setup.arrays)
            del arrays[self._offsets.pop(recipe)]
            self._publish(self._setup._replace(arrays=arrays))
        self._arrays.pop(recipe, None)
        release(recipe)

    def install(self, work: WorkFunction, send: bool = True) -> None:
        packed = pack(work, "the work function") if send or self._has_child_ranks else None
        self._unsent_work = work if packed is None else None
        script = None if packed is None else pickle.dumps(self._script.record())
        self._publish(self._setup._replace(installation=self._setup.installation + 1, work=packed, script=script))
        self._inline.install(work)
        if self._has_child_ranks:
            # This process is the user's, so it is limited only during a map. Its items then give the children's bits.
            self._thread_limit = OneThread(internal_api=libraries_to_limit())
        if self.size > MOST_WORKERS_BESIDE_MASTER:
            self._freeze_garbage_collector()

    def _freeze_garbage_collector(self) -> None:
        """Thousands of results set off the collector, and every rank would wait as it walked the loaded libraries."""
        gc.unfreeze()
        gc.collect()
        gc.freeze()
        self._undo_at_close.callback(gc.unfreeze)

    def _publish(self, setup: WorkerSetup) -> None:
        self._setup = setup._replace(version=setup.version + 1, path=list(sys.path))
        self._coordinator.publish(self._setup, self._unsent_work)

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
        cost = self._inline.cost_of(job, kind)
        with self._inside_map():
            if isolation is None and self._is_quicker_alone(count, cost):
                return self._inline.run_all(job, count, grain, cost, expensive)
            run = self._new_run(
                job, count, grain, cost, isolation, master_works=True, pinned=pinned, expensive=expensive
            )
            return self._take_part(run, job, self._waiting_caller(run), has_begun=False)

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
        cost = self._inline.cost_of(job, kind)
        run = self._new_run(job, count, grain, cost, isolation, master_works=True, is_ahead=True, expensive=expensive)
        caller = self._waiting_caller(run)
        self._coordinator.begin(run, caller)

        def finish() -> list[Any]:
            with self._inside_map():
                return self._take_part(run, job, caller, has_begun=True)

        return StartedWork(finish, functools.partial(self._cancel, run, caller))

    @contextmanager
    def _inside_map(self) -> Iterator[None]:
        began = perf_counter()
        try:
            with self._thread_limit:
                yield
        finally:
            self._map_seconds += perf_counter() - began
            self._warn_of_notices()

    def _warn_of_notices(self) -> None:
        while not self._coordinator.notices.empty():
            text = self._coordinator.notices.get()
            if text not in self._warned:
                self._warned.add(text)
                warnings.warn(text, RuntimeWarning, stacklevel=2)

    def submit(
        self, job: Any, count: int, *, grain: int = 1, kind: Hashable = None, isolation: Isolation | None = None
    ) -> Future[list[Any]]:
        self._inline.check_map(count, grain)
        self._warn_of_notices()
        return self._future_of(self._new_run(job, count, grain, self._inline.cost_of(job, kind), isolation))

    def submit_to(self, rank: int, job: Any) -> Future[list[Any]]:
        if not 0 < rank < self.size:
            return super().submit_to(rank, job)
        self._inline.check_map(1, 1)
        cost = self._inline.cost_of(job, None)
        never_late = Expensive()  # Its item may take long, and could not be copied anyway.
        return self._future_of(self._new_run(job, 1, 1, cost, None, rank=rank, expensive=never_late))

    def _future_of(self, run: MapRun) -> Future[list[Any]]:
        def pass_on_cancellation(future: Future[list[Any]]) -> None:
            if future.cancelled():
                self._coordinator.cancel(run)

        caller = FutureCaller()
        caller.future.add_done_callback(pass_on_cancellation)
        self._coordinator.begin(run, caller)
        return caller.future

    def _is_quicker_alone(self, count: int, cost: CostEstimate) -> bool:
        if self._coordinator.scheduler.error is not None:  # The map must fail, as a longer one would.
            return False
        if self.size == 1:
            return True
        return cost.items_measured > 0 and cost.item_seconds * count < _TINY_MAP_SECONDS

    def _new_run(
        self, job: Any, count: int, grain: int, cost: CostEstimate, isolation: Isolation | None, **options: Any
    ) -> MapRun:
        """`options` are the other fields of `MapSpec`."""
        packed = pack(job, "the map's job")
        serial = next(self._transport.map_serials)
        job_ref = None
        if len(packed) > _SMALL_JOB_BYTES and count > grain:  # A single chunk has only one reader.
            job_ref = make_job_ref(serial, packed)
        return MapRun(serial, MapSpec(packed, job_ref, count, grain, isolation, **options), cost)

    def _waiting_caller(self, run: MapRun) -> WaitingCaller:
        expensive = run.spec.expensive
        if expensive is None or expensive.on_result is None:
            return WaitingCaller()
        return WaitingCaller(ResultThread(expensive.on_result, on_error=lambda: self._coordinator.cancel(run)))

    def _take_part(self, run: MapRun, job: Any, caller: WaitingCaller, has_begun: bool) -> list[Any]:
        """Run the chunks that the scheduler offers until the map has ended, and return its results."""
        try:
            if has_begun:
                self._coordinator.wait_for(run)
            else:
                self._coordinator.begin(run, caller)
            while (chunk := caller.next_chunk()) is not None:
                self._run_chunk(chunk, job, caller.scope)
        except BaseException:
            # Ctrl-C may have cut the scope's `__exit__` short. Left open, it would be interrupted by the cancellation.
            caller.scope.leave()
            self._cancel(run, caller)
            raise
        if caller.result_thread is not None:
            caller.result_thread.join()
            if caller.result_thread.error is not None:
                raise caller.result_thread.error
        return outcome_of(run)

    def _cancel(self, run: MapRun, caller: WaitingCaller) -> None:
        """The results that have arrived still reach their receiver."""
        self._coordinator.cancel(run)
        if caller.result_thread is not None and not self._closed:
            self._coordinator.after_earlier_calls(caller.result_thread.end)
            caller.result_thread.join()

    def _run_chunk(self, chunk: Chunk, job: Any, scope: InterruptScope) -> None:
        try:
            with scope:
                value = self._inline.run_range(job, chunk.start, chunk.stop, chunk.run.cost)
        except Interrupt as interrupt:
            scope.leave()
            if interrupt.scope is not scope:
                raise
        else:
            self._coordinator.complete_on_master(chunk, value)

    def usage(self) -> Usage:
        scheduler = self._coordinator.scheduler
        ranks_ready = 1
        if self._setup.installation and scheduler.workers.setup.version == self._setup.version:
            ranks_ready += scheduler.workers.count_ready()
        return Usage(
            map_seconds=self._map_seconds,
            busy_seconds=self._inline.busy_seconds + scheduler.busy_seconds,
            ranks_lost=scheduler.workers.count_lost(),
            ranks_ready=ranks_ready,
            ranks_replaced=scheduler.replacements,
        )

    def working_ranks(self) -> int:
        workers = self.size - 1 - self._coordinator.scheduler.workers.count_lost()
        return workers + 1 if workers < MOST_WORKERS_BESIDE_MASTER else workers

    def _close(self, error: BaseException | None) -> None:
        if self._closed:
            return
        if self._transport.workers_are_children:  # They have no program that the outcome could be returned to.
            self._shut_down(ClosePool(pickle.dumps(None), raised=False))
        elif error is not None:
            self._shut_down(ClosePool(_pack_error(error), raised=True))
        else:
            try:
                result = pack(self.result, "the pool's result")
            except UsageError as unsendable:
                self._close(unsendable)
                raise
            self._shut_down(ClosePool(result, raised=False))

    def _shut_down(self, message: ClosePool) -> None:
        self._coordinator.close(message._replace(call=self._setup.call))
        self._closed = True
        with self._undo_at_close:
            try:
                self._arrays.clear()
                self._inline.install(None)
            finally:
                self._coordinator.join()
        self._warn_of_notices()


def _pack_error(error: BaseException) -> bytes:
    """The master's exception as the other ranks will raise it: itself, or its text if it does not survive pickling."""
    try:
        packed = pack(error, "the exception")
        pickle.loads(packed)
    except Exception:
        return pickle.dumps(portable_error(error, 0))
    return packed
