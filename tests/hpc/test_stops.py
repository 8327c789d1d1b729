"""Requests to stop, in the middle of a generation that would never end."""

import signal
import time

import pytest

from es_engine.storage import load_tree

slow = pytest.mark.slow


def saved_generation(runs):
    return load_tree(runs.folder / "checkpoint.h5", kind="checkpoint")["generation"]


@pytest.mark.parametrize(
    ("how", "request_"),
    [
        ("mpirun", "SIGUSR1"),
        ("alone", "SIGTERM"),
        ("workers", "SIGINT"),
        ("alone", "STOP"),
        *(pytest.param("mpirun", name, marks=slow) for name in ("SIGTERM", "SIGINT", "STOP")),
        *(pytest.param("workers", name, marks=slow) for name in ("SIGTERM", "SIGUSR1", "STOP")),
        *(pytest.param("tolerant", name, marks=slow) for name in ("SIGTERM", "STOP")),
    ],
)
def test_a_stop_saves_the_last_generation_at_once_and_exits_75(runs, is_open_mpi, how, request_):
    if is_open_mpi and how in ("mpirun", "tolerant") and request_ in ("SIGTERM", "SIGINT"):
        pytest.skip("Open MPI kills its ranks just after passing these on")
    job = runs.start_stuck(how=how, ranks=2, variables={"CALM_EPISODES": "50"})
    asked = time.time()
    (runs.folder / "STOP").touch() if request_ == "STOP" else job.process.send_signal(getattr(signal, request_))
    assert job.finish(10) == 75, job.output
    assert (runs.folder / "policy.h5").stat().st_mtime - asked < 2
    assert saved_generation(runs) == len(runs.lines()) > 1
    assert not (runs.folder / "STOP").exists()
    runs.train()
    runs.assert_undisturbed()


@slow
@pytest.mark.parametrize("how", ["alone", "mpirun"])
def test_the_time_limit_ends_a_generation(runs, how):
    job = runs.start_stuck("--max-time", "15s", how=how, ranks=2, variables={"CALM_EPISODES": "50"})
    assert job.finish(20) == 75, job.output
    assert "the time limit" in job.output
    assert saved_generation(runs) == len(runs.lines()) > 1
