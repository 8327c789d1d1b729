"""Replacing a file so that a reader, or a crash, sees the old content or the new and nothing between."""

import contextlib
import os
from pathlib import Path

from es_engine.errors import EngineError


def atomic_write(path: Path, content: bytes | memoryview, *, previous: Path | None = None) -> None:
    """Write `content` beside `path`, sync it, and rename it into place. The old file moves to `previous` if given."""
    part = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with open(part, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if previous is not None and path.exists():
            os.replace(path, previous)
        os.replace(part, path)
    except OSError as error:
        raise EngineError(f"cannot write {path}: {error.strerror}. What was saved before is intact") from error
    finally:
        with contextlib.suppress(OSError):
            part.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # some network file systems cannot sync a folder
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
