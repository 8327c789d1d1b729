"""evaluations.csv: a row for each evaluation of `minimize`. The journal writes it, and no search reads it."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from es_engine.optimizers.space import Space
from es_engine.search.calls import CallRecord, CallStatus
from es_engine.storage.csv_text import csv_text, value_text

_FIRST_COLUMNS = ("evaluation", "generation")
_LAST_COLUMNS = ("status", "reason", "seconds")
_CONSTRAINT = "constraint_"


class EvaluationTable:
    """The rows of finished generations are in order, and final. The others follow as they arrive."""

    def __init__(self, path: Path, space: Space | None, row_length: int) -> None:
        self.constraints = 0  # their number
        self._path = path
        self._space = space
        self._names = [f"x{index}" for index in range(row_length)] if space is None else list(space.parameters)
        self._file: BinaryIO | None = None
        self._final_bytes = 0

    def begin(self, constraints: int, final: Sequence[CallRecord]) -> None:
        """Write the file anew. It may have been edited, or saved by a spreadsheet."""
        self.close()
        self.constraints = constraints
        self._file = open(self._path, "wb")  # noqa: SIM115
        self._file.write(csv_text([self._header()]).encode())
        self.append(final)
        self._final_bytes = self._file.tell()

    def append(self, records: Sequence[CallRecord]) -> None:
        assert self._file is not None
        self._file.write(csv_text(map(self._cells, records)).encode(errors="backslashreplace"))
        self._file.flush()

    def settle(self, final: Sequence[CallRecord], others: Sequence[CallRecord]) -> None:
        """Replace all rows that are not final yet."""
        assert self._file is not None
        self._file.seek(self._final_bytes)
        self.append(final)
        self._final_bytes = self._file.tell()
        self.append(others)
        self._file.truncate()

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _header(self) -> list[str]:
        results = ["value", *(f"{_CONSTRAINT}{number}" for number in range(1, self.constraints + 1))]
        if self.constraints:
            results.append("feasible")
        parameters = [f"parameter.{name}" if _is_reserved(name) else name for name in self._names]
        return [*_FIRST_COLUMNS, *parameters, *results, *_LAST_COLUMNS]

    def _cells(self, record: CallRecord) -> list[object]:
        parameters: Sequence[object] = record.row
        if self._space is not None:
            parameters = [_cell(value) for value in self._space.point(np.array(record.row)).values()]
        numbers = record.numbers + [math.nan] * (1 + self.constraints - len(record.numbers))
        results: list[object] = ["" if math.isnan(number) else number for number in numbers]
        if self.constraints:
            is_feasible = record.status == CallStatus.OK and max(numbers[1:]) <= 0
            results.append(value_text(is_feasible))
        rest = [record.status, record.reason, record.seconds]
        return [record.evaluation, record.generation, *parameters, *results, *rest]


def _cell(value: object) -> object:
    """A number stays one, so that a negative one is not guarded as a formula."""
    return value if type(value) in (int, float) else value_text(value)


def _is_reserved(name: str) -> bool:
    return name in (*_FIRST_COLUMNS, "value", "feasible", *_LAST_COLUMNS) or name.startswith(_CONSTRAINT)
