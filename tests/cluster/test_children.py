"""Pools whose workers are child processes: `workers=N`, and one rank with `isolate=True`."""

import ctypes
import os
import re
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from es_engine.cluster import Isolation, RankError, one_thread_variables, open_pool

LOSE_AS_NONE = Isolation(on_lost=lambda index: [None])


def flat(parts):
    return [value for part in parts for value in part]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def worker_pid(pool):
    """The process of the one worker of a pool that has `lambda job, start, stop: os.getpid()` installed."""
    wait_until(lambda: pool.usage().ranks_ready == 2)
    (pid,) = pool.submit(None, 1).result()
    return pid


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_workers_need_no_mpi_and_do_not_run_the_script_again(launch, tmp_path):
    (tmp_path / "mpi4py.py").write_text("raise SystemExit('mpi4py was imported')")
    (tmp_path / "script.py").write_text(
        "import os, time\n"
        "from es_engine.cluster import open_pool\n"
        "print('the script runs')\n"
        "with open_pool(3) as pool:\n"
        "    pool.install(lambda job, start, stop: time.sleep(0.02) or os.getpid())\n"
        "    while len(set(pool.map(None, 6))) < 3:\n"
        "        pass\n"
    )
    # The script's folder comes first on every process's path, so its mpi4py hides the real one.
    job = launch([sys.executable, "script.py"], how="alone", variables={"PATH": str(tmp_path)})
    assert job.finish() == 0
    assert job.output == "the script runs\n"


def test_a_job_for_one_rank_runs_only_there_and_other_work_avoids_that_rank():
    with open_pool(3) as pool:
        pool.install(lambda job, start, stop: os._exit(1) if job == "die" else os.getpid())
        wait_until(lambda: pool.usage().ranks_ready == 3)
        (pid,) = pool.submit_to(2, None).result()
        for _ in range(5):
            assert pool.submit_to(2, None).result() == [pid]
            assert pool.submit(None, 1).result() != [pid]
        with pytest.raises(RankError, match="rank 2 does not answer"):
            pool.submit_to(2, "die").result()
        assert pool.usage().ranks_replaced == 1


def test_a_killed_worker_is_replaced_every_time():
    with open_pool(2) as pool:
        pool.install(lambda job, start, stop: os.getpid())
        pids = [worker_pid(pool)]
        for kills in range(1, 5):
            os.kill(pids[-1], signal.SIGKILL)
            wait_until(lambda kills=kills: pool.usage().ranks_replaced == kills)
            pids.append(worker_pid(pool))
        assert pool.usage().ranks_lost == 0
    assert len(set(pids)) == 5
    assert not any(map(psutil.pid_exists, pids))


def test_a_death_is_seen_while_a_fork_of_the_worker_holds_its_socket():
    def work(job, start, stop):
        helper = os.fork()
        if helper == 0:
            time.sleep(1000)
        return os.getpid(), helper

    with open_pool(2) as pool:
        pool.install(work)
        wait_until(lambda: pool.usage().ranks_ready == 2)
        ((worker, helper),) = pool.submit(None, 1).result()
        os.kill(worker, signal.SIGKILL)
        wait_until(lambda: pool.usage().ranks_replaced == 1)
        wait_until(lambda: has_ended(helper))


def test_a_stopped_worker_with_a_long_message_unread_holds_nothing_up():
    with open_pool(2) as pool:
        pool.install(lambda job, start, stop: os.getpid())
        stopped = worker_pid(pool)
        os.kill(stopped, signal.SIGSTOP)
        ballast = bytes(20_000_000)
        pool.install(lambda job, start, stop: [len(ballast)] * (stop - start))
        assert flat(pool.map(None, 3)) == [20_000_000] * 3
    assert not psutil.pid_exists(stopped)


def test_a_worker_that_dies_at_every_start_is_given_up_and_the_master_goes_on():
    class DiesInPrepare:
        def prepare(self):
            with open("starts", "a") as file:
                file.write("!")
            os._exit(1)

        def __call__(self, job, start, stop):
            return list(range(start, stop))

    with open_pool(2) as pool:
        pool.install(DiesInPrepare())
        wait_until(lambda: pool.usage().ranks_lost == 1 and pool.usage().ranks_replaced == 2)
        assert flat(pool.map(None, 5)) == list(range(5))
        with pytest.raises(RankError, match="died 3 times before it could run an item"):
            pool.map(None, 5, isolation=LOSE_AS_NONE)
    assert Path("starts").read_text() == "!" * 6


def test_children_that_cannot_be_started_leave_the_work_to_the_master(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "absent"))
    with open_pool(3) as pool:
        pool.install(lambda job, start, stop: list(range(start, stop)))
        assert flat(pool.map(None, 5)) == list(range(5))
        wait_until(lambda: pool.usage().ranks_lost == 2)


@pytest.mark.slow
@pytest.mark.parametrize("send", [True, False])
def test_one_rank_survives_items_that_crash_or_hang_if_it_isolates(send):
    lock = None if send else threading.Lock()  # A lock cannot be pickled.

    def work(job, start, stop):
        items = range(start, stop)
        if job == "bad" and 1 in items:
            os.kill(os.getpid(), signal.SIGKILL)
        if job == "bad" and 3 in items:
            time.sleep(1000)
        if job == "bad" and 5 in items:
            ctypes.PyDLL(None).sleep(1000)
        return [(os.getpid(), lock is None) for _ in items]

    with open_pool(isolate=True) as pool:
        pool.install(work, send=send)
        assert pool.size == 1
        assert pool.map("fine", 1) == [[(os.getpid(), send)]]
        results = flat(pool.map("bad", 7, isolation=Isolation(lambda index: [None], timeout=0.5)))
    assert [index for index, result in enumerate(results) if result is None] == [1, 3, 5]
    pids = {pid for pid, _ in filter(None, results)}
    assert not any(map(psutil.pid_exists, pids))


def test_a_fork_gets_each_new_work_function():
    with open_pool(isolate=True) as pool:
        for name in "ab":
            pool.install(lambda job, start, stop, name=name: name, send=False)
            assert pool.map(None, 1, isolation=LOSE_AS_NONE) == [name]


def test_the_master_uses_one_blas_thread_for_its_items_only(monkeypatch):
    def blas_threads():
        np.ones((2, 2)) @ np.ones((2, 2))
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    for name in one_thread_variables():
        monkeypatch.delenv(name, raising=False)
    with threadpool_limits(2, "blas"), open_pool(2) as pool:
        pool.install(lambda job, start, stop: blas_threads())
        assert pool.map(None, 1) == [{1}]
        assert pool.submit(None, 1).result() == [{1}]
        assert blas_threads() == {2}


def test_the_log_reaches_the_children_and_follows_a_chunk(start):
    job = start("logged", how="workers", ranks=2)
    assert job.finish() == 0
    lines = [
        r"rank 0 DEBUG \S+ rank 1: PREPARING -> IDLE",
        r"rank 0 DEBUG \S+ rank 1 is given chunk 0:1 of map 1",
        r"rank 1 DEBUG \S+ running items 0:1",
        r"rank 0 INFO \S+ the pool has closed",
    ]
    for line in lines:
        assert re.search(rf"^[\d-]+ [\d:,]+ \S+ {line}$", job.output, re.MULTILINE), job.output
