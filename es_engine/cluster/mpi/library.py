"""Finds and loads the MPI library and its launcher."""

import os
import shutil
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from es_engine.cluster.mpi.launchers import current_launch
from es_engine.errors import UsageError

INSTALL_MPI = "install one with `pip install mpich`, or load your site's MPI module"
_PROBE = "from es_engine.cluster.mpi.library import library_name, load_mpi; print(library_name(load_mpi()))"
_PROBE_SECONDS = 60


def load_mpi() -> Any:
    """Return mpi4py's MPI module, without starting MPI."""
    if "mpi4py.MPI" in sys.modules:
        return sys.modules["mpi4py.MPI"]
    try:
        import mpi4py

        mpi4py.rc(initialize=False, finalize=True)
        return import_module("mpi4py.MPI")
    except (ImportError, RuntimeError, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise UsageError(
            f"ranks that a launcher starts need an MPI library ({reason}); {INSTALL_MPI}. "
            "On one machine, --workers N needs neither"
        ) from error


def library_name(mpi: Any) -> str:
    """Such as "MPICH 5.0.2"."""
    vendor, version = mpi.get_vendor()
    return f"{vendor} {'.'.join(map(str, version))}"


def find_mpirun() -> str | None:
    """The launcher beside this Python, where a wheel puts it, or else on PATH."""
    for folders in (str(Path(sys.executable).parent), os.environ.get("PATH", "")):
        for name in ("mpirun", "mpiexec"):
            path = shutil.which(name, path=folders)
            if path is not None:
                return path
    return None


def describe_mpi() -> dict[str, str | None]:
    """What a job would run on: `library`, `mpirun`, `launcher` and `shared_memory`, each None if there is none."""
    from es_engine.cluster.memory import uses_memfd

    launch = current_launch()
    return {
        "library": _probe_library(),
        "mpirun": find_mpirun(),
        "launcher": launch.launcher if launch else None,
        "shared_memory": "memfd" if uses_memfd() else "temporary file",
    }


def _probe_library() -> str | None:
    """Load the library in a child process, so that MPI in this one stays as it was."""
    import subprocess

    try:
        probe = subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, text=True, timeout=_PROBE_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return probe.stdout.strip() or None
