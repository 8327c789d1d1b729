"""Keeps a simulator that ends the process from passing for a finished run, as Fortran's STOP would with status 0."""

import atexit
import ctypes
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from types import FrameType
from typing import NamedTuple, NoReturn

from es_engine.errors import EngineError

FAILED = 1  # an exit status
RESUMABLE = 75  # the exit status of a run that stopped early

Subject = Callable[[], str]
"""Names a call of the user's code, as in "the episode with seed 7". It is a function because few names are needed."""

subjects: dict[int, Subject | None] = {}  # what each thread is running; None is the script's own code, which may exit

_real_exit = os._exit
_STDERR = 2  # the file descriptor
_ENDING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)


class _Watch(NamedTuple):
    """An open block of `watch_exits`."""

    pid: int
    thread: int
    script_handlers: list[object]  # the code of the signal handlers that were set before the block


_watches: list[_Watch] = []


class UserExitError(EngineError, SystemExit):
    """A simulator called `sys.exit`. If nothing catches this, Python prints the message and exits with status 1."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.code = message


@contextmanager
def watch_exits() -> Iterator[None]:
    """In this block, C's `exit` and `os._exit` say what was running, and cannot give the status 0 or 75."""
    handlers = [getattr(signal.getsignal(number), "__code__", None) for number in _ENDING_SIGNALS]
    watch = _Watch(os.getpid(), threading.get_ident(), handlers)
    _register_c_handler(watch.pid)
    _watches.append(watch)
    os._exit = _checked_exit
    try:
        yield
    finally:
        _watches.remove(watch)
        if not _watches:
            os._exit = _real_exit


def is_in_scripts_handler(stack: Iterable[tuple[FrameType, int]]) -> bool:
    """A script's own signal handler may exit in the middle of a simulator's call, and has then chosen its status."""
    handlers = [code for watch in _watches for code in watch.script_handlers]
    return any(frame.f_code in handlers for frame, _ in stack)


def flush_output() -> None:
    """Write out what Python has buffered: before a fork, which would repeat it, or an exit that would drop it."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()


def end_fork(error: BaseException | None) -> NoReturn:
    """End a forked child with the status that Python would give it, but without its parent's clean-up."""
    status = FAILED
    try:
        if error is None:
            status = 0
        elif not isinstance(error, SystemExit):
            traceback.print_exception(error)
        elif error.code is None or isinstance(error.code, int):
            status = error.code or 0
        else:
            print(error.code, file=sys.stderr)
        flush_output()
    finally:
        _real_exit(status)


def _checked_exit(status: int) -> NoReturn:
    if _report_exit(f"os._exit({status})", may_be_script=True) and status % 256 in (0, RESUMABLE):
        status = FAILED
    _real_exit(status)


@cache
def _register_c_handler(pid: int) -> object:
    """Once for each process. The cache keeps the handler alive."""
    from es_native.exit_handler import call_at_c_exit  # A worker's program imports this module, and must start quickly.

    handler = call_at_c_exit(_on_c_exit)
    atexit.register(_watches.clear)  # Python's own end is no fault, even if a daemon thread is still inside a block.
    return handler


def _on_c_exit() -> None:
    if _report_exit("exit() in compiled code", may_be_script=False):
        ctypes.CDLL(None).exit(FAILED)  # The remaining handlers still run, so the simulator's own output is written.


def _report_exit(how: str, may_be_script: bool) -> bool:
    """Say which code ends the process, and return true, unless this exit is none of a run's business."""
    this_thread = threading.get_ident()
    threads = [watch.thread for watch in _watches if watch.pid == os.getpid()]
    if this_thread not in threads and (not threads or threading.current_thread() is threading.main_thread()):
        return False
    # Any other thread may be the simulator's own.
    subject = subjects.get(this_thread if this_thread in threads else threads[-1], _unnamed)
    if may_be_script and (subject is None or is_in_scripts_handler(traceback.walk_stack(sys._getframe()))):
        return False
    flush_output()
    with suppress(OSError):  # Not through `sys.stderr`, which a progress display may have replaced.
        os.write(_STDERR, f"error: {(subject or _unnamed)()} ended the process, by {how}\n".encode())
    return True


def _unnamed() -> str:
    return "your code or a library"
