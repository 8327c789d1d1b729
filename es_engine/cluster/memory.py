"""The memory that the ranks of a node share: a board for the latest snapshot, and an arena for arrays.

Both are files without a name, so they do not count against /dev/shm and vanish with their last user. No rank waits for
a lock that another holds while it works, since that rank might be stopped.
"""

from __future__ import annotations

import fcntl
import mmap
import os
import tempfile
import weakref
import zlib
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from es_engine.cluster.messages import Notice
from es_engine.cluster.shared import Recipe, adopt, shared_array

if TYPE_CHECKING:
    from numpy.typing import NDArray

_SERIAL_BYTES = 8
_CLAIMED, _FILLED = b"\1", b"\2"
_ALIGNMENT = 1 << 16  # a multiple of every page size in use


def uses_memfd() -> bool:
    """Whether other processes can reach a file that lives in memory alone. If not, a temporary file serves."""
    return hasattr(os, "memfd_create") and os.path.isdir(f"/proc/{os.getpid()}/fd")


def notice_for(serial: int, data: bytes) -> Notice:
    """Describe a snapshot so that a reader can tell it from any other, and from half of one."""
    return Notice(serial, len(data), zlib.crc32(data))


def arena_bytes(recipe: Recipe) -> int:
    """The room that an array takes in the arena: its data, then a flag for each block and a spare byte."""
    import numpy as np

    size = recipe.length * np.dtype(recipe.dtype).itemsize + recipe.blocks + 1
    return -(-size // _ALIGNMENT) * _ALIGNMENT


class NodeMemory:
    """One rank's handle on its node's memory."""

    def __init__(self, descriptors: list[int], paths: list[str] | None = None) -> None:
        self.descriptors = descriptors
        self.paths = paths or []
        self._board, self._arena = descriptors
        for descriptor in descriptors:
            weakref.finalize(self, os.close, descriptor).atexit = False

    @classmethod
    def create(cls) -> NodeMemory:
        """Make the files. Others can `attach` to `paths` until `hide` is called."""
        if uses_memfd():
            descriptors = [os.memfd_create(f"es-engine-{name}") for name in ("board", "arena")]
            return cls(descriptors, [f"/proc/{os.getpid()}/fd/{each}" for each in descriptors])
        files = [tempfile.mkstemp(prefix="es-engine-") for _ in range(2)]
        return cls([descriptor for descriptor, _ in files], [path for _, path in files])

    def mark(self, token: bytes) -> None:
        """Write what `attach` will look for."""
        os.pwrite(self._board, token, _SERIAL_BYTES)

    @classmethod
    def attach(cls, paths: list[str], token: bytes) -> NodeMemory | None:
        """Open another rank's files, if this process can see them. In a container, a path may mean another file."""
        with suppress(OSError):
            memory = cls([os.open(path, os.O_RDWR) for path in paths])
            if os.pread(memory._board, len(token), _SERIAL_BYTES) == token:
                return memory
        return None

    def hide(self) -> None:
        """Remove the files' names, if they have any."""
        for path in self.paths:
            if not path.startswith("/proc/"):
                os.unlink(path)
        self.paths = []

    def post(self, notice: Notice, data: bytes) -> None:
        """Put a snapshot on the board. If that fails, its readers will ask the master."""
        with suppress(OSError):
            os.pwrite(self._board, data, _SERIAL_BYTES)
            os.pwrite(self._board, notice.serial.to_bytes(_SERIAL_BYTES), 0)

    def posted(self) -> int:
        """The serial number of what is on the board."""
        return int.from_bytes(os.pread(self._board, _SERIAL_BYTES, 0))

    def read(self, notice: Notice) -> bytes | None:
        """The snapshot, or None if the board holds something else."""
        data = os.pread(self._board, notice.length, _SERIAL_BYTES)
        return data if notice_for(notice.serial, data) == notice else None

    def share(self, recipe: Recipe, offset: int) -> NDArray[Any]:
        """Make `shared_array(recipe)` the array at `offset` in the arena, and help to fill it."""
        with suppress(OSError):  # without room for the file, each rank makes its own copy
            adopt(recipe, self._map(recipe, offset))
        return shared_array(recipe)

    def _map(self, recipe: Recipe, offset: int) -> NDArray[Any]:
        import numpy as np

        size = arena_bytes(recipe)
        with suppress(OSError):  # tells `_give_back` on other ranks that the array is in use
            fcntl.lockf(self._board, fcntl.LOCK_SH, 1, offset)
        if not uses_memfd() and hasattr(os, "posix_fallocate"):  # a full disk must raise here, not SIGBUS later
            os.posix_fallocate(self._arena, offset, size)
        os.pwrite(self._arena, b"\0", offset + size - 1)
        self._fill(recipe, offset, size)
        mapping = mmap.mmap(self._arena, size, offset=offset, access=mmap.ACCESS_READ)
        weakref.finalize(mapping, self._give_back, offset, size, os.getpid()).atexit = False
        return np.frombuffer(mapping, recipe.dtype, recipe.length)

    def _fill(self, recipe: Recipe, offset: int, size: int) -> None:
        import numpy as np

        array = np.frombuffer(mmap.mmap(self._arena, size, offset=offset), recipe.dtype, recipe.length)
        flags = offset + array.nbytes
        # The second pass takes over blocks that others have begun, in case they never finish.
        for skipped in ((_CLAIMED, _FILLED), (_FILLED,)):
            for block in range(recipe.blocks):
                state = os.pread(self._arena, 1, flags + block)
                if state not in skipped:
                    if state != _CLAIMED:
                        os.pwrite(self._arena, _CLAIMED, flags + block)
                    recipe.fill(block, array)
                    os.pwrite(self._arena, _FILLED, flags + block)

    def _give_back(self, offset: int, size: int, owner: int) -> None:
        """Return an array's pages to the system, if this rank was its last user."""
        if os.getpid() != owner or not hasattr(mmap, "MADV_REMOVE"):
            return
        with suppress(OSError):
            fcntl.lockf(self._board, fcntl.LOCK_UN, 1, offset)
            fcntl.lockf(self._board, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
            try:
                with mmap.mmap(self._arena, size, offset=offset) as mapping:
                    mapping.madvise(mmap.MADV_REMOVE)
            finally:
                fcntl.lockf(self._board, fcntl.LOCK_UN, 1, offset)
