"""Decides which worker runs which chunk, and what to do when a worker is late, silent or dead.

The scheduler is pure: it has no clock, no thread and, apart from its log, no I/O. Each public method is an event, and
is told the time if it needs it. What must happen in return is appended to `actions`, which coordinator.py carries out.
worker_table.py has the states of a worker, chunks.py those of a chunk, and dispatcher.py the choice of who gets what.
"""

import logging
import pickle
from collections import deque
from collections.abc import Container
from typing import Any

from es_engine.cluster.actions import Action, DeliverOutcome, DeliverResult, KillChild, Send, StartChild
from es_engine.cluster.chunks import Chunk, MapRun
from es_engine.cluster.dispatcher import Dispatcher
from es_engine.cluster.failures import RankError, portable_error
from es_engine.cluster.protocol import (
    Answer,
    Broken,
    Expired,
    Gone,
    Heartbeat,
    JobData,
    JobMissing,
    Message,
    Ready,
    Started,
    WorkerSetup,
)
from es_engine.cluster.wait_report import WaitReport
from es_engine.cluster.worker_table import AWAITED, WorkerRecord, WorkerState, WorkerTable
from es_engine.errors import UsageError

_log = logging.getLogger(__name__)

MOST_FAILED_STARTS = 3  # A child is given up after so many deaths without a chunk, and no answer in between.
_SILENT_SECONDS = 3.0  # three missed heartbeats
_CHECK_SECONDS = 0.1  # between two checks of all time-outs
_KILL_GRACE_SECONDS = 1.0  # for a child to interrupt an item that has passed its time limit


