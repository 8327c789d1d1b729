"""Tells the batch scripts of launch/ what a launcher's exit status cannot.

For example, srun exits with 1 both after an exception and after a kill for memory. So a batch script names a file in
ES_ENGINE_REPORT, and the first rank adds these lines to it:

    start       the program can reach the file, so a line that is missing later means something
    progress    it has saved work that the next start need not repeat
    exit N      it ends by itself. A user's script gives no N, because Python does not tell its status
"""

import atexit
import os
import threading
from contextlib import suppress

from es_engine.cluster import launcher_rank

_VARIABLE = "ES_ENGINE_REPORT"


class _Report:
    """The report of this process. Each kind of line is written once."""

    def __init__(self, path: str) -> None:
        self._path = os.path.abspath(path)  # The user's code may change the current folder.
        self._pid = os.getpid()
        self._written: set[str] = set()
        self._lock = threading.Lock()

    def add(self, kind: str, *values: int) -> None:
        is_fork = os.getpid() != self._pid
        if is_fork:
            return
        with self._lock:
            if kind in self._written:
                return
            self._written.add(kind)
            # Without the file, the batch script goes by the launcher's status.
            with suppress(OSError), open(self._path, "a") as file:
                print(kind, *values, file=file)


_report: _Report | None = None


def start_report() -> None:
    """Take the report for this process, so that a program which the user's code starts cannot add to it.

    Every rank calls this before it runs the user's code, and may call it again.
    """
    global _report
    path = os.environ.pop(_VARIABLE, None)
    if path and launcher_rank() == 0:
        _report = _Report(path)
        _report.add("start")
    if _report is not None:
        # The newest handler runs first. This one must come before MPI's, which may abort the job.
        atexit.unregister(_report_end_of_script)
        atexit.register(_report_end_of_script)


def report_progress() -> None:
    """Say that new work has been saved. Any thread may call this, as often as it likes."""
    if _report is not None:
        _report.add("progress")


def report_exit(status: int) -> None:
    """Say that the command ends by itself, with this status."""
    if _report is not None:
        _report.add("exit", status)


def _report_end_of_script() -> None:
    if _report is not None:
        _report.add("exit")
