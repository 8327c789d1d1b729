"""How a job ends: statuses, exceptions, signals and the death of the master."""

import os
import signal

import pytest

slow = pytest.mark.slow


def start_endless(start, *arguments, how):
    job = start("endless", *arguments, how=how)
    job.wait_until(lambda: len(list(job.folder.glob("*.busy"))) == 3)
    return job


@pytest.mark.parametrize("status", [0, 2])
def test_exit_gives_the_job_its_status_and_keeps_the_output(start, status):
    job = start("exiting", status, ranks=2)
    assert job.finish() == status
    assert job.output == "last words\n"


@pytest.mark.parametrize("how", ["mpirun", pytest.param("workers", marks=slow), pytest.param("tolerant", marks=slow)])
def test_an_exception_on_a_rank_ends_the_job_with_one_report(start, how):
    job = start("failing", how=how)
    job.wait_until((job.folder / "raised").exists)
    assert job.finish(10) == 1
    for text in ("RankError: rank", "ZeroDivisionError: no luck", "episode seed 77\n"):
        assert job.output.count(text) == 1


def test_an_exception_before_serving_ends_the_job(start):
    job = start("early_failure")
    assert job.finish() == 1
    assert job.output.count("KeyError: 'too early'") == 1


@pytest.mark.parametrize(
    ("how", "number", "stuck"),
    [
        ("mpirun", signal.SIGUSR1, "deaf"),
        ("mpirun", signal.SIGTERM, ""),
        pytest.param("workers", signal.SIGINT, "deaf", marks=slow),
    ],
)
def test_only_the_master_acts_on_a_signal(start, is_open_mpi, how, number, stuck):
    if is_open_mpi and number == signal.SIGTERM:
        pytest.skip("Open MPI kills its ranks just after passing on SIGTERM")
    job = start_endless(start, stuck, how=how)
    job.process.send_signal(number)
    assert job.finish(10) == 75
    assert job.report() == 0
    assert "Traceback" not in job.output


@pytest.mark.parametrize(("how", "stuck"), [("workers", "deaf"), ("workers", "frozen"), ("tolerant", "deaf")])
def test_no_rank_outlives_a_killed_master(start, how, stuck):
    job = start_endless(start, stuck, how=how)
    os.kill(job.report("pid"), signal.SIGKILL)
    assert job.finish(20) != 0
