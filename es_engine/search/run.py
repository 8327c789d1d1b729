"""Where a search stands: the loop's own record, and the read-only view of it that callbacks get."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any

from es_engine.errors import UsageError
from es_engine.search.checkpoints import shown_path
from es_engine.search.metrics_reader import MetricsReader
from es_engine.search.trainer import Metrics
from es_engine.storage import Tree


@dataclass
class RunState:
    """The loop writes this record, and `SearchRun` shows it."""

    generation: int = 0  # how many have finished
    latest: Metrics = field(default_factory=dict)
    finished: bool = False
    reason: str | None = None
    stop_wanted: bool = False  # by a callback
    stopping_thread: int | None = None  # the one that has called `stop`


class SearchRun:
    """What the runs of `train` and of `minimize` have in common."""

    def __init__(self, folder: Path | None, settings: Tree, state: RunState) -> None:
        self._folder = None if folder is None else (folder, folder.absolute())
        self.settings = settings  # nested as in config.toml
        self._state = state
        self._reader = None if folder is None else MetricsReader(folder.absolute())

    @property
    def folder(self) -> Any:
        """The path as it was given, or the absolute one once the current folder has changed. None without `out`."""
        return None if self._folder is None else shown_path(*self._folder)

    @property
    def generation(self) -> int:
        """How many generations have finished, those before a resume included."""
        return self._state.generation

    @property
    def latest(self) -> Mapping[str, Any]:
        """The last generation's line of metrics."""
        return MappingProxyType(self._state.latest)

    @property
    def metrics(self) -> list[Metrics]:
        """Every line of metrics, those before a resume included."""
        if self._reader is None:
            raise UsageError("this search has no run folder, so it keeps only run.latest; give it one with out=")
        if len(self._reader.lines) < self.generation:
            self._reader.read()
        return list(self._reader.lines)

    @property
    def finished(self) -> bool:
        """Whether the search has reached one of its own ends, such as a target or a budget."""
        return self._state.finished

    @property
    def reason(self) -> str | None:
        """Why the run ended, in words, or None while it runs."""
        return self._state.reason

    def stop(self) -> None:
        """End the run after this generation, or at once if called from another thread. It can be resumed."""
        self._state.stopping_thread = threading.get_ident()
        self._state.stop_wanted = True

    def __repr__(self) -> str:
        place = "" if self.folder is None else f" {str(self.folder)!r}"
        return f"<{type(self).__name__}{place} at generation {self.generation:,}: {self.reason or 'running'}>"
