"""Running a program so that nothing of it outlives the call, even if the worker is killed."""

import contextlib
import math
import os
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from es_engine.cluster import environment_without_launcher
from es_engine.search.folder import STDERR_FILE, STDOUT_FILE

# The leader of the call's process group. Its input ends when the worker closes it or dies, and it then kills the group.
_GUARD = ["/bin/sh", "-c", "read line; kill -s KILL 0"]
_POLL_SECONDS = 0.1  # A signal that lands on another thread does not end a wait, so its handler needs this to run.


class ProcessEnd(NamedTuple):
    """How a program ended."""

    status: int  # minus the signal's number if one killed it
    timed_out: bool
    group_was_signalled: bool  # as by a batch system that ends the job


def run_process(command: Sequence[str], folder: Path, timeout: float | None) -> ProcessEnd:
    """Run the command in the folder, with its output in two files there."""
    with contextlib.ExitStack() as cleanup:
        guard = cleanup.enter_context(subprocess.Popen(_GUARD, stdin=subprocess.PIPE, process_group=0))
        cleanup.callback(_kill_group, guard.pid)
        program = _start(command, folder, guard.pid)
        cleanup.callback(_kill_group, program.pid)  # if it has begun a group of its own, as `timeout` does
        cleanup.callback(_kill_with_descendants, program)
        # `Popen.wait` with a time limit polls, which would add up to 50 ms to each call.
        waiter = threading.Thread(target=program.wait, name="es-engine program", daemon=True)
        waiter.start()
        timed_out = not _ends_within(waiter, timeout)
        guard_has_ended = guard.poll() is not None
    return ProcessEnd(program.wait(), timed_out, guard_has_ended)


def _kill_group(group: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


def _kill_with_descendants(program: subprocess.Popen[bytes]) -> None:
    """A descendant may be in yet another group. Linux lists the children of each thread."""
    found = [program.pid] if program.returncode is None else []
    for pid in found:
        with contextlib.suppress(OSError):
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                found.extend(map(int, children.read_text().split()))
    for pid in found:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)


def _start(command: Sequence[str], folder: Path, group: int) -> subprocess.Popen[bytes]:
    with open(folder / STDOUT_FILE, "wb") as stdout, open(folder / STDERR_FILE, "wb") as stderr:
        return subprocess.Popen(
            command,
            cwd=folder,
            env=environment_without_launcher() | {"PWD": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            process_group=group,
        )


def _ends_within(thread: threading.Thread, seconds: float | None) -> bool:
    deadline = time.monotonic() + (seconds or math.inf)
    while thread.is_alive() and (left := deadline - time.monotonic()) > 0:
        thread.join(min(left, _POLL_SECONDS))
    return not thread.is_alive()
