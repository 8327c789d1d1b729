"""Every workaround for a particular MPI library or launcher.

Each begins with the versions on which the behaviour was seen. Other versions may have it too. To learn whether a
workaround is still needed, remove it and run the slow tests of tests/cluster and tests/hpc on the version in question.
"""

import os
import posix
import re
import shutil
import signal
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from es_engine.cluster.mpi.launchers import current_launch, launcher_rank
from es_engine.cluster.processes import ForkedProcess, fork
from es_engine.cluster.signals import STOP_SIGNALS, ignore_stop_signals
from es_engine.exits import flush_output

# MPICH 5.0 and Open MPI 5.0: a probe that finds nothing may have brought a message in, which the next one finds.
PROBES_BEFORE_SLEEP = 2

# srun of Slurm 22.05: the job's status is 0 only if every rank exits in order. So stopped ranks get this at the end.
RESUME_SIGNAL = signal.SIGCONT

_FAULT_TOLERANT_VARIABLE = "ES_ENGINE_FAULT_TOLERANT"
_SHM_BYTES_PER_RANK = 16 << 20  # The libraries take about 5 MB by default.
_MOST_RANKS_PER_NODE = 256
_DESCRIPTORS_TO_CLOSE = 1024
_OUTPUT_DRAIN_SECONDS = 0.1
_FIRST_REPORT_SECONDS = 1.0


# Which launcher keeps a job when one of its ranks dies.


def announces_deaths() -> bool:
    """MPICH 5.0, `mpirun -disable-auto-cleanup`: the job outlives a rank, and the other ranks get SIGUSR1.

    The launcher does not tell its ranks about the flag. Those on its own node can read its command line. The others
    need ES_ENGINE_FAULT_TOLERANT=1.
    """
    if "MPI_LOCALRANKID" not in os.environ:
        return False
    if os.environ.get(_FAULT_TOLERANT_VARIABLE) == "1":
        return True
    return any(argument.lstrip(b"-") == b"disable-auto-cleanup" for argument in _mpirun_arguments())


def stop_signals() -> list[signal.Signals]:
    """The signals by which this launcher passes on a request to stop."""
    return [number for number in STOP_SIGNALS if number != signal.SIGUSR1 or not announces_deaths()]


def ignore_announcements() -> None:
    """MPICH 5.0, `-disable-auto-cleanup`: SIGUSR1 also goes to the programs that a rank has started, and kills them.

    They inherit SIG_IGN, but not a handler. This is for good, because a rank may die after the pool has closed.
    Call it after MPI_Init, which sets a handler.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    if is_main_thread and signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL and announces_deaths():
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)


def _mpirun_arguments() -> list[bytes]:
    """The arguments of the nearest ancestor that is an mpirun, if there is one and /proc shows it."""
    pid = os.getppid()
    with suppress(OSError):
        while pid > 1:
            program, *arguments = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
            if os.path.basename(program).startswith((b"mpirun", b"mpiexec")):
                return arguments
            # The file reads "pid (name) state parent ...", and the name may hold spaces and brackets.
            after_name = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2]
            pid = int(after_name.split()[1])
    return []


def survives_abort() -> bool:
    """Open MPI 5.0, `mpirun --with-ft ulfm`: the job outlives a rank, and MPI_Abort hangs after that."""
    return os.environ.get("OMPI_MCA_mpi_ft_enable", "").lower() in ("1", "true")  # noqa: SIM112


# At start-up.


def before_init() -> None:
    """Apply the workarounds that must come before MPI_Init."""
    _spare_small_shm()
    if announces_deaths():
        _survive_sends_to_dead_ranks()
        if launcher_rank():
            _hide_death_from_launcher()
    if survives_abort():
        _skip_barrier_in_finalize()


def _spare_small_shm() -> None:
    """MPICH 5.0 and Open MPI 5.0: they fill a small /dev/shm, such as Docker's 64 MB, and then die of SIGBUS."""
    launch = current_launch()
    ranks = _MOST_RANKS_PER_NODE
    if launch is not None and launch.size:
        ranks = min(launch.size, ranks)
    with suppress(OSError):
        # This is the size and not the free room, so that all ranks of a node decide alike.
        if shutil.disk_usage("/dev/shm").total < _SHM_BYTES_PER_RANK * ranks:
            os.environ.setdefault("UCX_TLS", "^posix")  # System V memory then serves.
            os.environ.setdefault("MPIR_CVAR_CH4_SHM_POSIX_IQUEUE_CELL_SIZE", "2048")
            os.environ.setdefault("OMPI_MCA_btl_sm_backing_directory", tempfile.gettempdir())


