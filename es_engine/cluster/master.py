"""The pool as rank 0 sees it."""

import gc
import pickle
import signal
import sys
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from queue import Empty
from time import perf_counter
from typing import Any

from es_engine.cluster.coordinator import MOST_RANKS_WITH_MASTER, Coordinator
from es_engine.cluster.failures import portable_error
from es_engine.cluster.interrupts import Interrupt
from es_engine.cluster.jobs import Hole, Job, Piece
from es_engine.cluster.link import Link
from es_engine.cluster.local import LocalPool
from es_engine.cluster.memory import arena_bytes, notice_for
from es_engine.cluster.messages import Close, Setup, pack
from es_engine.cluster.pool import Isolation, Lost, Usage, Worker, check_map
from es_engine.cluster.shared import Recipe
from es_engine.cluster.signals import ignore_stop_signals
from es_engine.cluster.standin import StandIn
from es_engine.errors import EngineError, UsageError

_TINY_SECONDS = 2e-3  # a map this short is over before another rank could help
_INLINE_BYTES = 4096  # a snapshot this small goes with each rank's first task
_SWITCH_SECONDS = 50e-6  # how long a Python environment may keep the coordinator from the GIL, at each call
_CLOSE_SECONDS = 2.0


class MasterPool(LocalPool):
    """Shares each map between the calling thread and the other ranks."""

    def __init__(self, link: Link) -> None:
        super().__init__()
        self.size = len(link.places)
        self.ranks_per_node = link.ranks_per_node
        self.usr1_means_fault = link.usr1_means_fault
        self._link = link
        self._setup = Setup(0, [], {}, 0, None)
        self._offsets: dict[Recipe, int] = {}
        self._stand_in: StandIn | None = None
        self._closed = False
        self._undo = ExitStack()
        self._undo.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(_SWITCH_SECONDS)
        if self.usr1_means_fault and signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL:
            ignore_stop_signals([signal.SIGUSR1])  # for good: a rank may die after the pool has closed
        self._coordinator = Coordinator(link, lambda job: job.scope.interrupt())
        self._coordinator.thread.start()

    def share(self, recipe: Recipe) -> None:
        if recipe not in self._offsets:
            packed = pack(recipe, "the array's recipe")
            offset = self._link.arena_end
            self._link.arena_end += arena_bytes(recipe)
            self._publish(arrays={**self._setup.arrays, offset: packed})
            self._arrays[recipe] = self._link.memory.share(recipe, offset)
            self._offsets[recipe] = offset

    def unshare(self, recipe: Recipe) -> None:
        offset = self._offsets.pop(recipe, None)
        if offset is not None:
            self._publish(arrays={key: packed for key, packed in self._setup.arrays.items() if key != offset})
        super().unshare(recipe)

    def install(self, worker: Worker, send: bool = True) -> None:
        # Ranks that the pool started itself have no worker of their own.
        packed = pack(worker, "the worker") if send or not self._link.runs_users_program else None
        self._publish(installation=self._setup.installation + 1, worker=packed)
        super().install(worker)
        if self.size > MOST_RANKS_WITH_MASTER:
            # Thousands of results set off the collector, and every rank would wait as it walked the loaded libraries.
            gc.unfreeze()
            gc.collect()
            gc.freeze()
            self._undo.callback(gc.unfreeze)

    def _publish(self, **changes: Any) -> None:
        self._drop_stand_in()
        self._setup = self._setup._replace(version=self._setup.version + 1, path=list(sys.path), **changes)
        self._coordinator.post(self._coordinator.publish, self._setup)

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
            lost, timeout = isolation.on_lost, isolation.timeout
        cost = self._cost(snapshot, kind)
        tiny = cost.measured and cost.per_item * count < _TINY_SECONDS
        if tiny and lost is None and timeout is None and self._coordinator.error is None:
            return super().map(snapshot, count, grain, lost, timeout, kind)
        began = perf_counter()
        try:
            handle = self._handle(snapshot, count, grain, lost, timeout, kind)
            handle.job.master_works, handle.job.pinned = True, pinned
            return handle.wait(self._coordinator.begin)
        finally:
            self._map_seconds += perf_counter() - began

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
        handle = self._handle(snapshot, count, grain, lost, timeout, kind)
        self._coordinator.post(self._coordinator.begin, handle.job)
        return handle

    def _handle(
        self, snapshot: Any, count: int, grain: int, lost: Lost | None, timeout: float | None, kind: Hashable
    ) -> "_Running":
        check_map(self._worker, count, grain, timeout)
        packed = pack(snapshot, "the map's snapshot")
        job = Job(next(self._link.serials), packed, count, grain, self._cost(snapshot, kind), timeout, lost is not None)
        if len(packed) > _INLINE_BYTES and count > grain:
            job.notice = notice_for(job.serial, packed)
        return _Running(self, job, snapshot, lost)

    def _work_on(self, job: Job, snapshot: Any) -> None:
        """Run what the coordinator offers, until the job has finished."""
        while not job.finished:
            try:
                piece = job.offers.get(timeout=0.1)  # a signal that lands on another thread ends no wait
            except Empty:
                continue
            if piece is None:
                break
            if job.guarded or piece.original is not None:
                self._coordinator.post(self._coordinator.report, piece, self._delegate(piece))
                continue
            try:
                with job.scope:
                    self._run_piece(piece, snapshot)
            except Interrupt as interrupt:
                if interrupt.scope is not job.scope:
                    raise
        if not job.guarded:
            self._drop_stand_in()

    def _delegate(self, piece: Piece) -> Callable[[], None]:
        """Have the stand-in run a piece, and return the call that enters the outcome in the job's books."""
        assert self._worker is not None
        job = piece.job
        self._stand_in = self._stand_in or StandIn(self._worker, self._setup, self._link.memory)
        try:
            answer = self._stand_in.run(piece)
        except TimeoutError:
            return partial(job.expire, piece) if piece.wanted else lambda: None
        except EOFError:
            return partial(job.bury, piece)
        if answer.value is None:
            return partial(job.finish, answer.error)
        job.cost.record(piece.items, answer.seconds)
        self._busy_seconds += answer.seconds
        return partial(job.settle, piece, pickle.loads(answer.value))

    def _drop_stand_in(self) -> None:
        stand_in, self._stand_in = self._stand_in, None
        if stand_in is not None:
            stand_in.stop()

    def _run_piece(self, piece: Piece, snapshot: Any) -> None:
        value = self._run_range(snapshot, piece.start, piece.stop, piece.job.cost)
        self._coordinator.post(self._coordinator.report, piece, partial(piece.job.settle, piece, value))

    def usage(self) -> Usage:
        roster = self._coordinator.roster
        present = sum(not (seat.silent and seat.late) for seat in list(roster.seats.values()))
        return Usage(
            self._map_seconds,
            self._busy_seconds + self._coordinator.busy_seconds,
            ranks_lost=self.size - 1 - present,
            ranks_ready=1 + (len(roster.ready) if roster.setup.version == self._setup.version else 0),
        )

    def working_ranks(self) -> int:
        others = self.size - 1 - self.usage().ranks_lost
        return others + 1 if others < MOST_RANKS_WITH_MASTER else others

    def _close(self, error: BaseException | None) -> None:
        if self._closed:
            return
        if error is not None:
            self._dismiss(Close(_pack_error(error), raised=True))
            return
        try:
            outcome = pack(self.result if self._link.runs_users_program else None, "the pool's result")
        except UsageError as unsendable:
            self._close(unsendable)
            raise
        self._dismiss(Close(outcome, raised=False))

    def _dismiss(self, message: Close) -> None:
        self._coordinator.post(self._coordinator.close, message, _CLOSE_SECONDS)
        self._closed = True
        with self._undo:
            try:
                self._drop_stand_in()
                super()._close(None)
            finally:
                self._coordinator.thread.join()


