"""Replacing a file so that a reader, or a crash, sees the old content or the new and nothing between."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from es_engine.errors import EngineError

PARTIAL_FILES = ".*.part"  # matches the files of writes that were killed before their rename


def atomic_write(path: Path, content: bytes | memoryview, *, previous: Path | None = None) -> None:
    """Write `content` beside `path`, sync it, and rename it into place. The old file moves to `previous` if given."""
    try:
        with atomic_path(path, previous=previous) as partial:
            partial.write_bytes(content)
    except OSError as error:
        raise EngineError(f"cannot write {path}: {error.strerror}. What was saved before is intact") from error


@contextlib.contextmanager
def atomic_path(path: Path, *, previous: Path | None = None) -> Iterator[Path]:
    """Give a temporary path to write to. It is synced and renamed to `path` if the block ends without an error."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield partial
        _sync(partial)
        if previous is not None and path.exists():
            os.replace(path, previous)
        os.replace(partial, path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # some network file systems cannot sync a folder
        _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
