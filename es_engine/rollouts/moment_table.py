"""The moments of a generation's episodes, in bounded memory however large population × inputs is.

The filter goes over all rows twice, so to merge them as they arrive would change the last bits. But it treats each
input alone. So rows that do not fit in memory go to a temporary file, and come back a few inputs at a time.
"""

import os
import tempfile
import weakref
from typing import BinaryIO

import numpy as np

from es_engine.arrays import Array
from es_engine.errors import EngineError
from es_engine.policies.filter import ObservationFilter
from es_engine.policies.outliers import moment_columns
from es_native.arrays import FLOAT64_BYTES

_LEAST_BYTES = 16_000_000
_BYTES_PER_RANK = 1_000_000  # With many ranks, small parts of a generation would leave most of them waiting.
_COPIES_IN_A_MERGE = 4  # about; to read, transpose and screen the rows


def moment_budget(ranks: int) -> int:
    """The bytes of moments that a process may hold in one place."""
    return max(_LEAST_BYTES, ranks * _BYTES_PER_RANK)


class MomentTable:
    """Rows of moments for one filter, in the order in which they were added."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._held: list[Array] = []  # the newest rows
        self._file: BinaryIO | None = None  # the others, in batches that are each stored column by column
        self._batches: list[tuple[int, int]] = []  # where each begins in the file, and its number of rows

    def add(self, rows: Array) -> None:
        if len(rows):
            self._held.append(rows)
        if sum(part.nbytes for part in self._held) > self._most_bytes:
            self._write_held()

    def merged_into(self, old: ObservationFilter) -> ObservationFilter:
        """The same filter, to the bit, as `old.merged` gives for all rows."""
        if not old.settings.enabled or not (self._held or self._batches):
            return old
        if not self._batches:
            return old.merged(self._held[0] if len(self._held) == 1 else np.concatenate(self._held))
        self._write_held()
        inputs = len(old.mean)
        counts = self._read(0, 1)
        step = max(1, self._most_bytes // (_COPIES_IN_A_MERGE * 2 * counts.nbytes))
        moments = np.empty_like(old.moments)
        for start in range(0, inputs, step):
            stop = min(start + step, inputs)
            means = self._read(1 + start, 1 + stop)
            stds = self._read(1 + inputs + start, 1 + inputs + stop)
            rows = np.ascontiguousarray(np.hstack([counts, means, stds]))
            columns = moment_columns(np.arange(start, stop), inputs)
            moments[columns] = ObservationFilter(old.settings, old.moments[columns]).merged(rows).moments
        return old.with_moments(moments)

    def _write_held(self) -> None:
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115  It has no name, so no kill can leave it behind.
                weakref.finalize(self, self._file.close)
            while self._held:
                rows = self._held.pop(0)
                self._batches.append((self._file.tell(), len(rows)))
                self._file.write(np.ascontiguousarray(rows.T).data)
            self._file.flush()
        except OSError as error:
            raise EngineError(
                f"cannot keep the statistics of this generation's observations in a temporary file: {error}. They take "
                "16 bytes for each input and episode; set TMPDIR to a folder with room, or lower filter.share"
            ) from None

    def _read(self, start: int, stop: int) -> Array:
        """A range of the columns, for all rows in the file."""
        assert self._file is not None
        pieces = []
        for position, rows in self._batches:
            column_bytes = rows * FLOAT64_BYTES
            content = os.pread(self._file.fileno(), (stop - start) * column_bytes, position + start * column_bytes)
            pieces.append(np.frombuffer(content).reshape(stop - start, rows).T)
        return np.concatenate(pieces)