class _Running(Future[list[Any]]):
    """The handle of a map that the coordinator is running."""

    def __init__(self, pool: MasterPool, job: Job, snapshot: Any, lost: Lost | None) -> None:
        super().__init__()
        self.job = job
        self._pool = pool
        self._coordinator = pool._coordinator
        self._snapshot = snapshot
        self._lost = lost
        self._parts: list[Any] | None = None

    def done(self) -> bool:
        job, roster = self.job, self._coordinator.roster
        needs_master = job.last_resorts or (job.retries and not roster.ready) or not roster.anyone_to_wait_for()
        if needs_master and not job.finished:
            with suppress(EngineError):
                self.result()
        return job.finished

    def result(self, timeout: float | None = None) -> list[Any]:
        if self._parts is None:
            if not self.job.finished:  # the caller may have changed its snapshot since `submit`
                self._snapshot = pickle.loads(self.job.snapshot)
            self._parts = self.wait(self._coordinator.attend)
        return self._parts

    def cancel(self) -> bool:
        self._coordinator.post(self._coordinator.cancel, self.job)
        return True

    def wait(self, announce: Callable[[Job], None]) -> list[Any]:
        job = self.job
        try:
            if not job.finished:
                self._coordinator.post(announce, job)
                self._pool._work_on(job, self._snapshot)
        except EngineError as error:
            self._coordinator.post(job.finish, error)
            raise
        except BaseException:
            self.cancel()
            raise
        if job.error is not None:
            raise job.error
        lost = self._lost
        return [lost(part.item) if lost and isinstance(part, Hole) else part for part in job.parts()]


def _pack_error(error: BaseException) -> bytes:
    """The master's exception as the other ranks will raise it: itself, or its text if it does not survive pickling."""
    try:
        packed = pack(error, "the exception")
        pickle.loads(packed)
    except Exception:
        return pickle.dumps(portable_error(error, 0))
    return packed
