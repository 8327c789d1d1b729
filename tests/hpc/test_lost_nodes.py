"""A job on three hosts that loses one of them."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from es_engine.cluster import find_mpirun

pytestmark = pytest.mark.slow
TRAIN = [sys.executable, "-c", "from es_engine.cli.train import main; main()"]


@pytest.fixture
def start(launch, hosts, is_open_mpi):
    """Start a job with two ranks on each host, whose launcher outlives a rank."""
    if is_open_mpi:
        pytest.skip("these are MPICH's flags")
    ssh = hosts.folder / "ssh"
    mpirun = [find_mpirun(), "-launcher", "ssh", "-launcher-exec", ssh, "-hosts", "node1:2,node2:2,node3:2"]
    mpirun += ["-localhost", "10.9.0.100", "-disable-auto-cleanup", "-genv", "ES_ENGINE_FAULT_TOLERANT", "1"]

    def start(command, **variables):
        return launch([*mpirun, *command], how="alone", within=hosts.within, variables=variables)

    return start


def kill_node3(job):
    ranks = [process for process in job.processes() if process.environ().get("PMI_RANK") in ("4", "5")]
    forks = [process for process in ranks if process.parent() in ranks and process.parent().parent() not in ranks]
    assert len(forks) == 2
    for process in forks:
        process.send_signal(signal.SIGKILL)


def set_cable(job, state):
    subprocess.run(
        ["nsenter", f"--net=/proc/{job.process.pid}/ns/net", "ip", "link", "set", "node3", state], check=True
    )


@pytest.mark.parametrize("fault", ["kill", "cable", "cable for 35 s"])
def test_losing_a_node_leaves_the_weights_and_the_status_alone(start, runs, fault):
    job = start([*TRAIN, *runs.arguments(60)], TROUBLE="crawl")
    job.wait_until(lambda: len(runs.lines()) >= 2, 120)
    if fault == "kill":
        kill_node3(job)
    else:
        set_cable(job, "down")
    job.wait_until(lambda: "fell silent" in job.output)
    if fault == "cable for 35 s":  # long enough for the network to give up the connections
        time.sleep(35)
        assert job.process.poll() is None
        set_cable(job, "up")
    Path("go").touch()
    assert job.finish(120) == 0, job.output
    runs.assert_undisturbed(60)


def test_a_stop_after_losing_a_node_has_its_own_status(start, runs):
    job = start([*TRAIN, *runs.arguments()], TROUBLE="crawl")
    job.wait_until(lambda: len(runs.lines()) >= 2, 120)
    kill_node3(job)
    job.wait_until(lambda: "fell silent" in job.output)
    (runs.folder / "STOP").touch()
    assert job.finish() == 75, job.output


SCRIPT = """
import subprocess, time, numpy as np, es_engine as es
from pathlib import Path
from es_engine.cluster import launcher_rank

def f(x):
    time.sleep(0.02)
    return float(x @ x)

def wait_for_loss(run):
    if not Path("lost").exists():
        Path("idle").touch()
        child = subprocess.Popen(["sh", "-c", "until [ -e lost ]; do sleep 0.1; done; sleep 2"])
        assert child.wait() == 0  # The launcher's signal for a death must not end it.

for _ in range(2):
    result = es.minimize(f, np.ones(5000), algorithm="sep-cma", max_generations=3, callbacks=wait_for_loss)
if launcher_rank() == 0:
    print("best", result.fun)
"""


def test_long_messages_and_later_calls_go_to_ranks_that_died_while_idle(start, launch):
    job = start([sys.executable, "-c", SCRIPT])
    job.wait_until(Path("idle").exists, 120)
    kill_node3(job)
    Path("lost").touch()
    assert job.finish(120) == 0, job.output
    alone = launch([sys.executable, "-c", SCRIPT], how="alone")
    assert alone.finish() == 0
    assert alone.output in job.output
