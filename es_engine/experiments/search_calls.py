"""The evaluations of a search of `minimize` as arrays, read from its journal, also while the search writes it."""

import json
import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.search.calls import CallRecord, CallStatus

STATUSES = tuple(CallStatus)
_FIELDS_BEFORE_PARAMETERS = 6


@dataclass(frozen=True, eq=False)
class RecordedCalls:
    """Each array has an entry for each recorded evaluation, in the order of their numbers."""

    evaluation: Array
    generation: Array
    seconds: Array
    status: Array  # an index into STATUSES
    violation: Array  # the largest constraint, or 0 without any
    value: Array
    parameters: Array  # (evaluations, chosen parameters). A choice is its index.

    def __len__(self) -> int:
        return len(self.evaluation)

    def has_status(self, status: CallStatus) -> Array:
        matches: Array = self.status == STATUSES.index(status)
        return matches

    @property
    def is_failed(self) -> Array:
        return ~self.has_status(CallStatus.OK)

    @property
    def is_feasible(self) -> Array:
        return ~self.is_failed & (self.violation <= 0)

    @property
    def is_infeasible(self) -> Array:
        return ~self.is_failed & ~self.is_feasible


def load_calls(path: Path, columns: Sequence[int]) -> RecordedCalls:
    """Of each candidate, only the numbers in `columns` are kept. There are no calls if the file does not exist."""
    numbers = array("d")  # a list of floats would take four times the memory
    try:
        with open(path, "rb") as lines:
            for line in lines:
                numbers.extend(_numbers_in(line, columns))
    except FileNotFoundError:
        pass
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None

    # A later line replaces an earlier one with the same number, as it does for a resume.
    latest_first = np.array(numbers).reshape(-1, _FIELDS_BEFORE_PARAMETERS + len(columns))[::-1]
    _, kept = np.unique(latest_first[:, 0], return_index=True)
    table = latest_first[kept]
    evaluation, generation, seconds, status, violation, value = table[:, :_FIELDS_BEFORE_PARAMETERS].T
    parameters = table[:, _FIELDS_BEFORE_PARAMETERS:]
    return RecordedCalls(evaluation, generation, seconds, status, violation, value, parameters)


def _numbers_in(line: bytes, columns: Sequence[int]) -> Sequence[float]:
    """In the order of the fields of `RecordedCalls`. A half-written line has none."""
    try:
        record = CallRecord(**json.loads(line.decode()))
        value, *constraints = record.numbers
        status = STATUSES.index(record.status)
        fields = [record.evaluation, record.generation, record.seconds, status, max(constraints, default=0), value]
        parameters = [record.row[column] if column < len(record.row) else math.nan for column in columns]
        return array("d", fields + parameters)
    except (ValueError, TypeError):
        return ()
