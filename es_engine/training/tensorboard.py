"""The metrics as TensorBoard events, written without TensorFlow."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from es_engine.errors import EngineError, require
from es_engine.search.callbacks import Callback
from es_engine.training.run import Run

FOLDER = "tensorboard"
_SUFFIX = ".es-engine"  # tells our files from those of a user's own writer
_FLUSH_SECONDS = 2.0


class TensorBoardLog(Callback):
    """Writes each line of metrics as an event.

    Each start writes the whole history again from metrics.jsonl, so a kill leaves neither a gap nor a doubled step.
    """

    def __init__(self, folder: Path) -> None:
        self._library = require("tensorboardX.event_file_writer", "tensorboard")
        self._folder = folder / FOLDER
        self._writer: Any = None
        self._flushed_at = 0.0
        self._origin = 0.0  # the clock time at which `wall_time` was 0

    def on_start(self, run: Run) -> None:
        events = self._library.event_pb2
        self._origin = time.time() - run.latest.get("wall_time", 0.0)  # time between two starts does not count
        with self._writing():
            self._folder.mkdir(exist_ok=True)
            for old in self._folder.glob(f"events.*{_SUFFIX}"):
                old.unlink()
            self._writer = self._library.EventsWriter(str(self._folder / "events"), _SUFFIX)
            start = events.SessionLog(status=events.SessionLog.START)  # an open TensorBoard drops what it has read
            self._writer.write_event(events.Event(wall_time=self._origin, step=0, session_log=start))
        for line in run.metrics:
            self._write(line)

    def on_generation(self, run: Run) -> None:
        self._write(run.latest)

    def on_end(self, run: Run) -> None:
        if self._writer is not None:
            with self._writing():
                self._writer.close()

    def _write(self, line: Mapping[str, Any]) -> None:
        event = self._library.event_pb2.Event(wall_time=self._origin + line["wall_time"], step=line["timesteps"])
        for name, value in line.items():
            if isinstance(value, int | float) and name != "timesteps":
                event.summary.value.add(tag=name, simple_value=value)
        with self._writing():
            self._writer.write_event(event)
            if time.monotonic() - self._flushed_at > _FLUSH_SECONDS:
                self._writer.flush()
                self._flushed_at = time.monotonic()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise EngineError(f"cannot write in {self._folder}: {error.strerror}") from error
