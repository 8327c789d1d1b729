"""The package away from its checkout, with only its core dependencies."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PATH": os.defpath})
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_trains_without_mpi_and_then_with_it(source, repository):
    run(sys.executable, "-m", "venv", "venv")
    package = f"git+{repository.as_uri()}"
    if source == "wheel":
        run("git", "clone", repository, "clone")
        run(sys.executable, "-m", "build", "clone", "--outdir", "dist")
        package = next(Path("dist").glob("*.whl"))
    run("venv/bin/pip", "install", package)
    assert "Finished" in run("venv/bin/es-train", "--out", "alone")
    run("venv/bin/pip", "install", "mpich")
    assert "2 on 1 node" in run("venv/bin/mpirun", "-n", "2", "venv/bin/es-train", "--out", "two")
