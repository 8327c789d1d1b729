"""One job at a time in a run folder."""

import json
import os
import signal
import sys

import pytest

from es_engine.errors import UsageError
from es_engine.search.lock import LOCK_FILE, RunLock

ELSEWHERE = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]  # its process ids mean nothing here


def test_a_live_job_keeps_its_folder_and_a_dead_one_does_not(runs):
    job = runs.start_stuck(variables={"CALM_EPISODES": "50"})
    before = {path: path.read_bytes() for path in runs.folder.rglob("[!.]*.*")}
    with pytest.raises(UsageError, match=f"in use by process {job.process.pid} on .*STOP"):
        runs.train()
    assert {path: path.read_bytes() for path in runs.folder.rglob("[!.]*.*")} == before
    job.kill()
    runs.train()
    runs.assert_undisturbed()


@pytest.mark.usefixtures("namespaces")
def test_a_live_job_on_another_host_keeps_its_folder(launch, tmp_path):
    hold = "from es_engine.search.lock import *; RunLock(Path()).__enter__(); time.sleep(1000)"
    launch([sys.executable, "-c", hold], how="alone", within=ELSEWHERE).wait_until((tmp_path / LOCK_FILE).exists)
    with pytest.raises(UsageError, match="in use by process 1 on"):
        RunLock(tmp_path).__enter__()
    assert (tmp_path / LOCK_FILE).exists()


@pytest.mark.slow
@pytest.mark.usefixtures("namespaces")
def test_a_silent_job_on_another_host_loses_its_folder_and_writes_no_more(runs, tmp_path):
    job = runs.start_stuck(within=ELSEWHERE, variables={"CALM_EPISODES": "50"})
    master = job.processes()[-1]
    master.send_signal(signal.SIGSTOP)
    with pytest.warns(RuntimeWarning, match="took over"):
        runs.train()
    (tmp_path / "go").touch()
    master.send_signal(signal.SIGCONT)
    assert job.finish() == 1
    assert "another job has taken over" in job.output
    runs.assert_undisturbed()


def test_a_killed_job_that_is_still_freeing_its_memory_is_dead(launch, tmp_path):
    """The job has no heartbeat thread: with two threads, the other one may do the freeing, unseen."""
    hold = (
        "from es_engine.search.lock import *; memory = b'x' * 500_000_000; "
        "RunLock(Path())._create(); Path('held').touch(); time.sleep(1000)"
    )
    job = launch([sys.executable, "-c", hold], how="alone")
    job.wait_until((tmp_path / "held").exists)
    job.process.kill()
    while job.processes():  # its environment goes first, and the rest of its memory takes some milliseconds more
        pass
    with RunLock(tmp_path):
        owner = json.loads((tmp_path / LOCK_FILE).read_text().splitlines()[0])
    assert owner["pid"] == os.getpid()


def test_a_process_that_reuses_a_dead_owners_id_is_not_the_owner(tmp_path):
    with RunLock(tmp_path):
        owner = json.loads((tmp_path / LOCK_FILE).read_text().splitlines()[0])
    (tmp_path / LOCK_FILE).write_text(json.dumps(owner | {"born": owner["born"] - 1}))
    with RunLock(tmp_path), pytest.raises(UsageError, match="in use"):
        RunLock(tmp_path).__enter__()
    assert not list(tmp_path.iterdir())
