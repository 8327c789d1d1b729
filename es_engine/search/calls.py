"""What is known of one finished call of a function or program."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from es_engine.arrays import Array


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
