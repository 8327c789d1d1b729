"""Finds and loads the MPI library and its launcher."""

import os
import re
import shutil
import sys
import tempfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from es_engine.cluster.launchers import current_launch
from es_engine.cluster.memory import uses_memfd
from es_engine.errors import UsageError

INSTALL_MPI = "install one with `pip install mpich`, or load your site's MPI module"
_SHM_BYTES_A_RANK, _MOST_RANKS_A_NODE = 16 << 20, 256  # the libraries take about 5 MB by default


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
        raise UsageError(f"several ranks need an MPI library ({reason}); {INSTALL_MPI}") from error


def library_name(mpi: Any) -> str:
    """Such as "MPICH 5.0.2"."""
    vendor, version = mpi.get_vendor()
    return f"{vendor} {'.'.join(map(str, version))}"


def spare_small_shm(ranks: int) -> None:
    """Before MPI starts, keep it from filling a small /dev/shm, such as Docker's 64 MB: it would die of SIGBUS."""
    with suppress(OSError):
        # The size and not the free room, so that all ranks of a node decide alike.
        if shutil.disk_usage("/dev/shm").total < _SHM_BYTES_A_RANK * min(ranks, _MOST_RANKS_A_NODE):
            os.environ.setdefault("UCX_TLS", "^posix")  # System V memory then serves
            os.environ.setdefault("MPIR_CVAR_CH4_SHM_POSIX_IQUEUE_CELL_SIZE", "2048")
            os.environ.setdefault("OMPI_MCA_btl_sm_backing_directory", tempfile.gettempdir())


def unlink_segments() -> None:
    """Remove the names of MPICH's shared memory, which a killed or aborted job would leave behind on every node.

    Call it once all ranks have started MPI. A leftover also breaks a later job that comes to the same name.
    """
    with suppress(OSError):
        mapped = Path("/proc/self/maps").read_text(errors="replace")
        for path in re.findall(r"/dev/shm/mpich_shm_\w+$", mapped, re.MULTILINE):
            Path(path).unlink(missing_ok=True)


def find_mpirun() -> str | None:
    """The launcher beside this Python, where a wheel puts it, or else on PATH."""
    for folders in (str(Path(sys.executable).parent), os.environ.get("PATH", "")):
        for name in ("mpirun", "mpiexec"):
            if path := shutil.which(name, path=folders):
                return path
    return None


def advice() -> str:
    """One line on how to get more cores."""
    if find_mpirun() is None:
        return f"running on one core, as no MPI library was found; {INSTALL_MPI}, then add --workers N"
    return "running on one core; for more, add --workers N or start the command with `mpirun -n N`"


def describe_mpi() -> dict[str, str | None]:
    """What a job would run on: `library`, `mpirun`, `launcher` and `shared_memory`, each None if there is none.

    It loads the library in a child process, so that MPI in this one stays as it was.
    """
    import subprocess

    code = "from es_engine.cluster.library import *; print(library_name(load_mpi()))"
    try:
        library = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        library = ""
    launch = current_launch()
    return {
        "library": library.strip() or None,
        "mpirun": find_mpirun(),
        "launcher": launch.launcher if launch else None,
        "shared_memory": "memfd" if uses_memfd() else "temporary file",
    }
