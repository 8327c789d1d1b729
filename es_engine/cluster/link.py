"""Messages between the master and the other ranks. No call here blocks on another rank, except at start-up."""

import os
import pickle
import time
from abc import ABC, abstractmethod
from collections import Counter, deque
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

from es_engine.cluster.bell import Bell, is_silenced
from es_engine.cluster.memory import NodeMemory
from es_engine.cluster.messages import Alive, Bye, Finalize, Gone, Left, Message

_SHORTEST_NAP, _LONGEST_NAP = 50e-6, 10e-3
_NAP_WITH_BELL = 50e-3
_TRANSFER_NAP, _TRANSFER_SECONDS = 1e-3, 5.0  # a long message moves only while both ends keep calling MPI
_KNOCK_SECONDS = 0.25
_TAGS = 32767  # the least that MPI guarantees


class Place(NamedTuple):
    """Where a rank runs."""

    node: int  # the lowest rank that shares its memory
    cores: int  # that the node's ranks may use between them


class Link(ABC):
    """A rank's connection to the job. It outlives a pool, so that the next one needs no collective."""

    rank = 0
    usr1_means_fault = False
    runs_users_program = True  # on the other ranks

    def __init__(self, bell: Bell, memory: NodeMemory, places: list[Place]) -> None:
        self.bell = bell
        self.memory = memory
        self.places = places  # by rank
        self.gone: set[int] = set()  # dead, or at the end of their program
        self.absent: set[int] = set()  # did not obey the last `Close`, so far
        self.in_use = False
        self.arena_end = 0
        self.serials = count(1)

    @property
    def ranks_per_node(self) -> list[int]:
        return list(Counter(place.node for place in self.places).values())

    @abstractmethod
    def send(self, rank: int, message: Message) -> None:
        """Start to send. Messages to one rank arrive in order."""

    @abstractmethod
    def receive(self) -> list[tuple[int, Message]]:
        """Return what has arrived, with each sender."""

    @abstractmethod
    def wait(self, longest: float = _LONGEST_NAP) -> None:
        """Sleep until a message may have arrived. One that cannot ring the bell waits at most `longest` seconds."""

    @abstractmethod
    def release(self) -> None:
        """The pool that used the link has closed."""


class _Card(NamedTuple):
    """What a rank tells its neighbours at start-up."""

    rank: int
    pid: int
    bell: bytes
    cores: set[int]
    paths: list[str]


