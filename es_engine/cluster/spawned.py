"""`workers=N`: starts an MPI job on this machine and links the calling process to it, as its master.

The caller never loads MPI, so a notebook can do this any number of times and outlives any failure of the job.
"""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

from es_engine.cluster.bell import Bell
from es_engine.cluster.launchers import FAULT_TOLERANCE, environment_without_launcher
from es_engine.cluster.library import INSTALL_MPI, find_mpirun
from es_engine.cluster.link import Link
from es_engine.cluster.memory import NodeMemory
from es_engine.cluster.messages import Gone, Message
from es_engine.cluster.stream import Stream
from es_engine.cluster.threads import one_thread_variables
from es_engine.errors import UsageError

_PROGRAM = "import sys; sys.path[:] = sys.argv[2:]; from es_engine.cluster.relay import main; main(sys.argv[1])"
_START_SECONDS = 300.0
_END_SECONDS = 3.0
_NAP = 0.05
_LONGEST_TEMPORARY_FOLDER = 60  # a socket's whole path must fit in about 100 bytes


def _launcher_command(ranks: int) -> list[str]:
    """An mpirun command that starts local ranks, whatever the scheduler, and keeps the job when one dies."""
    mpirun = find_mpirun()
    if mpirun is None:
        raise UsageError(f"workers={ranks} needs an MPI library and its mpirun; {INSTALL_MPI}")
    version = subprocess.run([mpirun, "--version"], capture_output=True, text=True, errors="replace").stdout
    if "Open MPI" in version or "OpenRTE" in version:
        flags = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--host", f"localhost:{ranks}"]
        if "OpenRTE" not in version and ") 4." not in version:
            flags += ["--with-ft", "ulfm"]
    else:
        flags = ["-disable-auto-cleanup", "-genv", FAULT_TOLERANCE, "1", "-launcher", "fork", "-hosts", "localhost"]
    return [mpirun, *flags, "-n", str(ranks)]


class SpawnedLink(Link):
    """A link through the job's rank 0. If that rank dies, the master is left to work alone."""

    runs_users_program = False

    def __init__(self, ranks: int) -> None:
        command = _launcher_command(ranks)
        short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMPORARY_FOLDER
        folder = tempfile.mkdtemp(prefix="es-engine-", dir=None if short else "/tmp")
        address = os.path.join(folder, "socket")
        try:
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(address)
                listener.listen(1)
                self._job = subprocess.Popen(
                    [*command, sys.executable, "-c", _PROGRAM, address, *filter(None, sys.path), os.getcwd()],
                    stdin=subprocess.DEVNULL,
                    env=environment_without_launcher() | one_thread_variables(),
                    start_new_session=True,  # Ctrl-C is for the caller alone
                )
                try:
                    self._connect(listener)
                except BaseException:
                    self._kill()
                    raise
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        self._ended = False

    def _connect(self, listener: socket.socket) -> None:
        listener.settimeout(_NAP)
        deadline = time.monotonic() + _START_SECONDS
        while self._job.poll() is None and time.monotonic() < deadline:
            with suppress(TimeoutError):
                self._connection, _ = listener.accept()
                break
        else:
            raise UsageError(
                f"{find_mpirun()} could not start the ranks; if this Python has no MPI library to match, {INSTALL_MPI}"
            )
        descriptors = socket.recv_fds(self._connection, 1, 2)[1]
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        bell = Bell()
        self._stream = Stream(self._connection, bell)
        while not (letters := self._stream.read()):
            bell.sleep(_NAP)
        super().__init__(bell, NodeMemory(descriptors), letters[0])
        self._unread = letters[1:]

    def send(self, rank: int, message: Message) -> None:
        if not self._ended:
            self._stream.write((rank, message))

    def receive(self) -> list[tuple[int, Message]]:
        letters, self._unread = self._unread, []
        if not self._ended:
            try:
                letters += self._stream.read()
            except EOFError:
                self._ended = True
                self.bell.forget(self._connection)
                letters += [(rank, Gone(rank)) for rank in range(1, len(self.places))]
        return letters

    def wait(self, longest: float = _NAP) -> None:
        self.bell.sleep(_NAP)

    def release(self) -> None:
        with self._connection, suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        self.bell.close()
        try:
            with suppress(subprocess.TimeoutExpired):
                self._job.wait(_END_SECONDS)
        finally:
            self._kill()

    def _kill(self) -> None:
        """End the launcher, which takes its ranks with it."""
        self._job.kill()
        self._job.wait()
