"""Reading metrics.jsonl, also while a run writes it."""

import json
from pathlib import Path

from es_engine.errors import UsageError
from es_engine.training.folder import METRICS_FILE
from es_engine.training.trainer import Metrics


class MetricsReader:
    """Each call of `read` parses only what is new."""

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
                    self.lines.append(json.loads(line))
                    self._offset += len(line)
        except OSError as error:
            raise UsageError(f"cannot read {self._path}: {error.strerror}") from None
        except (ValueError, RecursionError):
            raise UsageError(f"line {len(self.lines) + 1:,} of {self._path} is damaged: it is not JSON") from None
        return self.lines
