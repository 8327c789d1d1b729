"""The disk cache of compiled kernels.

Numba's own cache keeps an index that concurrent ranks can corrupt, misses changes in inlined files, and fails in a
read-only home. Here each compiled function is one self-checking file, named by a hash of all that shaped it and put in
place by a rename. A file that is missing, damaged or unwritable only costs a compilation.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import tempfile
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import compiler, serialize
from numba.core.runtime import nrt

_DIGEST_BYTES = 32


@functools.cache
def cache_folder() -> Path | None:
    """The first usable folder of: Numba's setting, the user's cache, a private one among the temporary files."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folders = [Path(base, "es-engine") for base in (os.environ.get("NUMBA_CACHE_DIR"), home) if base]
    with contextlib.suppress(OSError):
        folders.append(Path(tempfile.gettempdir(), f"es-engine-{os.getuid()}"))
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if folder.stat().st_uid == os.getuid():  # machine code is loaded from here
                tempfile.TemporaryFile(dir=folder).close()
                return folder
    return None


@functools.cache
def _toolchain() -> str:
    digest = hashlib.sha256(repr((sys.version, numba.__version__, llvmlite.__version__, np.__version__)).encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


def read_cached(key: str) -> bytes | None:
    """What was stored under this key by the same sources and libraries, if it is there and sound."""
    path = _path(key)
    try:
        content = path.read_bytes() if path else b""
    except OSError:
        return None
    digest, payload = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    return payload if hashlib.sha256(payload).digest() == digest else None


def write_cached(key: str, payload: bytes) -> None:
    path = _path(key)
    if path is None:
        return
    with contextlib.suppress(OSError), tempfile.NamedTemporaryFile(dir=path.parent, suffix=".part") as part:
        part.write(hashlib.sha256(payload).digest() + payload)
        part.flush()
        os.replace(part.name, path)


def _path(key: str) -> Path | None:
    folder = cache_folder()
    name = hashlib.sha256((_toolchain() + key).encode()).hexdigest()[:40]
    return folder and folder / f"{name}.kernel"


class KernelCache:
    """Stands in for `numba.core.caching.FunctionCache` on one dispatcher."""

    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def cache_path(self) -> str:
        return str(cache_folder())

    def load_overload(self, signature: Any, context: Any) -> Any:
        payload = read_cached(self._key(signature, context.codegen()))
        if payload is None:
            return None
        nrt.rtsys.initialize(context)  # loaded code may allocate
        return compiler.CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # such code holds this process's addresses
            write_cached(self._key(signature, result.codegen), serialize.dumps(result._reduce()))

    def flush(self) -> None:
        """Nothing to forget: a changed source has another file name."""

    def _key(self, signature: Any, codegen: Any) -> str:
        arguments = getattr(signature, "args", signature)
        return repr((self._name, [str(argument) for argument in arguments], codegen.magic_tuple()))
