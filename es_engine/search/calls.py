"""What is known of one finished call of a function or program."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from es_engine.arrays import Array
from es_engine.errors import UsageError


class CallStatus(StrEnum):
    """The column `status` of evaluations.csv."""

    OK = "ok"
    ERROR = "error"  # The function raised an exception.
    CRASH = "crash"  # The program, or the function's process, ended abnormally.
    TIMEOUT = "timeout"
    NO_NUMBER = "no number"


@dataclass(frozen=True)
class Outcome:
    """A rank's answer for some consecutive candidates: one call, or several that went well."""

    start: int  # the index of the first candidate in its generation
    numbers: Array  # A row for each candidate: its value, then its constraints. A failure may have only the NaN.
    status: CallStatus = CallStatus.OK
    reason: str = ""
    seconds: float = 0.0


class CallRecord(NamedTuple):
    """One evaluation, as the journal and the table keep it."""

    evaluation: int  # counted from 1 over the whole search
    generation: int  # counted from 1, as in the metrics
    row: list[float]  # the numbers of the candidate, or its first ones
    numbers: list[float]  # the value, then the constraints
    status: str
    reason: str
    seconds: float


def stacked(parts: Sequence[Array]) -> Array:
    """Matrices of values and constraints as one. A call that failed need not have the constraints."""
    widths = sorted({part.shape[1] for part in parts if not np.isnan(part).all()})
    if len(widths) > 1:
        raise UsageError(f"the number of constraints must not change, got {widths[0] - 1} and {widths[1] - 1}")
    width = widths[0] if widths else 1
    return np.concatenate([part if part.shape[1] == width else np.full((len(part), width), np.nan) for part in parts])
