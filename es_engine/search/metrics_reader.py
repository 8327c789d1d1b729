"""Reading metrics.jsonl, also while a run writes it."""

import json
import os
from pathlib import Path

from es_engine.errors import UsageError
from es_engine.search.folder import METRICS_FILE
from es_engine.search.trainer import Metrics


class MetricsReader:
    """Keeps the lines of a run's metrics. Each call of `read` parses only those that are new."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / METRICS_FILE
        self.lines: list[Metrics] = []
        self._offset = 0

    def read(self) -> list[Metrics]:
        """Every whole line so far."""
        try:
            with open(self._path, "rb") as file:
                file.seek(self._offset)
                for line in file:
                    if not line.endswith(b"\n"):
                        break
                    if line.strip():
                        self.lines.append(self._parse(line))
                    self._offset += len(line)
        except OSError as error:
            raise UsageError(f"cannot read {self._path}: {error.strerror}") from None
        return self.lines

    def _parse(self, line: bytes) -> Metrics:
        try:
            parsed = json.loads(line)
        except (ValueError, RecursionError):
            parsed = None
        if not isinstance(parsed, dict):
            raise UsageError(f"line {len(self.lines) + 1:,} of {self._path} is damaged: it is not a JSON object")
        return parsed


def load_metrics(run: str | os.PathLike[str]) -> list[Metrics]:
    """A dict for each generation that the run in this folder has finished. It may still be running."""
    folder = Path(run).expanduser()
    if folder.name == METRICS_FILE:
        folder = folder.parent
    if not os.path.exists(folder):
        raise UsageError(f"{folder} does not exist")
    if not os.path.isdir(folder):
        raise UsageError(f"{folder} is not a run folder")
    if not os.path.exists(folder / METRICS_FILE):
        raise UsageError(f"{folder} has no {METRICS_FILE}: it is not a run folder, or its run has not begun")
    return MetricsReader(folder).read()
