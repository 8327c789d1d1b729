"""The lock that keeps a second job away from a run's files.

It uses no file locks, which many network file systems lack, and never compares the clocks of two hosts. The owner
writes who it is into the lock file, and then changes a counter there once a second: its heartbeat. On the owner's host,
another job sees at once whether that process lives. On any other host, it waits for a heartbeat.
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

LOCK_FILE = ".claim"  # every release must use this name, or two of them could share a folder
_HEARTBEAT_SECONDS = 1.0
_DEAD_SECONDS = 10.0  # without a heartbeat
_POLL_SECONDS = 0.1
_COUNTER = b"%12d"  # always the same width, so that a heartbeat needs no more room on the disk
_PF_EXITING = 0x4  # Linux's flag for a zombie, and for a killed process that is still freeing its memory


class RunLock:
    """Locks an existing folder, or one file in such a folder, for the length of a `with` block."""

    def __init__(self, target: Path, *, is_file: bool = False) -> None:
        self._target = target
        if is_file:
            self._path = target.with_name(f".{target.name}.lock")
            self._advice = "Give another checkpoint path, or stop that search first"
        else:
            self._path = target / LOCK_FILE
            self._advice = f"Give another --out, or stop that run first: touch {target / 'STOP'}"
        self._owner_line = json.dumps(_this_owner()).encode() + b"\n"
        self._heartbeats = 0
        self._last_heartbeat = time.monotonic()
        self._lost = False
        self._mutex = threading.Lock()
        self._released = threading.Event()
        self._heartbeat_thread = threading.Thread(target=self._send_heartbeats, name="es-engine lock", daemon=True)

    def __enter__(self) -> Self:
        try:
            while not self._create():
                self._remove_if_dead()
        except OSError as error:
            raise EngineError(f"cannot write in {self._path.parent}: {error.strerror}") from error
        self._heartbeat_thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._heartbeat_thread.join()
        with contextlib.suppress(OSError):
            if self._path.read_bytes().startswith(self._owner_line):
                self._path.unlink()

    def check(self) -> None:
        """Call before a write. If this job was suspended for long, another may have taken the lock."""
        if time.monotonic() - self._last_heartbeat > 2 * _HEARTBEAT_SECONDS:
            self._heartbeat()
        if self._lost:
            raise EngineError(f"another job has taken over {self._target}, or it was removed; this job ends here")

    def _create(self) -> bool:
        """Create the lock file. Return false if there is one already."""
        try:
            with open(self._path, "xb") as file:
                file.write(self._owner_line + _COUNTER % 0)
        except FileExistsError:
            return False
        except OSError:
            self._path.unlink(missing_ok=True)
            raise
        return True

    def _remove_if_dead(self) -> None:
        """Remove another job's lock file, or raise an error if that job is alive."""
        content = self._read()
        if content is None:
            return
        if self._owner_is_alive(content):
            owner = _parse_owner(self._read() or content)  # the first read may have come before the owner's write
            raise UsageError(
                f"{self._target} is in use by process {owner.get('pid')} on {owner.get('host')}. {self._advice}"
            )
        if self._read() == content:  # otherwise a third job has taken the lock meanwhile
            self._path.unlink(missing_ok=True)

    def _owner_is_alive(self, content: bytes) -> bool:
        owner = _parse_owner(content)
        machine = _machine_id()
        if machine is not None and owner.get("machine") == machine:
            return bool(_start_time(owner["pid"]) == owner["born"])
        return self._sees_heartbeat(content)

    def _sees_heartbeat(self, content: bytes) -> bool:
        deadline = time.monotonic() + _DEAD_SECONDS
        while (latest := self._read()) == content:
            if time.monotonic() > deadline:
                message = f"took over {self._target} from a job that has been silent for {_DEAD_SECONDS:g} s"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
                return False
            time.sleep(_POLL_SECONDS)
        return latest is not None

    def _read(self) -> bytes | None:
        try:
            return self._path.read_bytes()  # NFS asks the server only when a file is opened, so open it each time
        except FileNotFoundError:
            return None

    def _send_heartbeats(self) -> None:
        while not self._released.wait(_HEARTBEAT_SECONDS):
            self._heartbeat()

    def _heartbeat(self) -> None:
        with self._mutex:
            try:
                self._write_counter()
            except FileNotFoundError:
                self._lost = True
            except OSError:  # a passing fault of the file system does not mean that the lock is lost
                return
            self._last_heartbeat = time.monotonic()

    def _write_counter(self) -> None:
        self._heartbeats += 1
        with open(self._path, "r+b", buffering=0) as file:
            if file.read(len(self._owner_line)) != self._owner_line:
                self._lost = True
            if not self._lost:
                file.write(_COUNTER % self._heartbeats)


def _this_owner() -> dict[str, Any]:
    return {
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "token": os.urandom(8).hex(),  # tells two locks of one process apart
        "machine": _machine_id(),
        "born": _start_time(os.getpid()),
    }


def _parse_owner(content: bytes) -> dict[str, Any]:
    """Empty for a lock file that was cut short."""
    first_line = content.partition(b"\n")[0]
    try:
        owner = json.loads(first_line)
        return {key: owner[key] for key in ("host", "pid", "machine", "born")}
    except (ValueError, TypeError, KeyError):
        return {}


def _machine_id() -> str | None:
    """Equal for two processes that see the same process ids. A host name is not enough: containers may share one."""
    try:
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return boot_id + os.readlink("/proc/self/ns/pid")
    except OSError:
        return None


def _start_time(pid: int) -> int | None:
    """The clock tick at which a live process began, which tells it from a later one with the same id."""
    try:
        stat = Path(f"/proc/{pid}/stat").read_bytes()
    except OSError:
        return None
    fields = stat.rpartition(b")")[2].split()  # those after the command's name, which may hold spaces
    flags = int(fields[6])
    start_time = int(fields[19])
    return None if flags & _PF_EXITING else start_time
