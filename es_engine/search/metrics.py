"""Writing metrics.jsonl: one line of strict JSON for each generation."""

import contextlib
import itertools
import json
import math
import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from es_engine.errors import EngineError
from es_engine.search.callbacks import Callback
from es_engine.search.folder import METRICS_FILE
from es_engine.search.run import SearchRun

_ENCODER = json.JSONEncoder(allow_nan=False, check_circular=False)


class MetricsWriteError(EngineError):
    """A line of metrics could not be written, so no checkpoint may follow it."""


class MetricsLog(Callback):
    """Appends each generation's line to the run folder's metrics file."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / METRICS_FILE
        self._file: BinaryIO | None = None

    def on_start(self, run: SearchRun) -> None:
        """Drop the lines that were written after the checkpoint, because their generations will run again."""
        with self._writing():
            self._file = open(self._path, "a+b", buffering=0)  # noqa: SIM115
            lengths = self._line_lengths(run.generation)
            self._file.truncate(sum(lengths))
        if len(lengths) < run.generation:
            message = f"{self._path} has {len(lengths):,} lines for {run.generation:,} generations; the others are lost"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def on_generation(self, run: SearchRun) -> None:
        assert self._file is not None
        unwritten = f"{_as_json(run.latest)}\n".encode()
        with self._writing():
            while unwritten:
                written = self._file.write(unwritten)
                unwritten = unwritten[written:]

    def sync(self) -> None:
        """The lines must be on the disk before a checkpoint that counts on them."""
        if self._file is not None:
            with self._writing():
                os.fsync(self._file.fileno())

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _line_lengths(self, generations: int) -> list[int]:
        """The length in bytes of each whole line that belongs to the first so many generations."""
        lengths = []
        with open(self._path, "rb") as lines:
            for line in itertools.islice(lines, generations):
                if not line.endswith(b"\n") or _generation_of(line) > generations:
                    break
                lengths.append(len(line))
        return lengths

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"cannot write {self._path}: {error.strerror}. The last checkpoint is intact"
            raise MetricsWriteError(message) from error


def _as_json(line: Mapping[str, Any]) -> str:
    """JSON has no NaN or infinity, so those become null."""
    try:
        return _ENCODER.encode(dict(line))
    except ValueError:
        return _ENCODER.encode({key: _finite_or_none(value) for key, value in line.items()})


def _finite_or_none(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def _generation_of(line: bytes) -> int:
    """Read only the line's first entry: parsing a long run's whole file would slow down a resume."""
    digits = line.removeprefix(b'{"generation": ').partition(b",")[0]
    return int(digits) if digits.isdigit() else 0
