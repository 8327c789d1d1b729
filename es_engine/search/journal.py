"""The journal of a search: each evaluation is a line of JSON as soon as it has finished.

A resume goes on from the checkpoint, draws the same candidates again, and takes their results from here.
"""

import contextlib
import json
import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from es_engine.arrays import Array
from es_engine.errors import EngineError
from es_engine.search.calls import CallRecord
from es_engine.search.job_report import report_progress
from es_engine.search.table import EvaluationTable

_SYNC_SECONDS = 1.0  # Lines go from the system's cache to the disk once their calls took this long together.
_LARGE_BYTES = 100_000_000
_SAME_CANDIDATE = 1e-9  # relative. Another kind of processor draws candidates with other last bits.


class Journal:
    """Reads the file when it is made. Only `open` writes, so call that with the lock held. Any thread may `add`.

    With a table, the journal keeps every evaluation, and can write the table again. Without one, it keeps only what is
    worth its line, and only until the checkpoint has it.
    """

    LEAST_SECONDS_WITHOUT_TABLE = 0.01

    def __init__(self, path: Path, table: EvaluationTable | None, told: int | None) -> None:
        """`told` is the number of evaluations in the checkpoint, or None for a new search."""
        self._path = path
        self._table = table
        self._told = told or 0
        self._is_new = told is None
        self._file: BinaryIO | None = None
        self._lock = threading.RLock()
        self._unsynced_seconds = 0.0
        self._is_warning_due = True
        records = {} if self._is_new else self._read()
        self._pending = {number: record for number, record in records.items() if number > self._told}

    @property
    def pending(self) -> list[CallRecord]:
        """The evaluations that the optimizer has not been told yet, in order."""
        with self._lock:
            return [self._pending[number] for number in sorted(self._pending)]

    def forget(self) -> None:
        """Before `open`, in the first generation: the results are those of another function."""
        self._pending.clear()
        self._is_new = True

    def open(self) -> None:
        with self._writing():
            if self._is_new:
                self._path.unlink(missing_ok=True)
            self._write_table()

    def has_evaluations_from(self, evaluation: int) -> bool:
        with self._lock:
            return any(number >= evaluation for number in self._pending)

    def find(self, evaluation: int, row: Array) -> CallRecord | None:
        """The record of this evaluation, if it is one of this candidate."""
        record = self._pending.get(evaluation)
        if record is None or not np.allclose(record.row, row[: len(record.row)], rtol=_SAME_CANDIDATE, atol=0):
            return None
        return record

    def add(self, records: Sequence[CallRecord]) -> None:
        """Record the candidates of one call."""
        seconds = records[0].seconds
        if self._table is None and seconds < self.LEAST_SECONDS_WITHOUT_TABLE:
            return
        with self._lock, self._writing():
            self._append(records, seconds)
            self._pending.update((record.evaluation, record) for record in records)
            if self._table is not None:
                if len(records[0].numbers) > 1 + self._table.constraints:  # The first success shows their number.
                    self._write_table()
                else:
                    self._table.append(records)
        report_progress()

    def end_generation(self, evaluations: int) -> None:
        """The optimizer is told the next so many evaluations."""
        with self._lock, self._writing():
            numbers = range(self._told + 1, self._told + evaluations + 1)
            finished = [self._pending.pop(number) for number in numbers if number in self._pending]
            self._told += evaluations
            if self._table is not None:
                self._table.settle(finished, self.pending)

    def on_checkpoint(self) -> None:
        with self._lock, self._writing():
            if self._table is None and not self._pending:
                self._close_file()
                self._path.unlink(missing_ok=True)
            elif self._file is not None:
                os.fsync(self._file.fileno())

    def close(self) -> None:
        with self._lock, contextlib.suppress(OSError):  # A write has failed before, and that is the error to report.
            self._close_file()
            if self._table is not None:
                self._table.settle([], self.pending)
                self._table.close()

    def _read(self) -> dict[int, CallRecord]:
        """By their numbers. A later line replaces an earlier one, and a kill may have left half a line."""
        records = {}
        with contextlib.suppress(FileNotFoundError), open(self._path, "rb") as lines:
            for line in lines:
                with contextlib.suppress(ValueError, TypeError):
                    record = CallRecord(**json.loads(line))
                    records[record.evaluation] = record
        return records

    def _append(self, records: Sequence[CallRecord], seconds: float) -> None:
        if self._file is None:
            self._file = open(self._path, "a+b")  # noqa: SIM115
            size = self._file.tell()
            if size and os.pread(self._file.fileno(), 1, size - 1) != b"\n":
                self._file.write(b"\n")
        self._file.write("".join(f"{json.dumps(record._asdict())}\n" for record in records).encode())
        self._file.flush()
        if self._is_warning_due and self._file.tell() > _LARGE_BYTES:
            self._is_warning_due = False
            message = f"{self._path} has passed {_LARGE_BYTES // 10**6} MB; if calls are cheap, pass record_calls=False"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        self._unsynced_seconds += seconds
        if self._unsynced_seconds >= _SYNC_SECONDS:
            os.fsync(self._file.fileno())
            self._unsynced_seconds = 0.0

    def _write_table(self) -> None:
        if self._table is None:
            return
        records = [record for _, record in sorted(self._read().items())]
        constraints = max((len(record.numbers) - 1 for record in records), default=0)
        self._table.begin(constraints, [record for record in records if record.evaluation <= self._told])
        self._table.append(self.pending)

    def _close_file(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            place = error.filename or self._path
            raise EngineError(f"cannot write {place}: {error.strerror}. The last checkpoint is intact") from error
