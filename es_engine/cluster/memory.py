"""The memory that the ranks of a node share: a slot for the latest large job, and an arena for arrays.

Both are files without a name, so they do not count against /dev/shm and vanish with their last user. No rank waits for
a lock that another holds while it works, since that rank might be stopped.
"""

from __future__ import annotations

import fcntl
import math
import mmap
import os
import tempfile
import weakref
import zlib
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from es_engine.cluster.protocol import JobRef
from es_engine.cluster.shared import Recipe, adopt, shared_array

if TYPE_CHECKING:
    from numpy.typing import NDArray

_SERIAL_BYTES = 8  # The job slot holds the serial number of a map, and then its job.
_ALIGNMENT = 1 << 16  # a multiple of every page size in use

# In the arena, an array is followed by one of these flags for each of its blocks.
_EMPTY = b"\0"
_CLAIMED = b"\1"
_FILLED = b"\2"


def uses_memfd() -> bool:
    """Whether other processes can reach a file that lives in memory alone. If not, a temporary file serves."""
    return hasattr(os, "memfd_create") and os.path.isdir(f"/proc/{os.getpid()}/fd")


def make_job_ref(serial: int, job: bytes) -> JobRef:
    """Describe a pickled job, so that a reader can tell it from any other, and from half of one."""
    return JobRef(serial, len(job), zlib.crc32(job))


def _arena_bytes(recipe: Recipe) -> int:
    """The room that an array takes in the arena: its data, its flags, and a spare byte that sets the file's length."""
    import numpy as np

    size = recipe.length * np.dtype(recipe.dtype).itemsize + recipe.blocks + 1
    return math.ceil(size / _ALIGNMENT) * _ALIGNMENT


class NodeMemory:
    """One process's handle on its node's memory. It owns the descriptors of the job slot and of the arena."""

    def __init__(self, descriptors: list[int], paths: list[str] | None = None) -> None:
        self.descriptors = descriptors
        self.paths = paths or []
        self._slot, self._arena = descriptors
        self._arena_end = 0
        for descriptor in descriptors:
            weakref.finalize(self, os.close, descriptor).atexit = False

    @classmethod
    def create(cls) -> NodeMemory:
        """Make the files. Others can `attach` to `paths` until `unlink` is called."""
        descriptors = []
        paths = []
        for name in ("job-slot", "arena"):
            if uses_memfd():
                descriptor = os.memfd_create(f"es-engine-{name}")
                path = f"/proc/{os.getpid()}/fd/{descriptor}"
            else:
                descriptor, path = tempfile.mkstemp(prefix="es-engine-")
            descriptors.append(descriptor)
            paths.append(path)
        return cls(descriptors, paths)

    def write_token(self, token: bytes) -> None:
        """Write what `attach` will look for."""
        os.pwrite(self._slot, token, _SERIAL_BYTES)

    @classmethod
    def attach(cls, paths: list[str], token: bytes) -> NodeMemory | None:
        """Open another rank's files, if this process can see them. In a container, a path may mean another file."""
        with suppress(OSError):
            memory = cls([os.open(path, os.O_RDWR) for path in paths])
            if os.pread(memory._slot, len(token), _SERIAL_BYTES) == token:
                return memory
        return None

    def unlink(self) -> None:
        """Remove the files' names, if they have any."""
        for path in self.paths:
            if not path.startswith("/proc/"):
                os.unlink(path)
        self.paths = []

    def write_job(self, job_ref: JobRef, job: bytes) -> None:
        """Put a job in the slot. If that fails, its readers will ask the master."""
        with suppress(OSError):
            os.pwrite(self._slot, job, _SERIAL_BYTES)
            os.pwrite(self._slot, job_ref.serial.to_bytes(_SERIAL_BYTES), 0)

    def job_serial(self) -> int:
        """The serial number of the map whose job is in the slot."""
        return int.from_bytes(os.pread(self._slot, _SERIAL_BYTES, 0))

    def read_job(self, job_ref: JobRef) -> bytes | None:
        """The job, or None if the slot holds something else."""
        job = os.pread(self._slot, job_ref.length, _SERIAL_BYTES)
        return job if make_job_ref(job_ref.serial, job) == job_ref else None

    def allocate(self, recipe: Recipe) -> int:
        """Choose an array's offset in the arena. The master does this for all nodes, and never reuses an offset."""
        offset = self._arena_end
        self._arena_end += _arena_bytes(recipe)
        return offset

    def share(self, recipe: Recipe, offset: int) -> NDArray[Any]:
        """Make `shared_array(recipe)` the array at `offset` in the arena, and help to fill it."""
        with suppress(OSError):  # Without room for the file, each rank makes its own copy.
            adopt(recipe, self._map_array(recipe, offset))
        return shared_array(recipe)

    def _map_array(self, recipe: Recipe, offset: int) -> NDArray[Any]:
        import numpy as np

        size = _arena_bytes(recipe)
        with suppress(OSError):  # This lock tells `_free_pages` on other ranks that the array is in use.
            fcntl.lockf(self._slot, fcntl.LOCK_SH, 1, offset)
        if not uses_memfd() and hasattr(os, "posix_fallocate"):  # A full disk must raise here, not SIGBUS later.
            os.posix_fallocate(self._arena, offset, size)
        os.pwrite(self._arena, b"\0", offset + size - 1)
        self._fill(recipe, offset, size)
        mapping = mmap.mmap(self._arena, size, offset=offset, access=mmap.ACCESS_READ)
        weakref.finalize(mapping, self._free_pages, offset, size, os.getpid()).atexit = False
        return np.frombuffer(mapping, recipe.dtype, recipe.length)

    def _fill(self, recipe: Recipe, offset: int, size: int) -> None:
        import numpy as np

        array = np.frombuffer(mmap.mmap(self._arena, size, offset=offset), recipe.dtype, recipe.length)
        flags = offset + array.nbytes
        for block in range(recipe.blocks):
            if os.pread(self._arena, 1, flags + block) == _EMPTY:
                os.pwrite(self._arena, _CLAIMED, flags + block)
                recipe.fill(block, array)
                os.pwrite(self._arena, _FILLED, flags + block)
        # The ranks that have claimed the other blocks may never finish them.
        for block in range(recipe.blocks):
            if os.pread(self._arena, 1, flags + block) != _FILLED:
                recipe.fill(block, array)
                os.pwrite(self._arena, _FILLED, flags + block)

    def _free_pages(self, offset: int, size: int, owner_pid: int) -> None:
        """Return an array's pages to the system, if this rank was its last user."""
        if os.getpid() != owner_pid or not hasattr(mmap, "MADV_REMOVE"):
            return
        with suppress(OSError):
            fcntl.lockf(self._slot, fcntl.LOCK_UN, 1, offset)
            fcntl.lockf(self._slot, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
            try:
                with mmap.mmap(self._arena, size, offset=offset) as mapping:
                    mapping.madvise(mmap.MADV_REMOVE)
            finally:
                fcntl.lockf(self._slot, fcntl.LOCK_UN, 1, offset)
