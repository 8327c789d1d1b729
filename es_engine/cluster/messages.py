"""What ranks say to each other. The user's objects travel inside as bytes, so any rank can read any message."""

import pickle
from typing import Any, NamedTuple

import cloudpickle

from es_engine.errors import UsageError

# From the master.


class Setup(NamedTuple):
    """All that a rank needs before it can work. It gets the next one only after answering with `Ready`."""

    version: int
    path: list[str]  # the master's sys.path
    arrays: dict[int, bytes]  # recipes, by their offset in the node's memory
    installation: int
    worker: bytes | None  # None where the rank has this installation already, or uses its own worker


class Notice(NamedTuple):
    """Identifies a snapshot on a node's board."""

    serial: int
    length: int
    checksum: int


class Task(NamedTuple):
    """A range to run.

    With `snapshot` and `notice`, the rank posts the snapshot for its node. With `notice` alone, it reads it there.
    With neither, it has the snapshot from its last task.
    """

    job: int
    start: int
    stop: int
    limit: float | None  # seconds
    snapshot: bytes | None
    notice: Notice | None


class Snapshot(NamedTuple):
    """The reply to `Missing`. It is None for a map that has ended."""

    data: bytes | None


class Close(NamedTuple):
    """The master has left its block, with a result or an exception."""

    outcome: bytes
    raised: bool


class Finalize(NamedTuple):
    """Every rank has said `Bye`, so MPI can be shut down in order."""


# To the master.


class Ready(NamedTuple):
    """The rank has applied a setup. Version 0 says that it has begun to serve."""

    version: int


class Broken(NamedTuple):
    """The rank could not apply a setup, or raised outside `serve` (version None)."""

    version: int | None
    error: Exception


class Answer(NamedTuple):
    """The end of the rank's oldest task. With neither value nor error, the rank gave it up."""

    seconds: float
    value: bytes | None = None
    error: Exception | None = None


class Missing(NamedTuple):
    """The snapshot of the rank's oldest task did not appear on the board."""


class Expired(NamedTuple):
    """The rank's oldest task has passed its limit. An `Answer` follows if the task can be interrupted."""


class Left(NamedTuple):
    """The rank has obeyed `Close`."""


class Bye(NamedTuple):
    """The rank's program has ended."""


# In either direction.


class Alive(NamedTuple):
    """A sign of life."""

    wants_reply: bool = False


class Gone(NamedTuple):
    """A rank is known to be dead."""

    rank: int


Message = (
    Setup | Task | Snapshot | Close | Finalize | Ready | Broken | Answer | Missing | Expired | Left | Bye | Alive | Gone
)


def pack(value: Any, what: str) -> bytes:
    """Pickle one of the user's objects, local functions and classes included."""
    try:
        return bytes(cloudpickle.dumps(value, pickle.HIGHEST_PROTOCOL))
    except (pickle.PicklingError, TypeError, AttributeError, ValueError, RuntimeError) as error:
        raise UsageError(
            f"{what} cannot be sent to another rank: {error}; "
            "create open files, locks and connections inside the function that uses them"
        ) from error
