"""The books of one map: which items are out, which are in, and what to do about those that a rank failed to run.

A range goes to one rank. If that rank is overdue, its items go one by one to a second rank, and the first answer wins.
Items that may have killed their rank go to the master's stand-in instead, which has the last word. A map that expects
such items is guarded: the stand-in takes every repeated item, and the master's own share too.
"""

import math
from collections import deque
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, NamedTuple

from es_engine.cluster.costs import RANGE_SECONDS, Cost
from es_engine.cluster.failures import LostItemError
from es_engine.cluster.interrupts import InterruptScope
from es_engine.cluster.messages import Notice

_MESSAGE_SECONDS = 50e-6  # of the master's time for one range
_SHORTEST_RANGE = 10 * _MESSAGE_SECONDS
_FEW_RANKS, _STEADY = 4, 0.25
_EVEN = 0.05
_OVERDUE_SECONDS, _OVERDUE_FACTOR = 3.0, 4


class Hole(NamedTuple):
    """Stands for the result of a lost item."""

    item: int


@dataclass(slots=True, eq=False)
class Piece:
    """A range given to one rank, or one item of such a range given to another."""

    job: "Job"
    start: int
    stop: int
    original: "Piece | None" = None
    settled: bool = False
    repeated: bool = False

    @property
    def items(self) -> int:
        return self.stop - self.start

    @property
    def wanted(self) -> bool:
        return not (self.job.finished or self.settled or (self.original and self.original.settled))


class Job:
    """One map. Only the coordinating thread changes it; the master's main thread reads `offers`, then the outcome."""

    def __init__(
        self, serial: int, snapshot: bytes, count: int, grain: int, cost: Cost, timeout: float | None, lenient: bool
    ) -> None:
        self.serial = serial
        self.snapshot = snapshot
        self.notice: Notice | None = None
        self.count = count
        self.grain = grain
        self.cost = cost
        self.timeout = timeout
        self.guarded = lenient or timeout is not None
        self.offers: SimpleQueue[Piece | None] = SimpleQueue()  # None ends the master's wait
        self.scope = InterruptScope()
        self.master_works = False
        self.pinned = False
        self.master_busy = False
        self.finished = False
        self.error: BaseException | None = None
        self.retries: deque[Piece] = deque()  # for a second rank
        self.last_resorts: deque[Piece] = deque()  # for the stand-in
        self._lenient = lenient  # a lost item leaves a hole, and is no error
        self._next = 0
        self._parts: dict[int, Any] = {}
        self._missing = count

    @property
    def unassigned(self) -> int:
        return self.count - self._next

    def parts(self) -> list[Any]:
        """The results in index order."""
        return [self._parts[start] for start in sorted(self._parts)]

    def take(self, ranks: int) -> Piece | None:
        """Cut the next range: a quarter of a fair share of what is left, so that even a slow one ends in time."""
        if not self.unassigned:
            return None
        longest = max(RANGE_SECONDS, ranks * _SHORTEST_RANGE)  # a large job needs fewer messages from each rank
        # With few ranks, each range's messages take a visible part of the cores, so steady items go by halves.
        parts = 2 if ranks <= _FEW_RANKS and self.cost.scatter < _STEADY else 4
        share = self.unassigned // (parts * ranks)
        items = min(max(share, self._fewest(ranks)), self.cost.items_in(longest, self.grain))
        start = self._next
        self._next = min(self.count, start + max(self.grain, items - items % self.grain))
        return Piece(self, start, self._next)

    def deal(self, ranks: int) -> dict[int, Piece]:
        """Cut all items into one range for each rank, as far as they go."""
        grains = -(-self.count // self.grain)
        ends = [min(self.count, -(-grains * rank // ranks) * self.grain) for rank in range(ranks + 1)]
        self._next = self.count
        return {rank: Piece(self, ends[rank], ends[rank + 1]) for rank in range(ranks) if ends[rank] < ends[rank + 1]}

    def has_plenty(self, ranks: int) -> bool:
        """Whether a rank may hold a second range, to start without waiting, at no risk of finishing last."""
        is_brief = 0 < self.cost.per_item * self.grain < 2 * RANGE_SECONDS
        # Ranks finish even items in the order in which they began them, and in bursts that keep the master busy.
        return is_brief and (self.cost.scatter < _EVEN or self.unassigned >= 4 * ranks * self._fewest(ranks))

    def _fewest(self, ranks: int) -> int:
        """The items of the shortest range that is worth its messages."""
        # With work W in ranges of length r, the master needs W/r messages and the last range ends r late.
        balance = math.sqrt(self.cost.per_item * self.count * _MESSAGE_SECONDS)
        return self.cost.items_in(max(_SHORTEST_RANGE, min(balance, ranks * _MESSAGE_SECONDS)), self.grain)

    def limit(self, piece: Piece) -> float | None:
        """The seconds after which a rank should give a piece up."""
        if self.timeout is None:
            return None
        if piece.items <= self.grain:
            return self.timeout * piece.items
        return self.timeout * self.grain + 2 * self.cost.per_item * piece.items

    def is_overdue(self, piece: Piece, seconds: float) -> bool:
        """Whether a piece has run for much longer than any before it."""
        usual = max(self.cost.longest, self.cost.per_item * piece.items)
        return self.cost.measured > 0 and seconds > max(_OVERDUE_SECONDS, _OVERDUE_FACTOR * usual)

    def settle(self, piece: Piece, value: Any) -> None:
        """Take a piece's result, unless another rank was first."""
        if not piece.wanted:
            return
        if piece.repeated and piece.original is None:
            for index in range(piece.start, piece.stop):
                if index in self._parts:
                    del self._parts[index]
                    self._missing += 1
        piece.settled = True
        self._parts[piece.start] = value
        self._missing -= piece.items
        if not self._missing:
            self.finish()

    def repeat(self, piece: Piece, dangerous: bool = False) -> None:
        """Have a piece run elsewhere as well."""
        if piece.repeated or not piece.wanted:
            return
        piece.repeated = True
        if piece.original is None:
            queue = self.last_resorts if dangerous or self.guarded else self.retries
            queue.extend(Piece(self, index, index + 1, piece) for index in range(piece.start, piece.stop))
        else:
            self.last_resorts.append(piece)

    def expire(self, piece: Piece) -> None:
        """A piece has passed its time limit."""
        if piece.items == 1:
            self.lose(piece, f"took more than its limit of {self.timeout:g} s")
        else:
            self.repeat(piece)

    def bury(self, piece: Piece) -> None:
        """The stand-in died while it ran a piece."""
        if piece.original is None:
            self.repeat(piece, dangerous=True)
        else:
            self.lose(piece, "was run again in a process of its own, and killed it")

    def lose(self, piece: Piece, cause: str) -> None:
        """Give up on a piece of one item."""
        if self._lenient:
            self.settle(piece, Hole(piece.start))
        elif piece.wanted:
            self.finish(LostItemError(f"item {piece.start} {cause}", piece.start))

    def finish(self, error: BaseException | None = None) -> None:
        if not self.finished:
            self.error = error
            self.finished = True
            self.offers.put(None)


def next_wanted(pieces: deque[Piece]) -> Piece | None:
    """Take the first piece whose result is still missing."""
    while pieces:
        piece = pieces.popleft()
        if piece.wanted:
            return piece
    return None
