"""Fixtures for every test: a folder of its own, the installed commands, and a run's results."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import es_engine as es
from es_engine.cluster import find_mpirun

BIN = Path(sys.executable).parent
TIMINGS = ("wall_time", "steps_per_second", "idle_share", "serial_time")


@pytest.fixture(autouse=True, scope="session")
def _ctrl_c_works():
    """A shell starts a background job with SIGINT ignored, and some tests send that signal."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).resolve().parent.parent


@pytest.fixture
def cli():
    """`cli("es-train", *arguments, ranks=, status=, variables=)` runs a command to its end, in the test's folder.

    It checks the exit status, and returns the process with its `stdout` and `stderr`.
    """

    def run(program, *arguments, ranks=None, status=0, variables=None, seconds=300):
        launcher = [str(BIN / "mpirun"), "-n", str(ranks)] if ranks else []
        command = [*launcher, str(BIN / program), *map(str, arguments)]
        environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | (variables or {})
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, env=environment, text=True, start_new_session=True, **pipes) as process:
            try:
                stdout, stderr = process.communicate(timeout=seconds)
            except BaseException:
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise
        assert process.returncode == status, f"{stdout}\n{stderr}"
        return subprocess.CompletedProcess(command, status, stdout, stderr)

    return run


@pytest.fixture(scope="session")
def outcome():
    """`outcome(folder)` is what must repeat to the bit: both policies' weights, and the metrics without timings."""

    def read(folder):
        lines = [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]
        return {
            "centre": es.load_policy(Path(folder, "checkpoint.h5")).weights.tobytes(),
            "best": es.load_policy(folder).weights.tobytes(),
            "metrics": [{key: value for key, value in line.items() if key not in TIMINGS} for line in lines],
        }

    return read


class Job:
    """A running command. Its processes are known by a mark in their environment."""

    def __init__(self, command, folder, variables):
        self.folder = folder
        self._mark = uuid.uuid4().hex
        environment = os.environ | variables | {"TEST_JOB_MARK": self._mark}
        self._output = folder / f"output-{self._mark}"
        with self._output.open("w") as output:
            self.process = subprocess.Popen(
                command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )

    def finish(self, seconds=60):
        """Wait for the job, check that it leaves no process, and return its status."""
        status = self.process.wait(seconds)
        self.wait_until(lambda: not self.processes())
        return status

    def wait_until(self, condition, seconds=30):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, self.output
            is_running = self.process.poll() is None or self.processes()  # A starting process shows no mark yet.
            assert is_running or condition(), self.output
            time.sleep(0.05)

    def kill(self):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        self.process.wait()

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TEST_JOB_MARK") == self._mark:
                    found.append(process)
        return found

    @property
    def output(self):
        return self._output.read_text()

    def report(self, name="master"):
        path = self.folder / f"{name}.json"
        assert path.exists(), self.output
        return json.loads(path.read_text())

    def succeed(self, seconds=60):
        """Return the master's report of a job that must end silently with status 0."""
        assert self.finish(seconds) == 0, self.output
        assert self.output == ""
        return self.report()


@pytest.fixture(scope="session")
def is_open_mpi():
    return "Open MPI" in subprocess.run([find_mpirun(), "--version"], capture_output=True, text=True).stdout


@pytest.fixture
def launch(tmp_path, is_open_mpi):
    """`launch(command, ranks=, how=)`, where `how` is alone, mpirun, or tolerant: an mpirun that outlives a rank."""
    jobs = []

    def launch(command, ranks=3, how="mpirun", nodes=1, variables=None, within=()):
        variables = dict(variables or {})
        if nodes > 1:
            if is_open_mpi:
                pytest.skip("only MPICH can simulate nodes")
            variables["MPIR_CVAR_NUM_CLIQUES"] = str(nodes)
        if how != "alone":
            flags = ["--allow-run-as-root", "--oversubscribe"] if is_open_mpi else []
            if how == "tolerant":
                flags += ["--with-ft", "ulfm"] if is_open_mpi else ["-disable-auto-cleanup"]
            command = [find_mpirun(), *flags, "-n", ranks, *command]
        jobs.append(Job([str(word) for word in (*within, *command)], tmp_path, variables))
        return jobs[-1]

    yield launch
    for job in jobs:
        job.kill()


@pytest.fixture(scope="session")
def namespaces():
    command = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "true"]
    if not shutil.which("unshare") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("needs Linux user namespaces")
