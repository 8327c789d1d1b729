"""metrics.jsonl: a line of strict JSON a generation."""

import contextlib
import itertools
import json
import math
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from es_engine.errors import EngineError
from es_engine.search.callbacks import Callback
from es_engine.search.folder import METRICS_FILE
from es_engine.training.run import Run

_ENCODER = json.JSONEncoder(allow_nan=False, check_circular=False)


class MetricsLog(Callback):
    def __init__(self, folder: Path) -> None:
        self._path = folder / METRICS_FILE
        self._file: BinaryIO | None = None

    def on_start(self, run: Run) -> None:
        """Drop the lines that were written after the checkpoint, as their generations will run again."""
        with self._writing():
            self._file = open(self._path, "a+b", buffering=0)  # noqa: SIM115
            kept = size = 0
            with open(self._path, "rb") as lines:
                for line in itertools.islice(lines, run.generation):
                    if not line.endswith(b"\n") or _generation(line) > run.generation:
                        break
                    kept, size = kept + 1, size + len(line)
            self._file.truncate(size)
        if kept < run.generation:
            message = f"{self._path} has {kept:,} lines for {run.generation:,} generations; the others are lost"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def on_generation(self, run: Run) -> None:
        assert self._file is not None
        line = dict(run.latest)
        try:
            text = _ENCODER.encode(line)
        except ValueError:
            text = _ENCODER.encode(
                {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in line.items()}
            )
        rest = f"{text}\n".encode()
        with self._writing():
            while rest:
                rest = rest[self._file.write(rest) :]

    def sync(self) -> None:
        """The lines must be on the disk before a checkpoint that counts on them."""
        if self._file is not None:
            with self._writing():
                os.fsync(self._file.fileno())

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise WriteError(f"cannot write {self._path}: {error.strerror}. The last checkpoint is intact") from error


class WriteError(EngineError):
    """A line is missing, so no checkpoint may follow."""


def _generation(line: bytes) -> int:
    digits = line.removeprefix(b'{"generation": ').partition(b",")[0]
    return int(digits) if digits.isdigit() else 0
