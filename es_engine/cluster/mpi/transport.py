"""Messages between the master and the other ranks, over MPI. No call blocks on another rank, except at start-up."""

import os
import pickle
import time
from collections import deque
from typing import Any, NamedTuple

from es_engine.cluster.memory import NodeMemory
from es_engine.cluster.mpi import quirks
from es_engine.cluster.protocol import Bye, Finalize, Gone, Heartbeat, Left, Message, Ready
from es_engine.cluster.transport import NAP_SECONDS, Placement, Transport, usable_cores
from es_engine.cluster.wakeup import Wakeup, is_dead

# A rank that a sender cannot wake sleeps between probes: for a tenth of the time since its last message, within these.
_SHORTEST_NAP_SECONDS = 50e-6
_LONGEST_EAGER_NAP_SECONDS = 1e-3
_LONGEST_NAP_SECONDS = 10e-3
# A long message moves only while both ends keep calling MPI. After this long, the other end is taken to be stopped.
_TRANSFER_SECONDS = 5.0
_LIVENESS_SECONDS = 0.25  # between two looks for dead neighbours
_JOIN_POLL_SECONDS = 2e-3
_TAGS = 32767  # the least that MPI guarantees


class Neighbour(NamedTuple):
    """What a rank tells the other ranks of its node at start-up."""

    rank: int
    pid: int
    wakeup_address: bytes
    cores: set[int]
    memory_paths: list[str]


class _Incoming(NamedTuple):
    """A message whose transfer has begun."""

    request: Any
    buffer: bytearray
    tag: int


