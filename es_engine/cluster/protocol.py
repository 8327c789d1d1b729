"""The messages between the master and a worker, which are the same over MPI and over a child's socket.

The user's objects travel inside as bytes, so a worker can read a message even if it cannot import what is in it.
"""

import pickle
from typing import Any, NamedTuple

import cloudpickle

from es_engine.cluster.calls import CallHashes
from es_engine.errors import UsageError

# From the master.


class WorkerSetup(NamedTuple):
    """All that a worker needs before it can run chunks. It gets the next setup only after it has answered this one."""

    version: int
    path: list[str]  # the master's sys.path
    arrays: dict[int, bytes]  # the pickled recipes of the shared arrays, by their offset in the node's memory
    installation: int  # counts the calls of `Pool.install`
    work: bytes | None  # None if the worker has this installation already, or uses its own work function
    script: bytes | None = None  # the pickled `ScriptRecord`, which goes with `work` to a child process
    call: CallHashes | None = None  # the master's, for an MPI rank to compare with its own


NO_SETUP = WorkerSetup(version=0, path=[], arrays={}, installation=0, work=None)


class JobRef(NamedTuple):
    """Identifies a pickled job in a node's job slot."""

    serial: int
    length: int
    checksum: int


class Assignment(NamedTuple):
    """A chunk to run: the items from `start` up to `stop`.

    With `job` and `job_ref`, the worker also writes the job to its node's slot. With `job_ref` alone, it reads the job
    from there. With neither, it still has the job from its last assignment.
    """

    start: int
    stop: int
    time_limit: float | None  # seconds
    job: bytes | None
    job_ref: JobRef | None


class JobData(NamedTuple):
    """The reply to `JobMissing`."""

    job: bytes | None  # None if the map has ended


class ValueData(NamedTuple):
    """The reply to `ValueMissing`."""

    value: bytes | None  # None if it cannot be pickled


class ClosePool(NamedTuple):
    """The master has left its `with` block."""

    outcome: bytes  # the pool's result, or the master's exception
    raised: bool
    call: CallHashes | None = None  # for a rank that came too late for any setup


class Finalize(NamedTuple):
    """Every MPI rank has said `Bye`, so MPI can be shut down in order."""


# To the master. A worker answers its assignments in order, so these need not name the chunk.


class Ready(NamedTuple):
    """The worker has applied a setup. Version 0 says that it has begun to serve."""

    version: int


class Broken(NamedTuple):
    """The worker could not apply a setup. Version None says that its program raised before it could serve."""

    version: int | None
    error: Exception


class Started(NamedTuple):
    """The time limit of the oldest assignment runs from now. Only a child sends this, as only a child can be killed."""


class Answer(NamedTuple):
    """The end of the oldest assignment. With neither a value nor an error, the worker gave it up."""

    seconds: float
    value: bytes | None = None
    error: Exception | None = None


class JobMissing(NamedTuple):
    """The job of the oldest assignment did not appear in the node's slot."""


class ValueMissing(NamedTuple):
    """The worker needs a value that the script has set."""

    number: int


class Notice(NamedTuple):
    """A warning for the user. The master gives it once, however many workers send it."""

    text: str


class Expired(NamedTuple):
    """The oldest assignment has passed its time limit. An `Answer` follows if the item can be interrupted."""


class Left(NamedTuple):
    """The worker has obeyed `ClosePool`."""


class Bye(NamedTuple):
    """The program of an MPI rank has ended."""


# In either direction.


class Heartbeat(NamedTuple):
    """A sign of life. A worker sends one every second while it runs the user's code."""

    wants_reply: bool = False


class Gone(NamedTuple):
    """A rank is known to be dead."""

    rank: int


FromMaster = WorkerSetup | Assignment | JobData | ValueData | ClosePool | Finalize
ToMaster = Ready | Broken | Started | Answer | JobMissing | ValueMissing | Notice | Expired | Left | Bye
Message = FromMaster | ToMaster | Heartbeat | Gone


def pack(value: Any, what: str) -> bytes:
    """Pickle one of the user's objects, local functions and classes included. `what` names it in an error."""
    try:
        return bytes(cloudpickle.dumps(value, pickle.HIGHEST_PROTOCOL))
    except (pickle.PicklingError, TypeError, AttributeError, ValueError, RuntimeError) as error:
        raise UsageError(
            f"{what} cannot be sent to another rank: {error}; "
            "create open files, locks and connections inside the function that uses them"
        ) from error
