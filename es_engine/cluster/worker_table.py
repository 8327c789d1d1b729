"""What the master knows of each worker, indexed by the worker's state.

STARTING --Ready--> STALE --WorkerSetup--> PREPARING --Ready--> IDLE <--Assignment, Answer--> BUSY, FULL
PREPARING --Broken--> BROKEN
a new setup:        IDLE, BROKEN --> STALE;  BUSY, FULL --> DRAINING --last Answer--> STALE
a chunk is late:    BUSY, FULL, DRAINING --> LATE, until an Answer
no heartbeat:       any state in AWAITED --> SILENT, until any message
Gone:               any state --> DEAD;  a child process is replaced, and is then STARTING
"""

import logging
from collections import OrderedDict, deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from enum import StrEnum, auto

from es_engine.cluster.chunks import Chunk
from es_engine.cluster.protocol import NO_SETUP, WorkerSetup
from es_engine.cluster.transport import ISOLATED_RANK, Placement, worker_name

_log = logging.getLogger(__name__)


class WorkerState(StrEnum):
    """Where a worker stands, as the master sees it. The module's docstring has the transitions."""

    STARTING = auto()  # It has not begun to serve.
    STALE = auto()  # It has no chunk, and waits for the newest setup.
    PREPARING = auto()  # It applies a setup.
    BROKEN = auto()  # Its setup failed.
    IDLE = auto()
    BUSY = auto()  # It runs one chunk, and may be sent its next.
    FULL = auto()  # It runs a chunk, and takes no more for now.
    DRAINING = auto()  # It finishes its chunks under an old setup.
    LATE = auto()  # It is alive, but its chunks take too long.
    SILENT = auto()  # Its heartbeats have stopped.
    DEAD = auto()

    def __str__(self) -> str:
        """The log writes a state as the manual does."""
        return self.name


WORKING = (WorkerState.BUSY, WorkerState.FULL, WorkerState.DRAINING, WorkerState.LATE)
AWAITED = (WorkerState.STARTING, WorkerState.PREPARING, *WORKING)  # A worker in these states owes a message.
_READY_SOON = (WorkerState.STARTING, WorkerState.STALE, WorkerState.PREPARING, WorkerState.DRAINING)


@dataclass(slots=True, eq=False)
class WorkerRecord:
    """The master's record of one worker. Times are those that the scheduler is given."""

    rank: int
    placement: Placement
    is_child: bool  # The master can kill and replace it.
    state: WorkerState = WorkerState.DEAD  # Change it only through `WorkerTable.set_state`.
    setup_version: int = 0  # of the last setup that it was sent
    installation: int = 0  # whose work function it holds
    job_serial: int = 0  # of the map whose job it holds
    chunks: deque[Chunk] = field(default_factory=deque)  # The first is running.
    busy_since: float = 0.0  # when it began its first chunk, or its setup
    last_heard: float = 0.0
    kill_at: float | None = None  # when a child is too far past the time limit of its chunk
    failed_starts: int = 0  # its deaths without a chunk, since its last answer
    has_own_work: bool = False  # Some map was for this rank alone, and more such maps are likely.

    def __str__(self) -> str:
        return worker_name(self.rank)


class WorkerTable:
    """All workers by rank, and by state. At first all are DEAD.

    The isolated worker has a record, but is in no state's group: it is given work by rules of its own.
    """

    def __init__(self, placements: list[Placement], are_children: bool) -> None:
        self.setup = NO_SETUP  # the newest
        self.by_rank = [WorkerRecord(rank, placement, are_children) for rank, placement in enumerate(placements)]
        self.isolated = self.by_rank[ISOLATED_RANK]
        self.isolated.is_child = True
        # These are ordered sets. Unlike a dict, an OrderedDict finds its last key at once after many removals.
        self._groups: dict[WorkerState, OrderedDict[WorkerRecord, None]] = {
            state: OrderedDict() for state in WorkerState
        }
        self._groups[WorkerState.DEAD].update(dict.fromkeys(self.by_rank[1:]))
        self._idle = self._groups[WorkerState.IDLE]
        self._busy = self._groups[WorkerState.BUSY]
        self._full = self._groups[WorkerState.FULL]

    def set_state(self, worker: WorkerRecord, state: WorkerState) -> None:
        _log.debug("%s: %s -> %s", worker, worker.state, state)
        if worker is not self.isolated:
            del self._groups[worker.state][worker]
            self._groups[state][worker] = None
        worker.state = state

    def set_state_by_chunks(self, worker: WorkerRecord) -> None:
        """Give a worker in good standing the state that its setup and its chunks imply."""
        chunks = worker.chunks
        if worker.setup_version != self.setup.version:
            state = WorkerState.DRAINING if chunks else WorkerState.STALE
        elif not chunks:
            state = WorkerState.IDLE
        elif len(chunks) == 1 and chunks[0].parent is None:  # Nothing is queued behind a copy, which may hang.
            state = WorkerState.BUSY
        else:
            state = WorkerState.FULL
        self.set_state(worker, state)

    def publish(self, setup: WorkerSetup) -> None:
        """Make this the setup that a worker needs before it gets another chunk."""
        for worker in self.by_rank:
            if worker.state in (WorkerState.IDLE, WorkerState.BROKEN):
                self.set_state(worker, WorkerState.STALE)
            elif worker.state in (WorkerState.BUSY, WorkerState.FULL):
                self.set_state(worker, WorkerState.DRAINING)
        self.setup = setup  # This comes last, because `Pool.usage` reads the version and then the states.

    def group(self, state: WorkerState) -> Collection[WorkerRecord]:
        """A live view of the workers in one state."""
        return self._groups[state]

    def in_states(self, states: Iterable[WorkerState]) -> list[WorkerRecord]:
        """The workers in any of these states, as a list that later changes leave alone."""
        workers: list[WorkerRecord] = []
        for state in states:
            workers.extend(self._groups[state])
        return workers

    def newest(self, state: WorkerState) -> WorkerRecord:
        """The worker that entered the state last. Of the idle ones, it is the most likely to be awake."""
        return next(reversed(self._groups[state]))

    def best_idle(self) -> WorkerRecord:
        """The newest idle worker. One with work of its own comes last, so that this work seldom has to wait."""
        free = (worker for worker in reversed(self._idle) if not worker.has_own_work)
        return next(free, self.newest(WorkerState.IDLE))

    def count_ready(self) -> int:
        """The workers that have the newest setup and answer in time."""
        return len(self._idle) + len(self._busy) + len(self._full)

    def count_lost(self) -> int:
        """The workers that are dead, or fell silent in the middle of a chunk."""
        silent = [worker for worker in self.in_states([WorkerState.SILENT]) if worker.chunks]
        return len(self._groups[WorkerState.DEAD]) + len(silent)

    def anyone_to_wait_for(self) -> bool:
        """Whether some worker is ready, or may soon be."""
        return self.count_ready() > 0 or any(self._groups[state] for state in _READY_SOON)

    def summary(self) -> str:
        """Such as "998 IDLE, 1 LATE, 1 DEAD"."""
        return ", ".join(f"{len(group)} {state}" for state, group in self._groups.items() if group) or "none"
