"""Requests to stop, in the middle of a generation that would never end."""

import signal
import time

import pytest

from es_engine.cluster import Interrupt
from es_engine.search.stopping import StopRequests
from es_engine.storage import load_tree

slow = pytest.mark.slow
REQUESTS = ("SIGUSR1", "SIGTERM", "SIGINT", "STOP")


def saved_generation(runs):
    return load_tree(runs.folder / "checkpoint.h5", kind="checkpoint")["generation"]


@pytest.mark.parametrize(
    ("how", "request_", "seconds"),
    [
        ("mpirun", "SIGUSR1", 30),  # the promised 2 s need a quiet machine
        ("alone", "STOP", 30),
        *(pytest.param(how, name, 2, marks=slow) for how in ("alone", "mpirun", "workers") for name in REQUESTS),
        *(pytest.param("tolerant", name, 2, marks=slow) for name in ("SIGTERM", "STOP")),
    ],
)
def test_a_stop_saves_the_last_generation_at_once_and_exits_75(runs, is_open_mpi, how, request_, seconds):
    if is_open_mpi and how in ("mpirun", "tolerant") and request_ in ("SIGTERM", "SIGINT"):
        pytest.skip("Open MPI kills its ranks just after passing these on")
    job = runs.start_stuck(how=how, ranks=2, variables={"CALM_EPISODES": "50"})
    asked = time.time()
    if request_ == "STOP":
        (runs.folder / "STOP").touch()
    else:
        job.process.send_signal(getattr(signal, request_))
    assert job.finish(5 * seconds) == 75, job.output
    assert (runs.folder / "policy.h5").stat().st_mtime - asked < seconds
    assert saved_generation(runs) == len(runs.lines()) > 1
    assert not (runs.folder / "STOP").exists()
    runs.train()
    runs.assert_undisturbed()


@pytest.mark.parametrize("name", ["SIGUSR1", "SIGTERM", "SIGINT"])
def test_a_signal_waits_for_work_that_can_be_abandoned(name):
    number = getattr(signal, name)
    before = signal.getsignal(number)
    with StopRequests() as stop_requests:
        signal.raise_signal(number)
        assert stop_requests.signal == number
        with pytest.raises(Interrupt), stop_requests.interruptible:
            time.sleep(30)
    assert signal.getsignal(number) == before


def test_the_time_limit_ends_a_sleep():
    with StopRequests() as stop_requests:
        stop_requests.set_time_limit(0.2)
        with pytest.raises(Interrupt), stop_requests.interruptible:
            time.sleep(30)
    assert (stop_requests.reason, stop_requests.signal) == ("the time limit", None)


@slow
@pytest.mark.parametrize("how", ["alone", "mpirun"])
def test_the_time_limit_ends_a_generation(runs, how):
    job = runs.start_stuck("--max-time", "15s", how=how, ranks=2, variables={"CALM_EPISODES": "50"})
    assert job.finish(20) == 75, job.output
    assert "the time limit" in job.output
    assert saved_generation(runs) == len(runs.lines()) > 1