class ChunkScheduler:
    """Schedules the maps of one pool. Call `advance` and `prefetch` after each batch of events, and about every 0.1 s.

    `gone` holds the ranks that died before the pool opened, and `absent` those that have not left the previous pool.
    """

    def __init__(
        self, workers: WorkerTable, now: float, gone: Container[int] = (), absent: Container[int] = ()
    ) -> None:
        self.actions: deque[Action] = deque()
        self.workers = workers
        self.maps: list[MapRun] = []
        self.error: BaseException | None = None  # It fails every map, until the next installation.
        self.busy_seconds = 0.0  # of all workers
        self.replacements = 0
        self._error_is_final = False
        self._master_map: MapRun | None = None  # whose caller waits in `map`
        self._dispatcher = Dispatcher(workers, self.actions)
        self._last_check = now
        self._wait_report = WaitReport(workers)
        for worker in workers.in_states([WorkerState.DEAD]):
            if worker.rank in gone:
                continue
            if worker.rank in absent:
                workers.set_state(worker, WorkerState.SILENT)
            else:
                self._start(worker, now)

    # Events from the master's own thread.

    def publish(self, setup: WorkerSetup) -> None:
        """The master has a new work function, or other shared arrays."""
        _log.info("setup %d: installation %d, %d shared arrays", setup.version, setup.installation, len(setup.arrays))
        if setup.installation != self.workers.setup.installation:
            self._on_new_installation(setup)
        self.workers.publish(setup)

    def begin(self, run: MapRun, now: float) -> None:
        """Start a map."""
        _log.debug("map %d begins: %d items, a job of %d bytes", run.serial, run.spec.count, len(run.spec.job))
        run.began = now
        self.maps.append(run)
        if self.error is not None or not run.spec.count:
            run.end(self.error)
            self._deliver_ended_maps()
            return
        if run.spec.master_works and not run.spec.is_ahead:
            self.wait_for(run)
        if run.spec.pinned:
            self._dispatcher.assign_pinned(run, now)

    def wait_for(self, run: MapRun) -> None:
        """The master waits for this map from now on. It runs chunks of it, and the map goes before the others."""
        if run not in self.maps:
            return
        if self._master_map is not None:  # An interrupt kept its caller from cancelling it.
            self.cancel(self._master_map)
        self._master_map = run
        self.maps.remove(run)
        self.maps.insert(0, run)

    def complete_on_master(self, chunk: Chunk, value: Any) -> None:
        """The master has run the chunk of a `RunOnMaster`."""
        chunk.run.master_chunk = None
        chunk.run.complete(chunk, value)

    def cancel(self, run: MapRun) -> None:
        """Hand out no more of a map, and discard its results."""
        run.end(UsageError("the map was cancelled, so it has no result"))
        self._deliver_ended_maps()

    def fail(self, error: BaseException, final: bool) -> None:
        """Fail all maps, and later ones too: up to the next installation or, if `final`, for good."""
        _log.info("every map fails: %s", error)
        if self.error is None:
            self.error = error
        if final:
            self._error_is_final = True
        for run in self.maps:
            run.end(error)
        self._deliver_ended_maps()

    def _on_new_installation(self, setup: WorkerSetup) -> None:
        for run in self.maps:
            run.end(UsageError("a new work function was installed during this map; wait for its result first"))
        if not self._error_is_final:
            self.error = None
        for worker in self.workers.by_rank:
            worker.has_own_work = False
        # A work function that is not pickled reaches the isolated worker by a fork, so that must start afresh.
        uses_fork = setup.work is None or self.workers.setup.work is None
        if uses_fork and self.workers.isolated.state is not WorkerState.DEAD:
            self._kill(self.workers.isolated)

    # Events from the workers.

    def receive(self, rank: int, message: Message, now: float) -> None:
        """Take in a message of a worker."""
        worker = self.workers.by_rank[rank]
        if worker.state is WorkerState.DEAD:
            return
        worker.last_heard = now
        if worker.state is WorkerState.SILENT and not isinstance(message, Gone):
            self._end_silence(worker)
        match message:
            case Answer():
                self._on_answer(worker, message, now)
            case Heartbeat(wants_reply=True):
                self.actions.append(Send(rank, Heartbeat()))
            case Ready():
                self.workers.set_state_by_chunks(worker)
            case Broken():
                self._on_broken(worker, message)
            case Started():
                self._on_started(worker, now)
            case JobMissing():
                self._on_job_missing(worker)
            case Expired():
                self._on_expired(worker)
            case Gone():
                self._on_death(worker, now)

    def _end_silence(self, worker: WorkerRecord) -> None:
        _log.info("%s is heard again", worker)
        if worker.chunks:
            self.workers.set_state(worker, WorkerState.LATE)
        elif worker.setup_version:
            self.workers.set_state(worker, WorkerState.PREPARING)
        else:
            self.workers.set_state(worker, WorkerState.STARTING)

    def _on_answer(self, worker: WorkerRecord, answer: Answer, now: float) -> None:
        chunk = worker.chunks.popleft()
        _log.debug("%s answers %s after %.4f s", worker, chunk, answer.seconds)
        worker.busy_since = now
        worker.kill_at = None
        worker.failed_starts = 0
        self.workers.set_state_by_chunks(worker)
        self.busy_seconds += answer.seconds
        run = chunk.run
        if not run.wants(chunk):
            return
        if answer.value is not None:
            run.cost.record(chunk.items, answer.seconds, worker.rank)
            try:
                value = pickle.loads(answer.value)
            except Exception as unreadable:
                run.end(portable_error(unreadable, worker.rank))
            else:
                run.complete(chunk, value)
        elif answer.error is not None:
            run.end(answer.error)
        else:  # The worker gave the chunk up, perhaps before it had loaded the job.
            worker.job_serial = 0
            run.copy(chunk)

    def _on_broken(self, worker: WorkerRecord, message: Broken) -> None:
        _log.info("%s is broken: %s", worker, message.error)
        never_served = message.version is None
        if never_served or worker.installation == self.workers.setup.installation:
            self.fail(message.error, final=never_served)
        worker.installation = 0
        if never_served or worker.setup_version == self.workers.setup.version:
            self.workers.set_state(worker, WorkerState.BROKEN)
        else:
            self.workers.set_state(worker, WorkerState.STALE)

    def _on_started(self, worker: WorkerRecord, now: float) -> None:
        chunk = worker.chunks[0]
        time_limit = chunk.run.time_limit(chunk)
        if time_limit is not None:
            worker.kill_at = now + time_limit + _KILL_GRACE_SECONDS

    def _on_job_missing(self, worker: WorkerRecord) -> None:
        run = worker.chunks[0].run
        _log.debug("%s did not find the job of map %d in its node's slot", worker, run.serial)
        job = None if run.ended else run.spec.job
        self.actions.append(Send(worker.rank, JobData(job)))

    def _on_expired(self, worker: WorkerRecord) -> None:
        chunk = worker.chunks[0]
        _log.info("%s has passed the time limit of %s", worker, chunk)
        chunk.run.on_expired(chunk)
        self._mark_late(worker)

    def _on_death(self, worker: WorkerRecord, now: float) -> None:
        chunks = list(worker.chunks)
        _log.warning("%s has died; it was %s, with %s", worker, worker.state, ", ".join(map(str, chunks)) or "no chunk")
        self._mark_dead(worker)
        if not chunks:
            worker.failed_starts += 1
        if worker is not self.workers.isolated:
            self._take_over_from(worker, chunks, now)
        elif chunks:
            chunks[0].run.on_isolated_crash(chunks[0])

    # The life of a worker.

    def _serve_isolated_worker(self, now: float) -> None:
        """The isolated worker starts when it is first needed. It is never late or silent: nobody could take over."""
        worker = self.workers.isolated
        if worker.chunks and not worker.chunks[0].run.wants(worker.chunks[0]):
            _log.info("the isolated worker is killed: %s is no longer wanted, and may never end", worker.chunks[0])
            self._kill(worker)
        if worker.state not in (WorkerState.DEAD, WorkerState.IDLE):
            return
        run = next(filter(self._dispatcher.needs_isolated_worker, self.maps), None)
        if run is None:
            return
        if worker.state is WorkerState.IDLE:
            self._dispatcher.serve_isolated_worker(run, now)
        elif worker.failed_starts >= MOST_FAILED_STARTS:
            worker.failed_starts = 0
            message = f"the isolated worker died {MOST_FAILED_STARTS} times before it could run an item"
            self.fail(RankError(message), final=False)
        elif not self._master_is_busy():  # A fork must not copy the work function in the middle of a call.
            self._start(worker, now)

    def _master_is_busy(self) -> bool:
        return self._master_map is not None and self._master_map.master_chunk is not None

    def _start(self, worker: WorkerRecord, now: float) -> None:
        worker.busy_since = now
        worker.last_heard = now
        self.workers.set_state(worker, WorkerState.STARTING)
        if worker.is_child:
            self.actions.append(StartChild(worker.rank))

    def _kill(self, worker: WorkerRecord) -> None:
        self.actions.append(KillChild(worker.rank))
        self._mark_dead(worker)

    def _mark_dead(self, worker: WorkerRecord) -> None:
        self.workers.set_state(worker, WorkerState.DEAD)
        worker.chunks.clear()
        worker.setup_version = 0
        worker.installation = 0
        worker.job_serial = 0
        worker.kill_at = None

    def _take_over_from(self, worker: WorkerRecord, chunks: list[Chunk], now: float) -> None:
        """Have the chunks of a dead worker run elsewhere, and replace it if it was a child."""
        for chunk in chunks:
            chunk.run.copy(chunk, suspect=chunk is chunks[0])
        if not worker.is_child:
            return
        if worker.failed_starts >= MOST_FAILED_STARTS:
            _log.warning("%s is not replaced: it died %d times before it had any work", worker, worker.failed_starts)
            return
        _log.info("%s is replaced by a new process", worker)
        self.replacements += 1
        self._start(worker, now)

    def _mark_late(self, worker: WorkerRecord) -> None:
        self.workers.set_state(worker, WorkerState.LATE)
        for chunk in worker.chunks:
            if chunk.parent is None:  # An item that is slow on two live workers is merely slow.
                chunk.run.copy(chunk)

    def _mark_silent(self, worker: WorkerRecord, now: float) -> None:
        _log.warning("%s has sent no heartbeat for %.1f s; it was %s", worker, now - worker.last_heard, worker.state)
        self.workers.set_state(worker, WorkerState.SILENT)

    # The passing of time.

    def advance(self, now: float) -> None:
        """Act on the events so far, and on the time."""
        if now - self._last_check >= _CHECK_SECONDS:
            self._check_timeouts(now)
            self._wait_report.log_if_due(self.maps, now)
        for run in self.maps:  # These go first, so that no other map can keep their workers busy.
            self._dispatcher.serve_one_rank(run, now)
        self._deliver_ended_maps()
        if self._error_is_final:
            return
        self._dispatcher.send_setups(now)
        self._serve_isolated_worker(now)
        if self._master_map is not None:
            self._dispatcher.serve_master(self._master_map)
        for run in self.maps:
            self._dispatcher.serve_workers(run, now)

    def prefetch(self, now: float) -> None:
        """Send busy workers their next chunk, so that they need not wait for the master in between.

        This is apart from `advance` so that thousands of idle workers get their first chunk without waiting for it.
        """
        if len(self.maps) == 1 and not self.maps[0].retry_queue:  # A retry needs an idle worker, as does another map.
            self._dispatcher.prefetch(self.maps[0], now)

    def _check_timeouts(self, now: float) -> None:
        gap = now - self._last_check
        self._last_check = now
        if gap > _SILENT_SECONDS / 2:
            self._excuse(gap, now)
        for worker in self.workers.in_states(AWAITED):
            if now - worker.last_heard > _SILENT_SECONDS:
                self._mark_silent(worker, now)
            elif worker.chunks and worker.state is not WorkerState.LATE:
                self._check_lateness(worker, now)
        for worker in self.workers.in_states([WorkerState.SILENT]):
            for chunk in worker.chunks:
                if chunk.run.gives_up_after(chunk, now - worker.last_heard):
                    chunk.run.copy(chunk)
        for worker in self.workers.by_rank:
            if worker.kill_at is not None and now > worker.kill_at:
                self._kill_stuck_child(worker, now)

    def _excuse(self, gap: float, now: float) -> None:
        """The master was held up, perhaps with the whole job. That time does not count against the workers."""
        _log.info("the scheduler did not run for %.1f s", gap)
        for worker in self.workers.by_rank:
            worker.last_heard = min(now, worker.last_heard + gap)
            worker.busy_since = min(now, worker.busy_since + gap)
            if worker.kill_at is not None:
                worker.kill_at += gap

    def _check_lateness(self, worker: WorkerRecord, now: float) -> None:
        chunk = worker.chunks[0]
        seconds = now - worker.busy_since
        if chunk.run.is_late(chunk, seconds):
            _log.info("%s is late: it has run %s for %.1f s", worker, chunk, seconds)
            self._mark_late(worker)

    def _kill_stuck_child(self, worker: WorkerRecord, now: float) -> None:
        chunks = list(worker.chunks)
        _log.warning("%s is killed: it is stuck in %s, past the time limit", worker, chunks[0])
        self._kill(worker)
        if worker is self.workers.isolated:
            chunks[0].run.on_expired(chunks[0])
        else:  # Someone may have stopped the process, so the item gets another attempt.
            self._take_over_from(worker, chunks, now)

    def _deliver_ended_maps(self) -> None:
        for run in self.maps:
            if run.new_results:
                self.actions.extend(DeliverResult(run, result) for result in run.new_results)
                run.new_results.clear()
        for run in [run for run in self.maps if run.ended]:
            _log.debug("map %d ends with %s", run.serial, "its results" if run.error is None else "an error")
            self.maps.remove(run)
            self.actions.append(DeliverOutcome(run))
            if run is self._master_map:
                self._master_map = None