def _survive_sends_to_dead_ranks() -> None:
    """MPICH 5.0 with UCX 1.20: a send that fails at once, as one to a dead rank of another node does, is a SIGSEGV.

    One kind of send never fails at once: a synchronous one, that UCX's older protocols copy and send eagerly. It waits
    for the receiver's answer whatever has happened. These variables choose that protocol for `sends_synchronously`.
    """
    os.environ.setdefault("UCX_PROTO_ENABLE", "n")
    os.environ.setdefault("UCX_RNDV_THRESH", "inf")
    os.environ.setdefault("UCX_ZCOPY_THRESH", "inf")


def _hide_death_from_launcher() -> None:
    """MPICH 5.0, `-disable-auto-cleanup`: the launcher still kills a node's ranks if it sees one die of a signal.

    So the rank goes on in a fork, while the process that the launcher knows waits for it and then exits normally.
    """
    pid = fork()
    if pid == 0:
        return
    ignore_stop_signals()
    os.closerange(3, _DESCRIPTORS_TO_CLOSE)  # The launcher learns of the death when the rank's socket closes.
    status = ForkedProcess(pid).wait()
    posix._exit(max(status, 0))  # During a run, `os._exit` blames the user's code.


def _skip_barrier_in_finalize() -> None:
    """Open MPI 5.0, `--with-ft ulfm`: that barrier may wait for a dead rank. shutdown.py does its job."""
    os.environ.setdefault("OMPI_MCA_async_mpi_finalize", "1")


def unlink_segments() -> None:
    """MPICH 5.0: a killed or aborted job leaves its shared memory in /dev/shm, on every node.

    A leftover also breaks a later job that comes to the same name. Call this once all ranks have started MPI.
    """
    with suppress(OSError):
        mappings = Path("/proc/self/maps").read_text(errors="replace")
        for path in re.findall(r"/dev/shm/mpich_shm_\w+$", mappings, re.MULTILINE):
            Path(path).unlink(missing_ok=True)


def let_rank_0_report_first() -> None:
    """MPICH 5.0 and Open MPI 5.0: mpirun ends all ranks when one fails, perhaps before rank 0 has printed why."""
    if launcher_rank():
        time.sleep(_FIRST_REPORT_SECONDS)


# While the job runs.


def sends_synchronously() -> bool:
    """Whether a message to another node needs MPI_Issend. `_survive_sends_to_dead_ranks` says why."""
    return announces_deaths()


def acknowledge_failures(mpi: Any, comm: Any) -> list[int]:
    """Open MPI 5.0, `--with-ft ulfm`: after a death, every probe fails until this is called. Return the dead ranks."""
    try:
        comm.Ack_failed()
        return list(comm.Get_failed().Translate_ranks(None, comm.Get_group()))
    except (NotImplementedError, mpi.Exception):
        return []


# At the end.


class ExitStatusRecorder:
    """MPICH 5.0: MPI_Finalize hangs after a rank is lost, so the job must end by MPI_Abort, which needs the status.

    Python does not tell an exit handler the status. So `install` replaces `sys.exit`, for the life of the process.
    """

    def __init__(self) -> None:
        self.status = 0

    def install(self) -> None:
        real_exit = sys.exit

        def recording_exit(status: Any = None, /) -> NoReturn:
            if isinstance(status, int):
                self.status = status
            else:  # Python prints any other value but None, and exits with 1.
                self.status = 0 if status is None else 1
            real_exit(status)

        sys.exit = recording_exit


def before_abort() -> None:
    """MPICH 5.0 and Open MPI 5.0: an abort drops output that mpirun has not passed on, and is announced as an error."""
    flush_output()
    time.sleep(_OUTPUT_DRAIN_SECONDS)
    stderr = 2
    os.dup2(os.open(os.devnull, os.O_WRONLY), stderr)
