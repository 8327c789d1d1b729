"""What the master knows of each other rank, and how it brings them up to date."""

import time
from collections import deque
from dataclasses import dataclass, field

from es_engine.cluster.jobs import Piece
from es_engine.cluster.link import Link
from es_engine.cluster.messages import Setup

SILENT_SECONDS = 3.0  # a busy rank reports every second
_LOADING_SECONDS = 2.0  # after this, a rank that is still preparing is taken to be waiting for something


@dataclass(slots=True, eq=False)
class Seat:
    """One rank."""

    rank: int
    node: int
    joined: bool = False
    version: int = 0  # of the last setup sent
    installation: int = 0
    preparing: bool = False
    broken: bool = False  # its last setup failed
    job: int = 0  # whose snapshot it holds
    pieces: deque[Piece] = field(default_factory=deque)  # the first is running
    since: float = 0.0  # when it began its first piece or its setup
    heard: float = field(default_factory=time.monotonic)
    late: bool = False  # its pieces were given to others too
    silent: bool = False


class Roster:
    """Sorts the ranks by what they can be given."""

    def __init__(self, link: Link) -> None:
        self.seats = {
            rank: Seat(rank, place.node) for rank, place in enumerate(link.places) if rank and rank not in link.gone
        }
        self.setup = Setup(0, [], {}, 0, None)
        self.ready: set[Seat] = set()  # up to date and in good standing
        self.idle: dict[Seat, None] = {}  # ready and without work; the last is the most likely to be awake
        self.half_full: dict[Seat, None] = {}  # ready and with one piece
        self._stale: dict[Seat, None] = {}
        self._preparing: dict[int, set[Seat]] = {place.node: set() for place in link.places}
        self._link = link

    def file(self, seat: Seat) -> None:
        """Call after any change to a seat."""
        self.ready.discard(seat)
        for group in (self.idle, self.half_full, self._stale):
            group.pop(seat, None)
        if seat.rank not in self.seats or not seat.joined or seat.preparing or seat.late or seat.silent:
            return
        if seat.version != self.setup.version:
            if not seat.pieces:
                self._stale[seat] = None
        elif not seat.broken and seat.installation:
            self.ready.add(seat)
            if not seat.pieces:
                self.idle[seat] = None
            elif len(seat.pieces) == 1 and seat.pieces[0].original is None:
                self.half_full[seat] = None

    def remove(self, seat: Seat) -> None:
        del self.seats[seat.rank]
        self.file(seat)

    def publish(self, setup: Setup) -> None:
        self.setup = setup
        for seat in self.seats.values():
            self.file(seat)

    def update_stale(self) -> None:
        """Send the setup to ranks that lack it, but to no more at once than their node has cores for.

        With more ranks than cores, their imports would otherwise starve the master.
        """
        if not self._stale:
            return
        now = time.monotonic()
        for group in self._preparing.values():
            group -= {seat for seat in group if not seat.preparing or now - seat.since > _LOADING_SECONDS}
        for seat in list(self._stale):
            cores = self._link.places[seat.rank].cores - (seat.node == 0)
            if len(self._preparing[seat.node]) < max(cores, 1):
                self._preparing[seat.node].add(seat)
                has_worker = seat.installation == self.setup.installation and not seat.broken
                self._link.send(seat.rank, self.setup._replace(worker=None) if has_worker else self.setup)
                seat.version, seat.installation = self.setup.version, self.setup.installation
                seat.preparing, seat.broken = True, False
                seat.since = seat.heard = now
                self.file(seat)

    def anyone_to_wait_for(self) -> bool:
        """Whether some rank is at work or may soon be."""
        return bool(self.ready) or any(
            not (seat.silent or seat.late or seat.rank in self._link.absent) for seat in list(self.seats.values())
        )
