"""The Slurm scripts of launch/, on a real Slurm of the tests' own with three nodes."""

import os
import pty
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from es_engine.cluster import find_mpirun

pytestmark = pytest.mark.slow
LAUNCH = Path(__file__).parents[2] / "launch"
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")
TROUBLED = f"{Path(__file__).with_name('troubled.py')}:Troubled"
SMALL_RUNS = [TROUBLED, "--algorithm=openai", "--population=4", "--generations=20", "--eval-episodes=1", "--seeds=1"]
# Each crawls under TROUBLE=crawl until the file `go` appears. Beside it is a pattern for its run folders.
COMMANDS = {
    "es-tune": (["es-tune", *SMALL_RUNS, "--trials=2", "--no-prune", "--overwrite"], "studies/*/trials/*/*"),
    "es-compare": (["es-compare", *SMALL_RUNS, "--seeds=2", "--overwrite"], "comparisons/*/runs/*/*"),
    "es-minimize": (["es-minimize", Path(__file__).with_name("crawling.toml"), "--overwrite"], "runs/crawling"),
    "script": ([Path(__file__).with_name("two_searches.py"), "my $runs", "--always-overwrite"], "my $runs/second"),
}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.3)


class Slurm:
    """Runs commands beside the private Slurm, which listens in a network namespace of its own."""

    def __init__(self, home, pid, is_open_mpi):
        self.mpi = "--mpi=pmix" if is_open_mpi else "--mpi=pmi2"
        self.enter = ["nsenter", f"--net=/proc/{pid}/ns/net"]
        self.variables = {"SLURM_CONF": f"{home}/slurm.conf", "PATH": PATH}
        self.variables |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}

    def __call__(self, *command, **variables):
        environment = os.environ | self.variables | variables
        words = [*self.enter, *map(str, command)]
        return subprocess.run(words, env=environment, capture_output=True, text=True, timeout=300).stdout.strip()

    def submit(self, script, arguments, *flags, **variables):
        return self("sbatch", "--parsable", "--ntasks-per-node=2", *flags, LAUNCH / script, *arguments, **variables)

    def output(self, job):
        return Path(self.show(job)["StdOut"]).read_text()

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
        print(self.output(job))
        return shown["JobState"], int(shown["Restarts"])


@pytest.fixture
def slurm(hosts, is_open_mpi, tmp_path):
    if not all(map(shutil.which, ["slurmctld", "slurmd", "sbatch", "munged"])):
        pytest.skip("needs: apt-get install slurmctld slurmd slurm-client munge, and libpmix-dev for Open MPI")
    with open(tmp_path / "daemons.log", "w") as log:
        script = Path(__file__).with_name("private-slurm.sh")
        daemons = subprocess.Popen([*hosts.within, "bash", script, hosts.folder], stdout=log, stderr=log)
        try:
            wait_until((hosts.folder / "node3-d.pid").exists, 30)
            slurm = Slurm(hosts.folder, daemons.pid, is_open_mpi)
            wait_until(lambda: slurm("sinfo", "--noheader", "--partition=all", "--format=%t") == "idle", 30)
            yield slurm
        finally:
            daemons.kill()
            daemons.wait()


