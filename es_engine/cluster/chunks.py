"""The chunks of one map: which items are out, which are in, and what becomes of those that a worker failed to run.

    QUEUED -> RUNNING -> DONE     It was answered.
              RUNNING -> COPIED   Its worker is late, silent or dead, so each item is queued again as its own chunk.
              COPIED  -> DONE     Its worker answered after all. The first answer wins.
              RUNNING -> LOST     Its one item passed the time limit, or killed the isolated worker.

A copy goes to another worker as a retry. It goes to the isolated worker, a child process of the master, if it may have
killed its worker, if it is the copy of a retry, or if the map asked for `Isolation`.
"""

import logging
from collections import deque
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any, NamedTuple

from es_engine.cluster.chunk_sizes import CostEstimate, GuidedSizes
from es_engine.cluster.failures import LostItemError, RankError
from es_engine.cluster.pool import Expensive, Isolation
from es_engine.cluster.protocol import JobRef

_log = logging.getLogger(__name__)

# A chunk is late once it has run for this long, and for so many times as long as any chunk before it.
_LATE_SECONDS = 3.0
_LATE_FACTOR = 4
# A worker also falls silent in a call that holds the GIL. An expensive item is copied only after this much silence, and
# after `_LATE_FACTOR` times the longest chunk so far. If no chunk has ended yet, nothing says what is long.
_SILENT_SECONDS_OF_EXPENSIVE = 30.0
_SILENT_SECONDS_OF_UNKNOWN = 3600.0
ONE_RANK_SECONDS = 30.0  # for which a map that only one rank can run waits, while that rank is late or silent
# Expensive items go one by one, unless so many have shown that they are quick. A chunk is then still very short.
_QUICK_ITEMS = 200
_LONGEST_QUICK_SECONDS = 1.0
_QUICK_CHUNK_SECONDS = 0.01


class ChunkState(StrEnum):
    """Where a chunk stands. The module's docstring has the transitions."""

    QUEUED = auto()
    RUNNING = auto()
    COPIED = auto()
    DONE = auto()
    LOST = auto()


class LostItem(NamedTuple):
    """Takes the place of the result of a lost item."""

    item: int


@dataclass(slots=True, eq=False)
class Chunk:
    """A range of items that goes to one worker. A copy has one item, and a `parent` that it was copied from."""

    run: "MapRun"
    start: int
    stop: int
    parent: "Chunk | None" = None
    state: ChunkState = ChunkState.QUEUED

    @property
    def items(self) -> int:
        return self.stop - self.start

    def __str__(self) -> str:
        kind = "chunk" if self.parent is None else "copy"
        return f"{kind} {self.start}:{self.stop} of map {self.run.serial}"


@dataclass(frozen=True)
class MapSpec:
    """What the caller of a map asked for."""

    job: bytes  # pickled
    job_ref: JobRef | None  # for a job that is large enough to go through each node's job slot
    count: int
    grain: int = 1
    isolation: Isolation | None = None
    master_works: bool = False  # true for `map` and `start`, false for `submit`
    pinned: bool = False
    is_ahead: bool = False  # true for `start`: the master takes part only once it waits for the map
    expensive: Expensive | None = None
    rank: int | None = None  # for `submit_to`: the only rank that may run the map's one item


