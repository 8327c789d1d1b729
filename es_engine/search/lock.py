"""Keeps a second job out of a run folder, without file locks and without comparing the clocks of two hosts.

The owner keeps changing its claim file. On the owner's host, its process shows at once whether the claim is live. From
anywhere else, a claim that stays the same for a while is dead.
"""

import contextlib
import json
import os
import socket
import threading
import time
import warnings
from pathlib import Path
from typing import Any, Self

from es_engine.errors import EngineError, UsageError

LOCK_FILE = ".claim"
_BEAT_SECONDS, _DEAD_SECONDS = 1.0, 10.0
_LOOK_SECONDS = 0.1
_COUNTER = b"%12d"  # of one width, so that a beat needs no room on the disk
_PF_EXITING = 0x4  # Linux's flag for a zombie, and for a killed process that still frees its memory


class RunLock:
    """Holds an existing folder for the length of a block."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / LOCK_FILE
        owner = {"host": socket.gethostname(), "pid": os.getpid(), "token": os.urandom(8).hex()}
        self._line = json.dumps(owner | {"machine": _machine(), "born": _birth(os.getpid())}).encode() + b"\n"
        self._beats = 0
        self._beaten = time.monotonic()
        self._lost = False
        self._lock = threading.Lock()
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._keep_beating, name="es-engine claim", daemon=True)

    def __enter__(self) -> Self:
        try:
            while not self._create():
                self._remove_if_dead()
        except OSError as error:
            raise EngineError(f"cannot write in {self._path.parent}: {error.strerror}") from error
        self._heart.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._heart.join()
        with contextlib.suppress(OSError):
            if self._path.read_bytes().startswith(self._line):
                self._path.unlink()

    def check(self) -> None:
        """Call before a write: a job that was suspended for long may have been taken for dead."""
        if time.monotonic() - self._beaten > 2 * _BEAT_SECONDS:
            self._beat()
        if self._lost:
            raise EngineError(f"another job has taken over {self._path.parent}, or it was removed; this job ends here")

    def _create(self) -> bool:
        try:
            with open(self._path, "xb") as file:
                file.write(self._line + _COUNTER % 0)
        except FileExistsError:
            return False
        except OSError:
            self._path.unlink(missing_ok=True)
            raise
        return True

    def _remove_if_dead(self) -> None:
        seen = self._read()
        if seen is None:
            return
        owner = _owner(seen)
        if owner.get("machine") and owner["machine"] == _machine():
            alive = _birth(owner["pid"]) == owner["born"]
        else:
            alive = self._keeps_changing(seen)
        if alive:
            owner = owner or _owner(self._read() or b"")
            raise UsageError(
                f"{self._path.parent} is in use by process {owner.get('pid')} on {owner.get('host')}. Give another "
                f"--out, or stop that run first: touch {self._path.parent / 'STOP'}"
            )
        if self._read() == seen:  # another job may have been quicker
            self._path.unlink(missing_ok=True)

    def _keeps_changing(self, seen: bytes) -> bool:
        deadline = time.monotonic() + _DEAD_SECONDS
        while (now := self._read()) == seen:
            if time.monotonic() > deadline:
                message = f"took over {self._path.parent} from a job that has been silent for {_DEAD_SECONDS:g} s"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
                return False
            time.sleep(_LOOK_SECONDS)
        return now is not None

    def _read(self) -> bytes | None:
        try:
            return self._path.read_bytes()  # opened each time, which is when NFS looks at the server
        except FileNotFoundError:
            return None

    def _keep_beating(self) -> None:
        while not self._released.wait(_BEAT_SECONDS):
            self._beat()

    def _beat(self) -> None:
        with self._lock, contextlib.suppress(OSError):  # a passing fault of the file system proves nothing
            self._beats += 1
            try:
                with open(self._path, "r+b", buffering=0) as file:
                    self._lost |= file.read(len(self._line)) != self._line
                    if not self._lost:
                        file.write(_COUNTER % self._beats)
            except FileNotFoundError:
                self._lost = True
            self._beaten = time.monotonic()


def _owner(content: bytes) -> dict[str, Any]:
    """Empty for a claim that was cut short."""
    with contextlib.suppress(ValueError, TypeError, KeyError):
        found = json.loads(content.partition(b"\n")[0])
        return {key: found[key] for key in ("host", "pid", "machine", "born")}
    return {}


def _machine() -> str | None:
    """The same wherever process ids mean the same. A host name does not say so: containers may share one."""
    with contextlib.suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")
    return None


def _birth(pid: int) -> int | None:
    """The clock tick at which a live process began, which tells it from a later one with the same id."""
    with contextlib.suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        flags = int(fields[6])
        start_time = int(fields[19])
        return None if flags & _PF_EXITING else start_time
    return None
