"""Forking, and waiting for a fork."""

import os
import signal
import warnings

from es_engine.cluster.signals import STOP_SIGNALS, is_handled
from es_engine.exits import flush_output


def fork() -> int:
    """Fork, without Python's warning about threads: the child uses none of the parent's.

    Unlike a child of the user's, this one keeps the engine's handlers of the stop signals.
    """
    flush_output()
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS if is_handled(number)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        pid = os.fork()
    if pid == 0:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return pid


class ForkedProcess:
    """The parent's handle on a fork, with the methods of `subprocess.Popen` that a pool needs."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._status: int | None = None

    def poll(self) -> int | None:
        """The exit status, or None while the process lives."""
        return self._reap(os.WNOHANG)

    def wait(self) -> int:
        """Wait for the exit status. It is minus the signal's number if a signal killed the process."""
        status = self._reap(0)
        assert status is not None
        return status

    def kill(self) -> None:
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)

    def _reap(self, options: int) -> int | None:
        if self._status is None:
            try:
                pid, status = os.waitpid(self.pid, options)
            except ChildProcessError:  # The program ignores SIGCHLD, so the system keeps no status.
                self._status = 0
            else:
                if pid == self.pid:
                    self._status = os.waitstatus_to_exitcode(status)
        return self._status
