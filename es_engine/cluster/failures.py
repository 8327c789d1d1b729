"""What a map raises when an item goes wrong, on whichever rank."""

import contextlib
import sys
import traceback
from collections.abc import Callable, Iterator
from types import TracebackType

from es_engine.errors import EngineError, UsageError, out_of_memory


class RankError(EngineError):
    """The work function raised an exception. The message holds the rank and the traceback."""


class LostItemError(EngineError):
    """An item killed the ranks that ran it, or overran its time limit."""

    def __init__(self, index: int, name: str, cause: str) -> None:
        super().__init__(index, name, cause)
        self.index = index
        self.name = name
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.name} {self.cause}"


@contextlib.contextmanager
def naming_lost_item(name_of: Callable[[int], str], advice: str = "") -> Iterator[None]:
    """The pool knows an item only by its index. Around a map, this has `LostItemError` name it in the user's words."""
    try:
        yield
    except LostItemError as error:
        cause = f"{error.cause}. {advice}" if advice else error.cause
        raise LostItemError(error.index, name_of(error.index), cause) from None


def portable_error(error: BaseException, rank: int) -> UsageError | RankError:
    """Turn a caught exception into one of plain text, which any other rank can unpickle and raise."""
    if isinstance(error, UsageError):
        plain = UsageError(str(error))
        for note in getattr(error, "__notes__", ()):
            plain.add_note(str(note))
        return plain
    lack_of_memory = out_of_memory(error, rank)
    if lack_of_memory is not None:
        return RankError(str(lack_of_memory))
    frames = error.__traceback__
    if frames is not None:
        frames = frames.tb_next  # The first frame is the pool's own.
    text = "".join(traceback.format_exception(type(error), error, frames))
    return RankError(f"rank {rank} failed:\n{text.rstrip()}")


def print_on_master_only(error: BaseException) -> None:
    """Keep this rank from printing `error` if nothing catches it, so that a job shows one traceback."""
    previous_hook = sys.excepthook

    def hook(kind: type[BaseException], raised: BaseException, frames: TracebackType | None) -> None:
        if raised is not error:
            previous_hook(kind, raised, frames)

    sys.excepthook = hook
