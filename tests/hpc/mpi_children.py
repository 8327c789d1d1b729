"""A user's script whose function starts MPI programs on every rank. Its argument names the launcher's rank variable."""

import os
import shlex
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import es_engine as es
from es_engine.cluster import find_mpirun, launcher_rank

RANK = int(os.environ[sys.argv[1]])
SIZE = int(os.environ.get("RANKS", 2))
IN_WORLD_OF = [
    sys.executable,
    "-c",
    "import sys, mpi4py.MPI as M; assert M.COMM_WORLD.allreduce(1) == int(sys.argv[1])",
]
IS_ALONE = "from es_engine.cluster import *; assert (open_pool().size, launcher_rank()) == (1, 0)"


@cache
def start_programs():
    assert os.system(shlex.join([*IN_WORLD_OF, "1"])) == 0
    for command in (
        [*IN_WORLD_OF, "1"],
        [find_mpirun(), "-n", "2", *IN_WORLD_OF, "2"],
        [sys.executable, "-c", IS_ALONE],
    ):
        subprocess.run(command, env=dict(os.environ), stdin=subprocess.DEVNULL, stdout=2, check=True, timeout=60)
    Path(f"started-{launcher_rank()}").touch()


def sphere(x):
    start_programs()
    time.sleep(0.01)  # so that every rank gets work
    return float(x @ x)


def stop_when_all_have_started(run):
    if len(list(Path().glob("started-*"))) == SIZE:
        run.stop()


for _ in range(2):
    result = es.minimize(sphere, [1.0] * 20, max_generations=10**4, callbacks=stop_when_all_have_started)
    assert Path(f"started-{RANK}").exists()
    assert launcher_rank() == int(os.environ[sys.argv[1]]) == RANK
sys.stdout.write(f"rank {RANK} is done\n")