class MapRun:
    """The progress of one map. Only the scheduler changes it. Other threads read the outcome once it has ended."""

    def __init__(self, serial: int, spec: MapSpec, cost: CostEstimate) -> None:
        self.serial = serial
        self.spec = spec
        self.cost = cost
        self.began = 0.0
        self.ended = False
        self.error: BaseException | None = None
        self.unassigned = spec.count  # the items that are in no chunk yet, which are the last ones
        self.unanswered = spec.count
        self.retry_queue: deque[Chunk] = deque()
        self.isolation_queue: deque[Chunk] = deque()
        self.master_queue: deque[Chunk] = deque()  # the parts of a pinned map that no other rank could take
        self.master_chunk: Chunk | None = None  # what the master is running
        self._sizes = GuidedSizes(cost, spec.count, spec.grain, overlaps=spec.is_ahead)
        self._timeout = spec.isolation.timeout if spec.isolation else None
        self._results: dict[int, Any] = {}  # by the first item of the chunk
        expensive = spec.expensive or Expensive(may_repeat=True)
        self.may_repeat = expensive.may_repeat
        self.new_results: list[Any] | None = None if expensive.on_result is None else []  # not yet delivered
        # A chunk of several items that passes its time limit is run again, the finished items too.
        self._keeps_chunks_short = self.new_results is not None or not (self.may_repeat or self._timeout is None)

    def results(self) -> list[Any]:
        """The results of the chunks, in the order of their items."""
        return [self._results[start] for start in sorted(self._results)]

    def cut_chunk(self, ranks: int) -> Chunk | None:
        """Make the next chunk of unassigned items, when so many ranks work on the map."""
        if not self.unassigned:
            return None
        start = self.spec.count - self.unassigned
        items = min(self.unassigned, self._sizes.next_size(self.unassigned, ranks))
        if self._goes_one_by_one():
            items = min(items, self.spec.grain)
        elif self._keeps_chunks_short:
            items = min(items, self.cost.items_in(_QUICK_CHUNK_SECONDS, self.spec.grain))
        self.unassigned -= items
        return Chunk(self, start, start + items)

    def cut_pinned_chunks(self, ranks: int) -> dict[int, Chunk]:
        """Make one chunk for each rank, as far as the items go."""
        boundaries = self._sizes.equal_parts(ranks)
        self.unassigned = 0
        chunks = {rank: Chunk(self, boundaries[rank], boundaries[rank + 1]) for rank in range(ranks)}
        return {rank: chunk for rank, chunk in chunks.items() if chunk.items}

    def allows_prefetch(self, ranks: int) -> bool:
        """Whether a busy worker may be given its next chunk now."""
        if self.spec.rank is not None:
            return False
        if self._goes_one_by_one() or self.spec.is_ahead:  # A chunk that waits behind a long one would delay the map.
            return False
        return self.unassigned > 0 and self._sizes.allows_prefetch(self.unassigned, ranks)

    def _goes_one_by_one(self) -> bool:
        are_quick = (
            self.cost.items_measured >= _QUICK_ITEMS and self.cost.longest_chunk_seconds < _LONGEST_QUICK_SECONDS
        )
        return self._keeps_chunks_short and not are_quick

    def wants(self, chunk: Chunk) -> bool:
        """Whether an answer to the chunk would still be used."""
        if self.ended or chunk.state is ChunkState.DONE:
            return False
        if chunk.start in self._results and chunk.items == 1:  # A copy was first, or the item is lost.
            return False
        return chunk.parent is None or self.wants(chunk.parent)

    def has_wanted(self, queue: deque[Chunk]) -> bool:
        """Whether one of the map's queues holds a wanted chunk. If so, that chunk is now the first."""
        while queue and not self.wants(queue[0]):
            queue.popleft()
        return bool(queue)

    def time_limit(self, chunk: Chunk) -> float | None:
        """The seconds after which a worker should give the chunk up."""
        if self._timeout is None:
            return None
        if chunk.items <= self.spec.grain:
            return self._timeout * chunk.items
        # One item that hangs should not get the limits of all. This allows one slow grain, and twice the usual time.
        return self._timeout * self.spec.grain + 2 * self.cost.item_seconds * chunk.items

    def is_late(self, chunk: Chunk, seconds: float) -> bool:
        """Whether a chunk that has run for `seconds` takes much longer than any before it."""
        if not self.cost.items_measured or not self.may_repeat:
            return False
        usual_seconds = max(self.cost.longest_chunk_seconds, self.cost.item_seconds * chunk.items)
        return seconds > max(_LATE_SECONDS, _LATE_FACTOR * usual_seconds)

    def gives_up_after(self, chunk: Chunk, silent_seconds: float) -> bool:
        """Whether to copy the chunk of a worker that has been silent for so long."""
        if self.may_repeat:
            return True
        if self.spec.rank is not None:
            return silent_seconds > ONE_RANK_SECONDS
        time_limit = self.time_limit(chunk)
        if time_limit is not None:
            return silent_seconds > time_limit + _LATE_SECONDS  # by when a child process has been killed
        if not self.cost.items_measured:
            return silent_seconds > _SILENT_SECONDS_OF_UNKNOWN
        return silent_seconds > max(_SILENT_SECONDS_OF_EXPENSIVE, _LATE_FACTOR * self.cost.longest_chunk_seconds)

    def complete(self, chunk: Chunk, value: Any) -> None:
        """Take a chunk's result, unless another worker was first."""
        if not self.wants(chunk):
            return
        if chunk.state is ChunkState.COPIED:
            self._drop_results_of_copies(chunk)
        chunk.state = ChunkState.DONE
        self._record(chunk, value)

    def copy(self, chunk: Chunk, suspect: bool = False) -> None:
        """Have a chunk's items run elsewhere as well. A `suspect` chunk may have killed its worker."""
        if chunk.state is ChunkState.COPIED or not self.wants(chunk):
            return
        if self.spec.rank is not None:
            self.end_without_answer()
            return
        chunk.state = ChunkState.COPIED
        copies = [Chunk(self, index, index + 1, parent=chunk) for index in range(chunk.start, chunk.stop)]
        if suspect or chunk.parent is not None or self.spec.isolation is not None:
            _log.info("%s will run again, item by item, on the isolated worker", chunk)
            self.isolation_queue.extend(copies)
        else:
            _log.info("%s will be retried, item by item, on other workers", chunk)
            self.retry_queue.extend(copies)

    def on_expired(self, chunk: Chunk) -> None:
        """A chunk has passed its time limit. With several items, it is not yet known which one is at fault."""
        if chunk.items == 1:
            self._lose(chunk, f"took more than its limit of {self._timeout:g} s")
        else:
            self.copy(chunk)

    def on_isolated_crash(self, chunk: Chunk) -> None:
        """The isolated worker died while it ran a chunk. An item is lost only at its second attempt."""
        if chunk.parent is None:
            self.copy(chunk, suspect=True)
        else:
            self._lose(chunk, "crashed its process, and did so again when it was run alone")

    def end(self, error: BaseException | None = None) -> None:
        """End the map. A second call does nothing."""
        if not self.ended:
            self.error = error
            self.ended = True

    def end_without_answer(self) -> None:
        """End a map that is for one rank, which cannot run it."""
        self.end(RankError(f"rank {self.spec.rank} does not answer"))

    def _drop_results_of_copies(self, chunk: Chunk) -> None:
        """The result of a range cannot be split, so it replaces those of its single items."""
        for index in range(chunk.start, chunk.stop):
            if index in self._results:
                del self._results[index]
                self.unanswered += 1

    def _lose(self, chunk: Chunk, cause: str) -> None:
        if not self.wants(chunk):
            return
        _log.warning("item %d of map %d is lost: it %s", chunk.start, self.serial, cause)
        chunk.state = ChunkState.LOST
        isolation = self.spec.isolation
        if isolation is not None and isolation.on_lost is not None:
            self._record(chunk, LostItem(chunk.start))
        else:
            self.end(LostItemError(chunk.start, f"item {chunk.start}", cause))

    def _record(self, chunk: Chunk, value: Any) -> None:
        self._results[chunk.start] = value
        if self.new_results is not None:
            self.new_results.append(value)
        self.unanswered -= chunk.items
        if not self.unanswered:
            self.end()
