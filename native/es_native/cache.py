"""The disk cache of compiled kernels.

Numba's own cache keeps an index that concurrent ranks can corrupt, misses changes in inlined files, and fails in a
read-only home. Here each compiled function is one file with a checksum. Its name is a hash of all that the code depends
on, and a rename puts it in place. A file that is missing, damaged or unwritable only costs a compilation.

Each new version of this package or of a library gives new names, and so does each new model or network. So files
that nobody uses any more are removed, and the folder has a largest size.
"""

import contextlib
import functools
import hashlib
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np

from es_native.numba_internals import dump_compiled, load_compiled

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_NAME_LENGTH = 40  # hexadecimal digits
_SUFFIX = ".kernel"
_PARTIAL_SUFFIX = ".part"  # of a file that is being written, or whose writer was killed

_DAY = 24 * 60 * 60  # seconds
_KEEP_UNUSED_FOR = 30 * _DAY
_MOST_BYTES = 250_000_000  # room for about two thousand kernels
_BYTES_BETWEEN_EVICTIONS = 10_000_000  # Listing the folder at every write would burden a shared file system.

_bytes_until_eviction: dict[Path, int] = {}  # what this process may still write into a folder


@functools.cache
def cache_folder() -> Path | None:
    """The first usable folder of: Numba's setting, the user's cache, a private one among the temporary files."""
    for folder in _candidate_folders():
        if _is_usable(folder):
            return folder
    return None


def read_cached(key: str) -> bytes | None:
    """What the same sources and libraries stored under this key, if it is there and undamaged."""
    path = _path(key)
    if path is None:
        return None
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum = content[:_CHECKSUM_BYTES]
    payload = content[_CHECKSUM_BYTES:]
    if hashlib.sha256(payload).digest() != checksum:
        return None
    _mark_as_used(path)
    return payload


def write_cached(key: str, payload: bytes) -> None:
    """Store `payload` under this key, if the disk allows it."""
    path = _path(key)
    if path is None:
        return
    _evict_if_due(path.parent, len(payload))
    with contextlib.suppress(OSError), tempfile.NamedTemporaryFile(dir=path.parent, suffix=_PARTIAL_SUFFIX) as partial:
        partial.write(hashlib.sha256(payload).digest() + payload)
        partial.flush()
        os.replace(partial.name, path)


class KernelCache:
    """The cache of one jitted function. Numba calls it as it would call `numba.core.caching.FunctionCache`."""

    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def cache_path(self) -> str:
        return str(cache_folder())

    def load_overload(self, signature: Any, context: Any) -> Any:
        payload = read_cached(self._key(signature, context.codegen()))
        if payload is None:
            return None
        return load_compiled(payload, context)

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:
            return  # such code holds addresses that are valid only in this process
        write_cached(self._key(signature, result.codegen), dump_compiled(result))

    def flush(self) -> None:
        """There is nothing to discard, because a changed source has another file name."""

    def _key(self, signature: Any, codegen: Any) -> str:
        arguments = getattr(signature, "args", signature)  # Numba passes a signature or a tuple of types
        return repr((self._name, [str(argument) for argument in arguments], codegen.magic_tuple()))


def _candidate_folders() -> list[Path]:
    folders = []
    numba_folder = os.environ.get("NUMBA_CACHE_DIR")
    if numba_folder:
        folders.append(Path(numba_folder, "es-engine"))
    user_folder = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folders.append(Path(user_folder, "es-engine"))
    with contextlib.suppress(OSError):  # there may be no temporary folder
        folders.append(Path(tempfile.gettempdir(), f"es-engine-{os.getuid()}"))
    return folders


def _is_usable(folder: Path) -> bool:
    """Create the folder. It must be writable, and the user's own, because machine code is loaded from it."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if folder.stat().st_uid != os.getuid():
            return False
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def _path(key: str) -> Path | None:
    folder = cache_folder()
    if folder is None:
        return None
    digest = hashlib.sha256((_toolchain_hash() + key).encode()).hexdigest()
    return folder / (digest[:_NAME_LENGTH] + _SUFFIX)


@functools.cache
def _toolchain_hash() -> str:
    """A hash of the libraries' versions and of all sources of this package, any of which a kernel may inline."""
    versions = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
    digest = hashlib.sha256(repr(versions).encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


def _mark_as_used(path: Path) -> None:
    """Renew the file's modification time, because many file systems keep no access time.

    Once a day is enough, and spares a shared file system a write from every rank at every start.
    """
    with contextlib.suppress(OSError):
        if _age(path.stat()) > _DAY:
            os.utime(path)


def _evict_if_due(folder: Path, new_bytes: int) -> None:
    """Evict at a process's first write, and again whenever it has written much."""
    remaining = _bytes_until_eviction.get(folder, 0) - new_bytes
    if remaining < 0:
        _evict(folder)
        remaining = _BYTES_BETWEEN_EVICTIONS
    _bytes_until_eviction[folder] = remaining


def _evict(folder: Path) -> None:
    """Remove the files that were not used for a long time, and the least recently used ones that do not fit.

    This needs no lock. A process holds the kernels that it has read in memory, and compiles one that has gone.
    """
    total_bytes = 0
    for age, size, path in sorted(_own_files(folder)):
        total_bytes += size
        if age > _KEEP_UNUSED_FOR or total_bytes > _MOST_BYTES:
            with contextlib.suppress(OSError):  # another rank may remove the file first
                path.unlink()


def _own_files(folder: Path) -> list[tuple[float, int, Path]]:
    """The age, the size and the path of each file that a cache has written."""
    files = []
    with contextlib.suppress(OSError):
        for path in folder.iterdir():
            if path.suffix in (_SUFFIX, _PARTIAL_SUFFIX):
                with contextlib.suppress(OSError):
                    status = path.stat()
                    files.append((_age(status), status.st_size, path))
    return files


def _age(status: os.stat_result) -> float:
    """Seconds since a file was written or marked as used."""
    return time.time() - status.st_mtime
