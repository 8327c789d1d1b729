"""A command that runs out of memory says so in one line, with the size."""

import subprocess
import sys
from pathlib import Path

import pytest

GREEDY = """
import os
import gymnasium
import numpy as np

def make(where):
    is_master = os.getpid() == int(os.environ["MASTER"])
    if where == "worker" and not is_master:
        np.ones(2**32)
    if where == "library":
        try:
            np.ones(2**32)
        except MemoryError as error:
            raise RuntimeError("the simulator did not start") from error
    return gymnasium.make("Pendulum-v1")
"""
SMALL = ["--policy", "linear", "--population", "4", "--timesteps", "1e9", "--max-time", "100", "--quiet"]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces ulimit -v")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "arguments", "expected"),
    [
        ("es-train", ["Pendulum-v1", "--algorithm", "openai", "--set", "optimizer.table_size=250M"], "954. MiB"),
        ("es-train", ["greedy.py:make", "--env-arg", "where=worker", "--workers", "2"], "on rank 1 at greedy.py:9"),
        ("es-check", ["greedy.py:make", "--env-arg", "where=library"], "32.0 GiB"),
    ],
    ids=["noise table", "worker", "behind another error"],
)
def test_a_lack_of_memory_is_one_line(command, arguments, expected):
    Path("greedy.py").write_text(GREEDY)
    limited = ["sh", "-c", 'ulimit -v 1048576; MASTER=$$ exec "$@"', "sh", Path(sys.executable).with_name(command)]
    done = subprocess.run([*limited, *arguments, *SMALL], capture_output=True, text=True, timeout=200)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert line.startswith("error: out of memory")
    assert expected in line
    assert "1.00 GiB" in line
