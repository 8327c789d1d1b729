"""How the master reaches the ranks of its job. mpi/transport.py has the MPI version."""

import itertools
import os
from abc import ABC, abstractmethod
from collections import Counter
from typing import NamedTuple

from es_engine.cluster.memory import NodeMemory
from es_engine.cluster.protocol import Message
from es_engine.cluster.wakeup import Wakeup

MASTER_NODE = 0
ISOLATED_RANK = 0  # The isolated worker is a child of the master, and goes by its rank.
NAP_SECONDS = 0.05  # of a process that any message will wake; it still has time-outs to check


class Placement(NamedTuple):
    """Where a rank runs."""

    node: int  # the lowest rank that shares its memory
    cores: int  # that the node's ranks may use between them


class Transport(ABC):
    """A process's connection to its job. No call blocks on another rank, and one thread at a time may use it."""

    workers_are_children = False  # Otherwise a launcher started them, and they run the user's program.
    usr1_means_fault = False

    def __init__(self, wakeup: Wakeup, memory: NodeMemory, placements: list[Placement]) -> None:
        self.wakeup = wakeup
        self.memory = memory
        self.placements = placements  # by rank
        self.gone: set[int] = set()  # the ranks that are dead, or at the end of their program
        self.absent: set[int] = set()  # the ranks that have not yet obeyed the last `ClosePool`
        self.map_serials = itertools.count(1)  # They go on across pools, as the nodes' job slots do.

    @property
    def ranks_per_node(self) -> list[int]:
        return list(Counter(placement.node for placement in self.placements).values())

    @abstractmethod
    def send(self, rank: int, message: Message) -> None:
        """Start to send. Messages to one rank arrive in order."""

    @abstractmethod
    def receive(self) -> list[tuple[int, Message]]:
        """Return what has arrived, with the rank of each sender."""

    @abstractmethod
    def wait(self, eager: bool = False) -> None:
        """Sleep until a message may have arrived. If it cannot wake this process, `eager` looks for it more often."""

    @abstractmethod
    def release(self) -> None:
        """The pool that used the transport has closed."""


class SingleMachine(Transport):
    """The job of a master without a launcher. All its workers are children, so all messages go through children.py."""

    workers_are_children = True

    def __init__(self, ranks: int) -> None:
        memory = NodeMemory.create()
        memory.unlink()
        placement = Placement(MASTER_NODE, len(usable_cores()))
        super().__init__(Wakeup(), memory, [placement] * ranks)

    def send(self, rank: int, message: Message) -> None:
        raise ValueError(f"rank {rank} is a child process")

    def receive(self) -> list[tuple[int, Message]]:
        return []

    def wait(self, eager: bool = False) -> None:
        self.wakeup.sleep(NAP_SECONDS)

    def release(self) -> None:
        self.wakeup.close()


def worker_name(rank: int) -> str:
    """What the log calls a worker."""
    return "the isolated worker" if rank == ISOLATED_RANK else f"rank {rank}"


def usable_cores() -> set[int]:
    """The cores on which this process may run."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))
