"""The master's second thread, which hands out work and watches the ranks.

It alone touches the link and the books. The main thread only queues calls for it, so an exception from a signal
handler, which can strike the main thread anywhere, leaves nothing half done.
"""

import pickle
import threading
import time
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any

from es_engine.cluster.failures import portable_error
from es_engine.cluster.jobs import Job, Piece, next_wanted
from es_engine.cluster.link import Link
from es_engine.cluster.messages import (
    Alive,
    Answer,
    Broken,
    Close,
    Expired,
    Gone,
    Left,
    Message,
    Missing,
    Ready,
    Setup,
    Snapshot,
    Task,
)
from es_engine.cluster.roster import SILENT_SECONDS, Roster, Seat
from es_engine.errors import UsageError

_PATROL_SECONDS = 0.1
_BUSY_NAP = 1e-3
MOST_RANKS_WITH_MASTER = 128  # beyond this, the master's share of the work is worth less than prompt answers


class Coordinator:
    """Runs from the opening of a pool to its close. Call its methods through `post`."""

    def __init__(self, link: Link, interrupt: Callable[[Job], None]) -> None:
        self.roster = Roster(link)
        self.busy_seconds = 0.0  # of the other ranks
        self.error: BaseException | None = None  # fails every map
        self.thread = threading.Thread(target=self._run, name="es-engine coordinator", daemon=True)
        self._link = link
        self._interrupt = interrupt
        self._calls: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._jobs: list[Job] = []
        self._attended: Job | None = None  # the master's main thread is waiting for it
        self._boards: dict[int, int] = {}  # the job last posted on each node
        self._error_is_final = False
        self._patrolled = time.monotonic()
        self._closed = False

    def post(self, method: Callable[..., None], *arguments: Any) -> None:
        """Have the coordinating thread make a call."""
        self._calls.put(partial(method, *arguments))
        self._link.bell.wake()

    def publish(self, setup: Setup) -> None:
        if setup.installation != self.roster.setup.installation:
            for job in self._jobs:
                job.finish(UsageError("a new worker was installed during this map; wait for its result first"))
            if not self._error_is_final:
                self.error = None
        self.roster.publish(setup)

    def begin(self, job: Job) -> None:
        self._jobs.append(job)
        if self.error is not None or not job.count:
            job.finish(self.error)
        elif job.pinned:
            for rank, piece in job.deal(len(self._link.places)).items():
                if self.roster.seats.get(rank) in self.roster.idle:
                    self._assign(self.roster.seats[rank], piece)
                else:
                    job.last_resorts.append(piece)
        if job.master_works:
            self.attend(job)

    def attend(self, job: Job) -> None:
        if self._attended is not None and self._attended is not job:
            self.cancel(self._attended)
        self._attended = job

    def cancel(self, job: Job) -> None:
        job.finish(UsageError("the map was cancelled, so it has no result"))

    def report(self, piece: Piece, conclude: Callable[[], None]) -> None:
        """Take in what became of a piece that was offered to the master."""
        piece.job.master_busy = False
        conclude()

    def close(self, message: Close, patience: float) -> None:
        """Tell every rank that the pool has closed, and give those that were serving some time to obey."""
        self._closed = True
        for job in self._jobs:
            self.cancel(job)
        link, seats = self._link, self.roster.seats
        for rank in seats:
            link.send(rank, message)
        awaited = {rank for rank, seat in seats.items() if not (seat.silent or rank in link.absent)}
        absent = set(seats)
        deadline = time.monotonic() + patience
        while awaited & absent and time.monotonic() < deadline:
            link.wait()
            absent -= {rank for rank, reply in link.receive() if isinstance(reply, Left | Gone)}
        link.absent |= absent

    def _run(self) -> None:
        while not self._closed:
            try:
                self._turn()
            except Exception as error:  # the thread must live on, to close the pool
                self._fail(portable_error(error, 0), final=True)
                time.sleep(_PATROL_SECONDS)
        self._link.release()

    def _turn(self) -> None:
        while not self._calls.empty():
            self._calls.get()()
            if self._closed:
                return
        for rank, message in self._link.receive():
            if seat := self.roster.seats.get(rank):
                self._hear(seat, message)
                self.roster.file(seat)
        self._patrol()
        self.roster.update_stale()
        self._jobs = [job for job in self._jobs if not job.finished]
        if self._attended is not None:
            self._offer_to_master(self._attended)
        for job in self._jobs:
            self._hand_out(job)
        if self._jobs:
            self._link.wait(_BUSY_NAP)
        else:
            self._link.wait()

    def _hear(self, seat: Seat, message: Message) -> None:
        seat.heard, seat.silent = time.monotonic(), False
        match message:
            case Answer():
                self._take_answer(seat, message)
            case Ready():
                self._link.absent.discard(seat.rank)
                seat.joined, seat.preparing = True, False
            case Broken(version, error):
                seat.preparing, seat.broken = False, True
                if version is None or seat.installation == self.roster.setup.installation:
                    self._fail(error, final=version is None)
            case Missing():
                piece = seat.pieces[0]
                self._link.send(seat.rank, Snapshot(None if piece.job.finished else piece.job.snapshot))
            case Expired():
                seat.pieces[0].job.expire(seat.pieces[0])
                self._repeat_work(seat)
            case Alive(wants_reply=True):
                self._link.send(seat.rank, Alive())
            case Gone():
                self.roster.remove(seat)
                for piece in seat.pieces:
                    piece.job.repeat(piece, dangerous=piece is seat.pieces[0])

    def _take_answer(self, seat: Seat, answer: Answer) -> None:
        piece = seat.pieces.popleft()
        seat.since, seat.late = seat.heard, False
        self.busy_seconds += answer.seconds
        if not piece.wanted:
            return
        job, error = piece.job, answer.error
        if answer.value is not None:
            job.cost.record(piece.items, answer.seconds, seat.rank)
            try:
                job.settle(piece, pickle.loads(answer.value))
            except Exception as unreadable:
                error = portable_error(unreadable, seat.rank)
        elif error is None:
            seat.job = 0
            job.repeat(piece)
        if error is not None:
            job.finish(error)
            self._interrupt(job)

    def _fail(self, error: BaseException, final: bool) -> None:
        self.error = self.error or error
        self._error_is_final |= final
        for job in self._jobs:
            job.finish(error)
            self._interrupt(job)

    def _patrol(self) -> None:
        now = time.monotonic()
        gap = now - self._patrolled
        if gap < _PATROL_SECONDS:
            return
        self._patrolled = now
        for seat in self.roster.seats.values():
            if seat.silent or (seat.joined and not seat.pieces and not seat.preparing):
                continue
            if gap > SILENT_SECONDS / 2:  # this thread was held up, perhaps with the whole job
                seat.heard, seat.since = min(now, seat.heard + gap), min(now, seat.since + gap)
            seat.silent = now - seat.heard > SILENT_SECONDS
            if seat.silent or (seat.pieces and seat.pieces[0].job.is_overdue(seat.pieces[0], now - seat.since)):
                self._repeat_work(seat)
                self.roster.file(seat)

    def _repeat_work(self, seat: Seat) -> None:
        seat.late = bool(seat.pieces)
        for piece in seat.pieces:
            if piece.original is None or seat.silent:  # an item that is slow on two live ranks is merely slow
                piece.job.repeat(piece)

    def _offer_to_master(self, job: Job) -> None:
        if job.finished:
            self._attended = None
        elif not job.master_busy:
            others = len(self.roster.ready)
            works = others < MOST_RANKS_WITH_MASTER if job.master_works else not self.roster.anyone_to_wait_for()
            piece = job.take(others + 1) if works else None
            piece = piece or next_wanted(job.last_resorts) or (None if others else next_wanted(job.retries))
            if piece is not None:
                job.master_busy = True
                job.offers.put(piece)

    def _hand_out(self, job: Job) -> None:
        roster = self.roster
        ranks = len(roster.ready) + job.master_works
        while roster.idle and (piece := next_wanted(job.retries) or job.take(ranks)):
            self._assign(next(reversed(roster.idle)), piece)
        # A retry needs an idle rank, and so does any other map.
        if len(self._jobs) == 1 and not job.retries:
            while roster.half_full and job.has_plenty(ranks):
                seat, _ = roster.half_full.popitem()
                if seat.pieces[0].job is job and (piece := job.take(ranks)):
                    self._assign(seat, piece)

    def _assign(self, seat: Seat, piece: Piece) -> None:
        job = piece.job
        snapshot, notice = None, None
        if seat.job != job.serial:
            seat.job, notice = job.serial, job.notice
            if notice is None:
                snapshot = job.snapshot
            elif self._boards.get(seat.node) != job.serial:
                self._boards[seat.node] = job.serial
                if seat.node == 0:
                    self._link.memory.post(notice, job.snapshot)
                else:
                    snapshot = job.snapshot
        self._link.send(seat.rank, Task(job.serial, piece.start, piece.stop, job.limit(piece), snapshot, notice))
        if not seat.pieces:
            seat.since = seat.heard = time.monotonic()
        seat.pieces.append(piece)
        self.roster.file(seat)