class MpiLink(Link):
    """A link over a private copy of a communicator. One thread at a time may use it."""

    def __init__(self, mpi: Any, comm: Any) -> None:
        self.mpi = mpi
        self.comm, request = comm.Idup()
        while not request.Test():  # a blocking call would spin until the last rank arrives
            time.sleep(2e-3)
        self.comm.Set_errhandler(mpi.ERRORS_RETURN)
        self.rank, self.size = self.comm.Get_rank(), self.comm.Get_size()
        bell = Bell()
        memory, place, cards = self._meet_neighbours(bell)
        super().__init__(bell, memory, self.comm.allgather(place))
        memory.hide()
        self.neighbours = {card.rank: card for card in cards if card.rank != self.rank}
        self.finished: set[int] = set()  # ranks that said `Bye`
        self.status: int | None = None  # with which the job must end promptly
        self.noted_status = 0
        self._all_ring = len(self.neighbours) == self.size - 1 if self.rank == 0 else 0 in self.neighbours
        self._session = 0  # counts pools, and tags their messages
        self._early: list[tuple[int, int, Message]] = []
        self._inbox: list[tuple[int, Message]] = []
        self._sending: list[tuple[int, Any]] = []
        self._arriving: dict[int, deque[tuple[Any, bytearray, int]]] = {}
        self._broken: set[int] = set()  # ranks with which a transfer failed
        self._envelope = mpi.Status()
        self._active = self._knocked = time.monotonic()
        self._rung = False

    def _meet_neighbours(self, bell: Bell) -> tuple[NodeMemory, Place, list[_Card]]:
        node = self.comm.Split_type(self.mpi.COMM_TYPE_SHARED)
        own = NodeMemory.create()
        own.mark(bell.name)
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
        cards: list[_Card] = node.allgather(_Card(self.rank, os.getpid(), bell.name, cores, own.paths))
        node.Free()
        first = cards[0]
        shared = None if first.rank == self.rank else NodeMemory.attach(first.paths, first.bell)
        if shared is not None:
            own.hide()
        place = Place(first.rank if shared else self.rank, len(set().union(*(card.cores for card in cards))))
        return shared or own, place, [card for card in cards if not is_silenced(card.bell)]

    def send(self, rank: int, message: Message) -> None:
        if rank in self.gone and rank not in self.finished:
            return
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        try:
            request = self.comm.Isend(data, rank, self._session % _TAGS)
        except self.mpi.Exception:
            self._lose(rank)
            return
        if not self._is_complete(rank, request):
            self._sending.append((rank, request))
        if rank in self.neighbours:
            self.bell.ring(self.neighbours[rank].bell)
        self._active = time.monotonic()

    def receive(self) -> list[tuple[int, Message]]:
        self._probe()
        for rank, queue in list(self._arriving.items()):
            while queue and self._is_complete(rank, queue[0][0]):
                _, data, tag = queue.popleft()
                if rank not in self._broken:
                    self._deliver(rank, tag, pickle.loads(data))
            if not queue:
                del self._arriving[rank]
        self._sending = [(rank, request) for rank, request in self._sending if not self._is_complete(rank, request)]
        self._knock()
        arrived, self._inbox = self._inbox, []
        if arrived:
            self._active, self._rung = time.monotonic(), False
        return arrived

    def wait(self, longest: float = _LONGEST_NAP) -> None:
        quiet = time.monotonic() - self._active
        moving = bool(self._sending or self._arriving) and quiet < _TRANSFER_SECONDS
        if self._all_ring and not moving and not (self._rung and quiet < _NAP_WITH_BELL):
            nap = _NAP_WITH_BELL
        else:
            nap = min(max(quiet / 10, _SHORTEST_NAP), _TRANSFER_NAP if moving else longest)
        if not self._inbox and self.bell.sleep(nap):
            self._active, self._rung = time.monotonic(), True

    def release(self) -> None:
        self._session += 1
        early, self._early = self._early, []
        for rank, tag, message in early:
            self._deliver(rank, tag, message)
        self.in_use = False

    def is_alive_nearby(self, rank: int) -> bool:
        """Whether a neighbour's process exists, and shares this one's memory."""
        return self.places[rank].node == self.places[self.rank].node and not is_silenced(self.neighbours[rank].bell)

    def _probe(self) -> None:
        misses = 0
        while misses < 2:  # the first probe may only bring the message in
            try:
                found = self.comm.Improbe(status=self._envelope)
                if found is not None:
                    data = bytearray(self._envelope.Get_count())
                    queue = self._arriving.setdefault(self._envelope.Get_source(), deque())
                    queue.append((found.Irecv(data), data, self._envelope.Get_tag()))
                    continue
            except self.mpi.Exception:
                self._acknowledge_failures()
            misses += 1

    def _deliver(self, rank: int, tag: int, message: Message) -> None:
        if isinstance(message, Left):
            self.absent.discard(rank)
        ahead = (tag - self._session) % _TAGS
        if isinstance(message, Gone):
            self._lose(message.rank)
        elif isinstance(message, Bye):
            self.finished.add(rank)
            self._lose(rank)
        elif ahead == 0 or isinstance(message, Finalize | Alive):
            self._inbox.append((rank, message))
        elif ahead < _TAGS // 2:
            self._early.append((rank, tag, message))

    def _is_complete(self, rank: int, request: Any) -> bool:
        try:
            return bool(request.Test())
        except self.mpi.Exception:
            self._broken.add(rank)
            self._lose(rank)
            return True

    def _acknowledge_failures(self) -> None:
        """Learn which ranks a fault-tolerant MPI has lost. Until then, it fails every probe."""
        with suppress(NotImplementedError, self.mpi.Exception):
            self.comm.Ack_failed()
            for rank in self.comm.Get_failed().Translate_ranks(None, self.comm.Get_group()):
                self._lose(rank)

    def _knock(self) -> None:
        """Look for dead neighbours: the master for all of its own, and any other rank for the master or the next."""
        now = time.monotonic()
        if now - self._knocked < _KNOCK_SECONDS:
            return
        self._knocked = now
        watched = [rank for rank in self.neighbours if rank not in self.gone]
        if self.rank != 0:
            watched = sorted(watched, key=lambda rank: (rank != 0, (rank - self.rank) % self.size))[:1]
        for rank in watched:
            if is_silenced(self.neighbours[rank].bell):
                self._lose(rank)

    def _lose(self, rank: int) -> None:
        if rank not in self.gone:
            self.gone.add(rank)
            self._inbox.append((rank, Gone(rank)))
            if self.rank != 0 and rank != 0:
                self.send(0, Gone(rank))
