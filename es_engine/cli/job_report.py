"""Tells the batch scripts of launch/ what a launcher's exit status cannot.

For example, srun exits with 1 both after an exception and after a kill for memory.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from es_engine.cli.command import is_first_rank
from es_engine.search.callbacks import Callback


class JobReport(Callback):
    """Adds lines to the file that ES_ENGINE_REPORT names: `progress` once a new generation is saved, and `exit N`."""

    def __init__(self) -> None:
        self._path = os.environ.pop("ES_ENGINE_REPORT", None)  # A command that the user's code starts must not report.
        self._first_generation = 0
        self._has_progressed = False

    def on_start(self, run: Any) -> None:
        self._first_generation = run.generation

    def on_checkpoint(self, run: Any) -> None:
        if run.generation > self._first_generation and not self._has_progressed:
            self._has_progressed = True
            self._write("progress")

    @contextmanager
    def recording_exit(self) -> Iterator[None]:
        try:
            yield
        except SystemExit as ending:
            self._write(f"exit {ending.code}")
            raise

    def _write(self, line: str) -> None:
        if self._path and is_first_rank():
            # Without the file, the script goes by the launcher's status.
            with suppress(OSError), open(self._path, "a") as file:
                print(line, file=file)
