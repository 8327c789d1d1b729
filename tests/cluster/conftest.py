"""Starts the programs of scenarios.py as real jobs."""

import json
import os
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from es_engine.cluster.library import find_mpirun

SCENARIOS = Path(__file__).with_name("scenarios.py")


class Job:
    """A running scenario. Its processes are known by a mark in their environment."""

    def __init__(self, command, folder, variables):
        self.folder = folder
        self._mark = uuid.uuid4().hex
        environment = os.environ | variables | {"SCENARIO_MARK": self._mark, "OPENBLAS_NUM_THREADS": "1"}
        with (folder / "output").open("w") as output:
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
            assert self.processes() or condition(), self.output
            time.sleep(0.05)

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("SCENARIO_MARK") == self._mark:
                    found.append(process)
        return found

    @property
    def output(self):
        return (self.folder / "output").read_text()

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
def start(tmp_path, is_open_mpi):
    """`start(scenario, *arguments, ranks=, how=)`, where `how` is mpirun, tolerant (mpirun), workers or alone."""
    jobs = []

    def start(scenario, *arguments, ranks=3, how="mpirun", nodes=1, variables=None):
        variables = dict(variables or {})
        command = [sys.executable, str(SCENARIOS), scenario, *map(str, arguments)]
        if nodes > 1:
            if is_open_mpi:
                pytest.skip("only MPICH can simulate nodes")
            variables["MPIR_CVAR_NUM_CLIQUES"] = str(nodes)
        if how == "workers":
            variables["SCENARIO_WORKERS"] = str(ranks)
        elif how != "alone":
            flags = ["--allow-run-as-root", "--oversubscribe"] if is_open_mpi else []
            if how == "tolerant":
                flags += ["--with-ft", "ulfm"] if is_open_mpi else ["-disable-auto-cleanup"]
            command = [find_mpirun(), *flags, "-n", str(ranks), *command]
        jobs.append(Job(command, tmp_path, variables))
        return jobs[-1]

    yield start
    for job in jobs:
        for process in job.processes():
            with suppress(psutil.Error):
                process.kill()
        job.process.wait()
