"""Fixtures for every test: a folder of its own, the installed commands, and a run's results."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import es_engine as es

BIN = Path(sys.executable).parent
TIMINGS = ("wall_time", "steps_per_second", "idle_share", "serial_time")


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