class MpiTransport(Transport):
    """A transport over a private copy of a communicator. It outlives a pool, so that the next needs no collective.

    A message's tag is the number of its pool. A rank keeps the messages of a pool that it has yet to open, and drops
    those of one that it has closed.
    """

    def __init__(self, mpi: Any, comm: Any) -> None:
        self.mpi = mpi
        self.comm = _duplicate(comm)
        self.comm.Set_errhandler(mpi.ERRORS_RETURN)
        self.rank: int = self.comm.Get_rank()
        self.size: int = self.comm.Get_size()
        self.usr1_means_fault = quirks.announces_deaths()
        self.in_use = False  # by a pool
        self.finished: set[int] = set()  # the ranks that have said `Bye`
        self.may_finalize = False  # The master has said `Finalize`. A rank that was cut off hears that in a pool.
        self.neighbours: dict[int, Neighbour] = {}  # the other ranks of the node, as far as this one can wake them

        wakeup = Wakeup()
        memory, placement = self._meet_neighbours(wakeup)
        super().__init__(wakeup, memory, self.comm.allgather(placement))
        memory.unlink()  # After that collective, every neighbour has attached.
        if self.rank == 0:
            self._every_sender_wakes = len(self.neighbours) == self.size - 1
        else:
            self._every_sender_wakes = 0 in self.neighbours

        self._send_to_other_node = self.comm.Issend if quirks.sends_synchronously() else self.comm.Isend
        self._pool_number = 0
        self._inbox: list[tuple[int, Message]] = []
        self._for_later_pools: list[tuple[int, int, Message]] = []  # each with its sender and tag
        self._outgoing: list[tuple[int, Any]] = []  # requests, each with its receiver
        self._incoming: dict[int, deque[_Incoming]] = {}  # by sender
        self._failed_transfers: set[int] = set()  # ranks
        self._status = mpi.Status()
        self._last_activity = time.monotonic()
        self._last_liveness_probe = self._last_activity
        self._message_announced = False  # A neighbour woke this rank, and its message has not arrived yet.

    def _meet_neighbours(self, wakeup: Wakeup) -> tuple[NodeMemory, Placement]:
        """Fill `neighbours`, and attach to the memory of the node's first rank if this process can reach it."""
        memory = NodeMemory.create()
        memory.write_token(wakeup.address)
        node_comm = self.comm.Split_type(self.mpi.COMM_TYPE_SHARED)
        introduction = Neighbour(self.rank, os.getpid(), wakeup.address, usable_cores(), memory.paths)
        node_ranks: list[Neighbour] = node_comm.allgather(introduction)
        node_comm.Free()

        cores: set[int] = set()
        for neighbour in node_ranks:
            cores |= neighbour.cores
            if neighbour.rank != self.rank and not is_dead(neighbour.wakeup_address):
                self.neighbours[neighbour.rank] = neighbour

        first = node_ranks[0]
        if first.rank != self.rank:
            shared = NodeMemory.attach(first.memory_paths, first.wakeup_address)
            if shared is not None:
                memory.unlink()
                return shared, Placement(first.rank, len(cores))
        return memory, Placement(self.rank, len(cores))

    def send(self, rank: int, message: Message) -> None:
        if rank in self.gone and rank not in self.finished:
            return
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        start_send = self.comm.Isend if rank in self.neighbours else self._send_to_other_node
        try:
            request = start_send(data, rank, self._pool_number % _TAGS)
        except self.mpi.Exception:
            self._mark_gone(rank)
            return
        if not self._is_complete(rank, request):
            self._outgoing.append((rank, request))
        if rank in self.neighbours:
            self.wakeup.wake_process(self.neighbours[rank].wakeup_address)
        self._last_activity = time.monotonic()

    def receive(self) -> list[tuple[int, Message]]:
        self._start_receives()
        self._finish_receives()
        self._outgoing = [(rank, request) for rank, request in self._outgoing if not self._is_complete(rank, request)]
        self._probe_liveness()
        arrived = self._inbox
        self._inbox = []
        if arrived:
            self._last_activity = time.monotonic()
            self._message_announced = False
        return arrived

    def wait(self, eager: bool = False) -> None:
        if self._inbox:
            return
        woken_by_neighbour = self.wakeup.sleep(self._nap_seconds(eager))
        if woken_by_neighbour:
            self._last_activity = time.monotonic()
            self._message_announced = True

    def release(self) -> None:
        self._pool_number += 1
        kept = self._for_later_pools
        self._for_later_pools = []
        for rank, tag, message in kept:
            self._deliver(rank, tag, message)
        self.in_use = False

    def live_neighbour_pids(self) -> dict[int, int]:
        """The process ids of the neighbours that exist, by rank."""
        pids = {}
        for rank, neighbour in self.neighbours.items():
            # A neighbour that does not share the memory may be in a container with process ids of its own.
            shares_memory = self.placements[rank].node == self.placements[self.rank].node
            if shares_memory and not is_dead(neighbour.wakeup_address):
                pids[rank] = neighbour.pid
        return pids

    def _nap_seconds(self, eager: bool) -> float:
        quiet_seconds = time.monotonic() - self._last_activity
        is_transferring = bool(self._outgoing or self._incoming) and quiet_seconds < _TRANSFER_SECONDS
        expects_message = self._message_announced and quiet_seconds < NAP_SECONDS
        if self._every_sender_wakes and not is_transferring and not expects_message:
            return NAP_SECONDS
        longest = _LONGEST_EAGER_NAP_SECONDS if eager or is_transferring else _LONGEST_NAP_SECONDS
        return min(max(quiet_seconds / 10, _SHORTEST_NAP_SECONDS), longest)

    def _start_receives(self) -> None:
        empty_probes = 0
        while empty_probes < quirks.PROBES_BEFORE_SLEEP:
            if not self._start_receive():
                empty_probes += 1

    def _start_receive(self) -> bool:
        """Begin the transfer of one message, and return whether there was one."""
        try:
            found = self.comm.Improbe(status=self._status)
            if found is None:
                return False
            buffer = bytearray(self._status.Get_count())
            incoming = _Incoming(found.Irecv(buffer), buffer, self._status.Get_tag())
        except self.mpi.Exception:
            for rank in quirks.acknowledge_failures(self.mpi, self.comm):
                self._mark_gone(rank)
            return False
        self._incoming.setdefault(self._status.Get_source(), deque()).append(incoming)
        return True

    def _finish_receives(self) -> None:
        for rank, queue in list(self._incoming.items()):
            while queue and self._is_complete(rank, queue[0].request):
                incoming = queue.popleft()
                if rank not in self._failed_transfers:
                    self._deliver(rank, incoming.tag, pickle.loads(incoming.buffer))
            if not queue:
                del self._incoming[rank]

    def _deliver(self, rank: int, tag: int, message: Message) -> None:
        if isinstance(message, Gone):
            self._mark_gone(message.rank)
            return
        if isinstance(message, Bye):
            self.finished.add(rank)
            self._mark_gone(rank)
            return
        if isinstance(message, Finalize):
            self.may_finalize = True
            return
        pools_ahead = (tag - self._pool_number) % _TAGS
        if rank in self.absent and _shows_presence(message, pools_ahead):
            self.absent.remove(rank)
        if pools_ahead == 0 or isinstance(message, Heartbeat):
            self._inbox.append((rank, message))
        elif pools_ahead < _TAGS // 2:  # The other half of the tags counts as the past.
            self._for_later_pools.append((rank, tag, message))

    def _is_complete(self, rank: int, request: Any) -> bool:
        try:
            return bool(request.Test())
        except self.mpi.Exception:
            self._failed_transfers.add(rank)
            self._mark_gone(rank)
            return True

    def _probe_liveness(self) -> None:
        """Look for dead neighbours. The master looks at all of its own, and a worker at one."""
        now = time.monotonic()
        if now - self._last_liveness_probe < _LIVENESS_SECONDS:
            return
        self._last_liveness_probe = now
        watched = [rank for rank in self.neighbours if rank not in self.gone]
        if self.rank != 0 and watched:
            watched = [self._neighbour_to_watch(watched)]
        for rank in watched:
            if is_dead(self.neighbours[rank].wakeup_address):
                self._mark_gone(rank)

    def _neighbour_to_watch(self, live_ranks: list[int]) -> int:
        """The master if it is on this node, and otherwise the next rank in a ring."""
        if 0 in live_ranks:
            return 0
        return min(live_ranks, key=lambda rank: (rank - self.rank) % self.size)

    def _mark_gone(self, rank: int) -> None:
        if rank in self.gone:
            return
        self.gone.add(rank)
        self._inbox.append((rank, Gone(rank)))
        if self.rank != 0 and rank != 0:
            self.send(0, Gone(rank))


def _duplicate(comm: Any) -> Any:
    """A blocking `Dup` would spin until the last rank arrives."""
    duplicate, request = comm.Idup()
    while not request.Test():
        time.sleep(_JOIN_POLL_SECONDS)
    return duplicate


def _shows_presence(message: Message, pools_ahead: int) -> bool:
    """Whether the sender has left an earlier pool, or serves the present one."""
    return isinstance(message, Left) or (isinstance(message, Ready) and pools_ahead == 0)