def write_program(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/usr/bin/env bash\n{text}\n")
    path.chmod(0o755)
    return str(path)


def test_a_job_saves_on_slurms_warning_requeues_and_finishes(slurm, runs, tmp_path):
    job = slurm.submit("slurm.sh", runs.arguments(), "--time=2:00", TROUBLE="crawl")
    wait_until(lambda: slurm.show(job)["Restarts"] == "1")
    slurm("scontrol", "update", f"jobid={job}", "TimeLimit=10")  # or the second slot would be warned as soon
    (tmp_path / "go").touch()
    slurm.hurry(job)
    assert slurm.ending(job) == ("COMPLETED", 1)
    assert "stopped by SIGUSR1" in (tmp_path / f"slurm-{job}.out").read_text()
    runs.assert_undisturbed()


def first_lines(folders):
    """The first line of metrics, with its timings, of each run that has two. That generation has been saved."""
    texts = {path: path.read_text() for path in Path().glob(f"{folders}/metrics.jsonl")}
    return {path: text.splitlines()[0] for path, text in texts.items() if text.count("\n") >= 2}


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_saves_on_the_warning_reports_progress_and_resumes(slurm, tmp_path, name):
    command, folders = COMMANDS[name]
    job = slurm.submit("slurm.sh", command, TROUBLE="crawl")
    wait_until(lambda: first_lines(folders))
    before = first_lines(folders)
    slurm("scancel", "--batch", "--signal=USR1", job)
    wait_until(lambda: slurm.show(job)["Restarts"] == "1")
    assert not list(tmp_path.glob(".slurm*"))  # the count of starts without progress
    (tmp_path / "go").touch()
    slurm.hurry(job)
    assert slurm.ending(job) == ("COMPLETED", 1)
    assert before.items() <= first_lines(folders).items()
    assert not list(tmp_path.rglob("set-aside"))


def test_a_scripts_exception_is_final_though_each_start_would_make_progress(slurm, out_of_memory):
    Path("fit.py").write_text(
        "import os, es_engine as es\n"
        "es.minimize(sum, [0, 0], max_generations=2, out=f'run-{os.path.getsize(\"starts\")}')\n"
        "1 / 0\n"
    )
    job = slurm.submit("slurm.sh", ["python", "fit.py"], **out_of_memory)
    assert slurm.ending(job) == ("FAILED", 0)
    assert "ZeroDivisionError" in slurm.output(job)
    assert Path("starts").read_text().count("\n") == 1


@pytest.mark.parametrize("launcher", ["mpirun -launcher fork", "mpirun -launcher fork -disable-auto-cleanup"])
def test_the_warning_reaches_the_run_through_mpirun(slurm, runs, tmp_path, is_open_mpi, launcher):
    if is_open_mpi:
        pytest.skip("these are MPICH's flags")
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
    assert trouble == "SIGKILL" or "was killed" not in slurm.output(job)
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


def test_the_ranks_follow_the_nodes_or_the_tasks(slurm, tmp_path):
    write_program(tmp_path / "bin/es-train", "hostname")
    variables = {"PATH": f"{tmp_path}/bin:{PATH}", "ES_LAUNCHER": "srun"}
    for flags, ranks, nodes in [
        ("", 8, 1),
        ("--nodes=3", 24, 3),
        ("--nodes=2 --exclusive", 32, 2),
        ("--nodes=3 --ntasks-per-node=2", 6, 3),
        ("--ntasks=2", 2, 1),
        ("--nodes=1 --ntasks=16", 16, 1),
        ("--ntasks=40", 40, 3),
    ]:
        job = slurm("sbatch", "--parsable", *flags.split(), LAUNCH / "slurm.sh", **variables)
        assert slurm.ending(job) == ("COMPLETED", 0)
        hosts = slurm.output(job).split()
        assert (len(hosts), len(set(hosts))) == (ranks, nodes), flags


def test_a_job_on_three_nodes_finds_the_launcher_of_its_mpi_and_saves_on_the_warning(slurm, runs, tmp_path):
    job = slurm.submit("slurm.sh", runs.arguments(), "--nodes=3", TROUBLE="crawl")
    wait_until(runs.lines)
    slurm("scancel", "--batch", "--signal=USR1", job)
    slurm.hurry(job)
    (tmp_path / "go").touch()
    assert slurm.ending(job) == ("COMPLETED", 1)
    assert "stopped by SIGUSR1" in slurm.output(job)
    assert "6 on 3 nodes" in slurm.output(job)
    assert "Warning" not in slurm.output(job)
    runs.assert_undisturbed()


def preempt(slurm):
    return slurm("sbatch", "--parsable", "--partition=urgent", "--nodes=3", "--exclusive", "--wrap=true")


def test_a_preempted_job_saves_in_its_grace_time_requeues_and_does_not_overwrite_again(slurm, runs, tmp_path):
    runs.train(2, seed=1)
    job = slurm.submit("slurm.sh", [*runs.arguments(), "--overwrite"], "--nodes=2", TROUBLE="crawl")
    wait_until(lambda: len(runs.lines()) > 2)
    assert slurm.ending(preempt(slurm)) == ("COMPLETED", 0)
    assert "stopped by SIGTERM" in slurm.output(job)
    first_line = runs.lines()[0]
    (tmp_path / "go").touch()
    slurm.hurry(job)
    assert slurm.ending(job) == ("COMPLETED", 1)
    assert runs.lines()[0] == first_line  # with its timings
    runs.assert_undisturbed()


def test_a_job_that_is_cancelled_in_its_grace_time_stays_cancelled(slurm, runs, tmp_path):
    slow_to_end = write_program(tmp_path / "launcher", f'trap : TERM; srun {slurm.mpi} "$@"; sleep 20; exit 75')
    job = slurm.submit("slurm.sh", runs.arguments(), TROUBLE="crawl", ES_LAUNCHER=slow_to_end)
    wait_until(runs.lines)
    urgent = preempt(slurm)
    wait_until(lambda: "stopped by SIGTERM" in slurm.output(job))
    slurm("scancel", job)
    assert slurm.ending(urgent) == ("COMPLETED", 0)
    assert slurm.ending(job) == ("CANCELLED", 0)


@pytest.fixture
def out_of_memory(slurm, tmp_path):
    """The variables for an srun that exits with 1 after any kill, as the real one does after a kill for memory."""
    launcher = write_program(tmp_path / "launcher", f'echo >>starts; srun {slurm.mpi} "$@" || exit 1')
    return {"ES_LAUNCHER": launcher, "SLURM_WAIT": "5"}


def test_a_kill_for_memory_is_resumed_and_does_not_overwrite_again(slurm, runs, tmp_path, out_of_memory):
    arguments = [*runs.arguments(), "--overwrite"]
    job = slurm.submit("slurm.sh", arguments, TROUBLE="kill-master", CALM_EPISODES="100", **out_of_memory)
    assert slurm.ending(job) == ("COMPLETED", 0)
    assert slurm.output(job).count("was killed") == 1
    assert "overwrite: the run resumes" in slurm.output(job)
    runs.assert_undisturbed()


@pytest.mark.parametrize(("trouble", "starts"), [("raise", 1), ("kill-all", 3)])
def test_a_failure_is_final_and_so_are_three_kills_without_progress(slurm, runs, out_of_memory, trouble, starts):
    job = slurm.submit("slurm.sh", runs.arguments(), TROUBLE=trouble, **out_of_memory)
    assert slurm.ending(job) == ("FAILED", 0)
    assert Path("starts").read_text().count("\n") == starts


def test_a_job_whose_slots_are_too_short_for_a_generation_gives_up(slurm, runs, tmp_path):
    job = slurm.submit("slurm.sh", runs.arguments(), TROUBLE="endless", CALM_EPISODES="0")
    for slot in range(3):
        if slot:
            slurm.hurry(job)
        wait_until((tmp_path / "stuck").exists)
        slurm("scancel", "--batch", "--signal=USR1", job)
        wait_until(lambda: slurm.show(job)["JobState"] != "RUNNING")
        (tmp_path / "stuck").unlink()
    assert slurm.ending(job) == ("FAILED", 2)
    assert "giving up" in slurm.output(job)
    assert not list(tmp_path.glob(".slurm*"))


def test_a_job_goes_on_behind_a_wrapper_that_writes_no_report(slurm, tmp_path):
    write_program(tmp_path / "bin/es-train", "trap 'exit 75' USR1; touch started; while :; do sleep 0.1; done")
    job = slurm.submit("slurm.sh", [], PATH=f"{tmp_path}/bin:{PATH}", ES_LAUNCHER="srun --ntasks=1 --nodes=1")
    for slot in range(3):
        if slot:
            slurm.hurry(job)
        wait_until((tmp_path / "started").exists)
        (tmp_path / "started").unlink()
        slurm("scancel", "--batch", "--signal=USR1", job)
    wait_until(lambda: slurm.show(job)["JobState"] in ("PENDING", *ENDED))
    assert slurm.show(job)["Restarts"] == "3"


def test_the_warning_passes_an_mpirun_that_is_a_script(slurm, runs, tmp_path):
    """Intel's is one."""
    mpirun = write_program(tmp_path / "bin/mpirun", '"${0%/*}/mpiexec" "$@"; exit $?')
    write_program(tmp_path / "bin/mpiexec", f'exec {shlex.quote(find_mpirun())} "$@"')
    job = slurm.submit("slurm.sh", runs.arguments(), TROUBLE="crawl", ES_LAUNCHER=f"{mpirun} -n 2")
    wait_until(runs.lines)
    slurm("scancel", "--batch", "--signal=USR1", job)
    wait_until(lambda: slurm.show(job)["Restarts"] == "1")
    assert "stopped by SIGUSR1" in slurm.output(job)


@pytest.mark.parametrize(("folder", "chdir"), [("my scripts", "elsewhere"), ("{}/my scripts", "{}/elsewhere/")])
def test_an_array_works_in_another_folder_and_keeps_its_arguments_as_text(slurm, tmp_path, folder, chdir):
    shutil.copytree(LAUNCH, "my scripts")
    (tmp_path / "elsewhere").mkdir()
    launcher = write_program(tmp_path / "launcher", f"printf '%s\\0' \"$@\" >{shlex.quote(str(tmp_path))}/arguments")
    texts = ["a b", "'c' \"d\"", "$HOME `id` *", "e,f", "", "g\nh\n"]
    flags = ["--parsable", "--array=7", f"--chdir={chdir.format(tmp_path)}"]
    script = f"{folder.format(tmp_path)}/slurm-array.sh"
    job = slurm("sbatch", *flags, script, "--out=my runs", *texts, ES_LAUNCHER=launcher)
    assert slurm.ending(f"{job}_7") == ("COMPLETED", 0)
    received = (tmp_path / "arguments").read_text().split("\0")[:-1]
    assert received == ["es-train", "--out=my runs/seed-7", *texts, "--seed", "7"]


@pytest.mark.parametrize("with_mpi", [False, True])
def test_commands_work_in_sruns_shell_where_a_wrong_launcher_is_still_refused(slurm, runs, with_mpi):
    def train(out):
        return f"es-train {shlex.join(runs.arguments(2, out))} >{out}.log 2>&1"

    Path("typed").write_text(f"""
        {train("alone")}
        {train("workers")} --workers 2
        srun --overlap {slurm.mpi} {train("srun")} </dev/null
        srun --overlap --mpi=none {train("wrong")} </dev/null
        export HYDRA_LAUNCHER=fork
        {"" if with_mpi else f"mpirun -n 2 {train('mpirun')} </dev/null"}
    """)
    keyboard, terminal = pty.openpty()
    command = [*slurm.enter, "srun", "-n", "2", slurm.mpi if with_mpi else "--mpi=none", "--pty", "bash", "--norc"]
    with subprocess.Popen(command, env=os.environ | slurm.variables, stdin=terminal, stdout=terminal) as shell:
        try:
            os.read(keyboard, 1)  # the prompt
            os.write(keyboard, b"source typed; exit\n")
            shell.wait(240)
        finally:
            shell.kill()
            os.close(keyboard)
            os.close(terminal)
    for out, ranks in [("alone", 1), ("workers", 2), ("srun", 2), *([] if with_mpi else [("mpirun", 2)])]:
        assert re.search(rf"(?s)ranks +{ranks}\b.*Finished", Path(f"{out}.log").read_text())
    assert not Path("wrong").exists()
    # With MPI, that srun passes on the shell's own connection, and MPI itself fails to start.
    assert with_mpi or "sees each as a job of one rank" in Path("wrong.log").read_text()


def test_a_rank_of_srun_may_start_mpi_programs(slurm, repository, is_open_mpi):
    nodes = 2 if is_open_mpi else 1  # slurm.sh says why
    script = repository / "tests/hpc/mpi_children.py"
    output = slurm("srun", f"--nodes={nodes}", "--ntasks=2", slurm.mpi, sys.executable, script, "SLURM_PROCID")
    assert sorted(output.splitlines()) == ["rank 0 is done", "rank 1 is done"]
