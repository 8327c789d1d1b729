"""The scripts of launch/, on a real Slurm of the tests' own."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
LAUNCH = Path(__file__).parents[2] / "launch"
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.3)


class Slurm:
    """Runs commands beside the private Slurm, which listens in a network namespace of its own."""

    def __init__(self, home, pid, folder):
        self._enter = ["nsenter", f"--net=/proc/{pid}/ns/net"]
        self._variables = {"SLURM_CONF": f"{home}/slurm.conf", "PATH": PATH}
        self._folder = folder

    def __call__(self, *command, **variables):
        environment = os.environ | self._variables | variables
        words = [*self._enter, *map(str, command)]
        return subprocess.run(words, cwd=self._folder, env=environment, capture_output=True, text=True).stdout.strip()

    def submit(self, script, arguments, *flags, **variables):
        return self("sbatch", "--parsable", "--ntasks=2", *flags, LAUNCH / script, *arguments, **variables)

    def show(self, job):
        return dict(re.findall(r"(\w+)=(\S*)", self("scontrol", "show", "job", job)))

    def hurry(self, job):
        """Start a requeued job now, and not in two minutes."""
        wait_until(lambda: self.show(job)["JobState"] == "PENDING")
        time.sleep(3)  # the node refuses a job that starts in the second in which it was ended
        self("scontrol", "update", f"jobid={job}", "StartTime=now")

    def ending(self, job):
        """Wait for the job to end, and return its state and how often it was requeued."""
        wait_until(lambda: self.show(job)["JobState"] in ENDED)
        shown = self.show(job)
        print(Path(shown["StdOut"]).read_text())
        return shown["JobState"], int(shown["Restarts"])


@pytest.fixture
def slurm(tmp_path):
    if os.geteuid() or not all(map(shutil.which, ["slurmctld", "slurmd", "sbatch", "munged", "ip"])):
        pytest.skip("needs root, and: apt-get install slurmctld slurmd slurm-client munge iproute2")
    private = ["unshare", "--net", "--pid", "--ipc", "--fork", "--kill-child", "--mount-proc"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, open(tmp_path / "daemons.log", "w") as log:
        script = Path(__file__).with_name("private-slurm.sh")
        daemons = subprocess.Popen([*private, "bash", script, home], stdout=log, stderr=log)
        try:
            wait_until(Path(home, "d.pid").exists, 30)
            slurm = Slurm(home, daemons.pid, tmp_path)
            wait_until(lambda: slurm("sinfo", "--noheader", "--format=%t") == "idle", 30)
            yield slurm
        finally:
            daemons.kill()
            daemons.wait()


def test_a_job_saves_on_slurms_warning_requeues_and_finishes(slurm, runs, tmp_path):
    job = slurm.submit("slurm.sh", runs.arguments(), "--time=2:00", TROUBLE="crawl")
    wait_until(lambda: slurm.show(job)["Restarts"] == "1")
    slurm("scontrol", "update", f"jobid={job}", "TimeLimit=10")  # or the second slot would be warned as soon
    (tmp_path / "go").touch()
    slurm.hurry(job)
    assert slurm.ending(job) == ("COMPLETED", 1)
    assert "stopped by SIGUSR1" in (tmp_path / f"slurm-{job}.out").read_text()
    runs.assert_undisturbed()


@pytest.mark.parametrize("launcher", ["mpirun -launcher fork", "mpirun -launcher fork -disable-auto-cleanup"])
def test_the_warning_reaches_the_run_through_mpirun(slurm, runs, tmp_path, launcher):
    job = slurm.submit("slurm.sh", runs.arguments(), TROUBLE="crawl", ES_LAUNCHER=launcher)
    wait_until(runs.lines)
    slurm("scancel", "--batch", "--signal=USR1", job)
    slurm.hurry(job)
    (tmp_path / "go").touch()
    assert slurm.ending(job) == ("COMPLETED", 1)
    assert "stopped by SIG" in (tmp_path / f"slurm-{job}.out").read_text()
    runs.assert_undisturbed()


@pytest.mark.parametrize(("by", "state"), [("SIGTERM", "CANCELLED"), ("the STOP file", "FAILED")])
def test_a_job_that_its_owner_ends_is_saved_and_stays_ended(slurm, runs, tmp_path, by, state):
    job = slurm.submit("slurm.sh", runs.arguments(), TROUBLE="crawl")
    wait_until(runs.lines)
    if by == "SIGTERM":
        slurm("scancel", job)
    else:
        (runs.folder / "STOP").touch()
    assert slurm.ending(job) == (state, 0)
    assert f"stopped by {by}" in (tmp_path / f"slurm-{job}.out").read_text()
    assert slurm("squeue", "--noheader") == ""


@pytest.mark.parametrize("trouble", ["SIGSTOP", "SIGKILL"])
def test_a_job_that_loses_a_rank_completes(slurm, runs, tmp_path, trouble):
    job = slurm.submit("slurm.sh", runs.arguments(), TROUBLE=trouble)
    assert slurm.ending(job) == ("COMPLETED", 0)
    assert (tmp_path / "struck").exists()
    assert trouble == "SIGKILL" or "was killed" not in (tmp_path / f"slurm-{job}.out").read_text()
    runs.assert_undisturbed()


def test_srun_without_mpi_is_refused_once(slurm, runs, tmp_path):
    job = slurm.submit("slurm.sh", runs.arguments(), ES_LAUNCHER="srun --mpi=none")
    assert slurm.ending(job) == ("FAILED", 0)
    assert (tmp_path / f"slurm-{job}.out").read_text().count("--mpi=pmi2") == 1
    assert not runs.folder.exists()


def test_an_array_finds_its_script_whatever_the_arguments_and_tries_a_missing_launcher_once(slurm, tmp_path):
    job = slurm.submit("slurm-array.sh", ["--out", "my runs/slurm-array"], "--array=1", ES_LAUNCHER="absent")
    assert slurm.ending(f"{job}_1") == ("FAILED", 0)
    assert (tmp_path / f"slurm-{job}_1.out").read_text().count("absent: command not found") == 1


def test_an_array_trains_each_seed_and_requeues_only_the_task_that_was_warned(slurm, runs, tmp_path):
    job = slurm.submit("slurm-array.sh", runs.arguments(), "--array=3-4", TROUBLE="crawl")
    wait_until(lambda: runs.lines("run/seed-3") and runs.lines("run/seed-4"))
    slurm("scancel", "--batch", "--signal=USR1", f"{job}_4")  # the last task has the id of the whole array
    slurm.hurry(f"{job}_4")
    (tmp_path / "go").touch()
    assert [slurm.ending(f"{job}_{seed}") for seed in (3, 4)] == [("COMPLETED", 0), ("COMPLETED", 1)]
    for seed in (3, 4):
        runs.assert_undisturbed(out=f"run/seed-{seed}", seed=seed)


def test_the_pbs_script_trains_when_run_by_a_plain_shell(launch, runs, tmp_path):
    variables = {"PBS_O_WORKDIR": str(tmp_path), "ES_ARGS": " ".join(runs.arguments()), "ES_LAUNCHER": "mpiexec -n 2"}
    job = launch(["bash", LAUNCH / "pbs.sh"], how="alone", variables=variables | {"PATH": PATH})
    assert job.finish() == 0, job.output
    runs.assert_undisturbed()
