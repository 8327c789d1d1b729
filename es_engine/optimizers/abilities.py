"""Which optimizers may have several generations in flight, and which take injected points."""

from typing import Any

from es_engine import validation
from es_engine.errors import UsageError

LARGEST_OVERLAP = 4
_SEARCH_METHODS = ("sample", "update", "ask", "tell")


def checked_overlap(cls: type, overlap: Any) -> int:
    generations = validation.whole("overlap", overlap, 0, LARGEST_OVERLAP)
    if generations and not is_able(cls, "can_overlap"):
        raise UsageError(
            f"overlap needs an optimizer that can learn from the candidates of an earlier generation, and "
            f"{cls.__name__} cannot; leave overlap out, or use cma, sep-cma, snes, openai, ars or pgpe"
        )
    return generations


def is_able(cls: type, ability: str) -> bool:
    """A subclass that changes the search must declare the ability again: it may rely on leftovers of `sample`."""
    for owner in cls.__mro__:
        members = vars(owner)
        if ability in members:
            return bool(members[ability])
        if any(name in members for name in _SEARCH_METHODS):
            return False
    return False
