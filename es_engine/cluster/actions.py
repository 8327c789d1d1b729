"""What the scheduler asks the coordinator to do."""

from typing import Any, NamedTuple

from es_engine.cluster.chunks import Chunk, MapRun
from es_engine.cluster.protocol import JobRef, Message


class Send(NamedTuple):
    """Send a message to a worker."""

    rank: int
    message: Message


class WriteJobSlot(NamedTuple):
    """Put a job where the workers of the master's node read it."""

    job_ref: JobRef
    job: bytes


class RunOnMaster(NamedTuple):
    """Have the thread that called `map` run a chunk."""

    chunk: Chunk


class StartChild(NamedTuple):
    """Start the child process of this rank."""

    rank: int


class KillChild(NamedTuple):
    """Kill the child process of this rank, and deliver no more of its messages."""

    rank: int


class DeliverResult(NamedTuple):
    """Give the result of one chunk to the receiver that the map has asked for."""

    run: MapRun
    result: Any


class DeliverOutcome(NamedTuple):
    """Tell the caller of a map that it has ended."""

    run: MapRun


Action = Send | WriteJobSlot | RunOnMaster | StartChild | KillChild | DeliverResult | DeliverOutcome
