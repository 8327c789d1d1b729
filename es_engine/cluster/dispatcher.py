"""The part of the scheduler that hands out setups and chunks. Like the rest, it is pure and only appends actions."""

import logging
from collections import Counter, deque

from es_engine.cluster.actions import Action, RunOnMaster, Send, WriteJobSlot
from es_engine.cluster.chunks import ONE_RANK_SECONDS, Chunk, ChunkState, MapRun
from es_engine.cluster.protocol import Assignment, JobRef
from es_engine.cluster.transport import MASTER_NODE
from es_engine.cluster.worker_table import WorkerRecord, WorkerState, WorkerTable

_log = logging.getLogger(__name__)

MOST_WORKERS_BESIDE_MASTER = 128  # From this many on, prompt answers are worth more than the master's own chunks.
_LOADING_SECONDS = 2.0  # A worker that prepares for longer is taken to be waiting, and not to be using a core.


class Dispatcher:
    """Chooses who gets which chunk: the workers, the master, or the isolated worker."""

    def __init__(self, workers: WorkerTable, actions: deque[Action]) -> None:
        self._workers = workers
        self._actions = actions
        self._slot_serials: dict[int, int] = {}  # by node, of the map whose job is in its slot

    def send_setups(self, now: float) -> None:
        """Send the setup to stale workers, but to no more at once than their node has cores for.

        With more ranks than cores, their imports would otherwise starve the master.
        """
        if self._workers.isolated.state is WorkerState.STALE:
            self._send_setup(self._workers.isolated, now)
        if not self._workers.group(WorkerState.STALE):
            return
        preparing = self._workers.group(WorkerState.PREPARING)
        loading = Counter(worker.placement.node for worker in preparing if now - worker.busy_since <= _LOADING_SECONDS)
        for worker in self._workers.in_states([WorkerState.STALE]):
            node = worker.placement.node
            cores = worker.placement.cores
            if node == MASTER_NODE:
                cores -= 1
            if loading[node] < max(cores, 1):
                loading[node] += 1
                self._send_setup(worker, now)

    def assign_pinned(self, run: MapRun, now: float) -> None:
        """Give each idle worker its own part. The master's part, and those of the other workers, stay on rank 0."""
        for rank, chunk in run.cut_pinned_chunks(len(self._workers.by_rank)).items():
            worker = self._workers.by_rank[rank]
            if worker is not self._workers.isolated and worker.state is WorkerState.IDLE:
                self._assign(worker, chunk, now)
            elif run.spec.isolation is None:
                run.master_queue.append(chunk)
            else:
                run.isolation_queue.append(chunk)

    def needs_isolated_worker(self, run: MapRun) -> bool:
        """It runs suspect items, the master's part of an isolated map, and whatever no other worker can take."""
        if run.has_wanted(run.isolation_queue):
            return True
        if run.has_wanted(run.retry_queue) and not self._workers.count_ready():
            return True
        if not run.unassigned or run.spec.rank is not None:
            return False
        if run.spec.master_works:
            return run.spec.isolation is not None and self._master_has_time()
        return not self._workers.anyone_to_wait_for()

    def serve_isolated_worker(self, run: MapRun, now: float) -> None:
        """Give the idle isolated worker a chunk of a map for which `needs_isolated_worker` is true."""
        self._assign(self._workers.isolated, self._next_isolated_chunk(run), now)

    def _next_isolated_chunk(self, run: MapRun) -> Chunk:
        if run.isolation_queue:
            return run.isolation_queue.popleft()
        ready = self._workers.count_ready()
        if run.retry_queue and not ready:
            return run.retry_queue.popleft()
        chunk = run.cut_chunk(ready + 1)
        assert chunk is not None
        return chunk

    def serve_master(self, run: MapRun) -> None:
        """Give the caller of `map` its next chunk, if it is free and may run one."""
        if run.master_chunk is not None or run.spec.isolation is not None:
            return
        chunk = None
        if run.master_queue:
            chunk = run.master_queue.popleft()
        elif self._master_has_time():
            chunk = run.cut_chunk(self._workers.count_ready() + 1)
        if chunk is not None:
            _log.debug("the master is given %s", chunk)
            chunk.state = ChunkState.RUNNING
            run.master_chunk = chunk
            self._actions.append(RunOnMaster(chunk))

    def serve_one_rank(self, run: MapRun, now: float) -> None:
        """Give a map that is for one rank to that rank, once it is idle."""
        if run.spec.rank is None or not run.unassigned:
            return
        worker = self._workers.by_rank[run.spec.rank]
        worker.has_own_work = True
        if _is_unreachable(worker, now):
            run.end_without_answer()
        elif worker.state is WorkerState.IDLE:
            chunk = run.cut_chunk(1)
            assert chunk is not None
            self._assign(worker, chunk, now)

    def serve_workers(self, run: MapRun, now: float) -> None:
        """Give each idle worker a retry, or else a new chunk."""
        if run.spec.rank is not None:
            return
        ranks = self._ranks_working_on(run)
        idle = self._workers.group(WorkerState.IDLE)
        while idle:
            chunk = run.retry_queue.popleft() if run.has_wanted(run.retry_queue) else run.cut_chunk(ranks)
            if chunk is None:
                return
            self._assign(self._workers.best_idle(), chunk, now)

    def prefetch(self, run: MapRun, now: float) -> None:
        """Give busy workers a second chunk, while the sizes allow it."""
        ranks = self._ranks_working_on(run)
        busy = self._workers.group(WorkerState.BUSY)
        while busy and run.allows_prefetch(ranks):
            worker = self._workers.newest(WorkerState.BUSY)
            chunk = run.cut_chunk(ranks) if worker.chunks[0].run is run else None
            if chunk is None:  # The worker still runs a chunk of a map that has ended.
                self._workers.set_state(worker, WorkerState.FULL)
            else:
                self._assign(worker, chunk, now)

    def _send_setup(self, worker: WorkerRecord, now: float) -> None:
        setup = self._workers.setup
        if worker.installation == setup.installation:
            setup = setup._replace(work=None, script=None)
        elif not worker.is_child:  # An MPI rank has run the script itself.
            setup = setup._replace(script=None)
        self._actions.append(Send(worker.rank, setup))
        worker.setup_version = setup.version
        worker.installation = setup.installation
        worker.busy_since = now
        worker.last_heard = now
        self._workers.set_state(worker, WorkerState.PREPARING)

    def _master_has_time(self) -> bool:
        return self._workers.count_ready() < MOST_WORKERS_BESIDE_MASTER

    def _ranks_working_on(self, run: MapRun) -> int:
        ready = self._workers.count_ready()
        return ready + 1 if run.spec.master_works else ready

    def _assign(self, worker: WorkerRecord, chunk: Chunk, now: float) -> None:
        _log.debug("%s is given %s", worker, chunk)
        run = chunk.run
        job, job_ref = self._job_for(worker, run)
        assignment = Assignment(chunk.start, chunk.stop, run.time_limit(chunk), job, job_ref)
        self._actions.append(Send(worker.rank, assignment))
        if not worker.chunks:
            worker.busy_since = now
            worker.last_heard = now
        chunk.state = ChunkState.RUNNING
        worker.chunks.append(chunk)
        self._workers.set_state_by_chunks(worker)

    def _job_for(self, worker: WorkerRecord, run: MapRun) -> tuple[bytes | None, JobRef | None]:
        """The `job` and `job_ref` of an assignment. A small job goes once to each worker, a large one to each node."""
        if worker.job_serial == run.serial:
            return None, None
        worker.job_serial = run.serial
        job_ref = run.spec.job_ref
        if job_ref is None:
            return run.spec.job, None
        node = worker.placement.node
        if self._slot_serials.get(node) == run.serial:
            return None, job_ref
        self._slot_serials[node] = run.serial
        if node == MASTER_NODE:
            self._actions.append(WriteJobSlot(job_ref, run.spec.job))
            return None, job_ref
        return run.spec.job, job_ref


def _is_unreachable(worker: WorkerRecord, now: float) -> bool:
    if worker.state is WorkerState.LATE:
        return now - worker.busy_since > ONE_RANK_SECONDS
    if worker.state is WorkerState.SILENT:
        return now - worker.last_heard > ONE_RANK_SECONDS
    return worker.state in (WorkerState.BROKEN, WorkerState.DEAD)
