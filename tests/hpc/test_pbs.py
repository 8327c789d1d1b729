"""launch/pbs.sh in a plain shell. The tests have no PBS, so small programs stand in for its commands."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "launch/pbs.sh"
TEXTS = ["a b", "'c' \"d\"", "$HOME `id` *", "e,f", "", "g\nh\n", "back\\slash"]
RECORD = f"""#!{sys.executable} -S
import json, os, sys
with open(os.path.basename(sys.argv[0]) + ".json", "w") as file:
    json.dump([sys.argv[1:], dict(os.environ)], file)
if "REPORT" in os.environ and sys.argv[0].endswith("mpiexec"):
    with open(os.environ["ES_ENGINE_REPORT"], "a") as file:
        print(os.environ["REPORT"], file=file)
sys.exit(int(os.environ.get("STATUS", 0)) if sys.argv[0].endswith("mpiexec") else 0)
"""
QSTAT = '#!/bin/sh\n[ -z "$WALLTIME" ] || printf "Job Id: 1\\n    Resource_List.walltime = %s\\n" "$WALLTIME"\n'


class Pbs:
    """Runs the script, with a `qsub` and an `mpiexec` that only record how they were called."""

    def __init__(self, folder):
        self._folder = folder
        for name, text in {"qsub": RECORD, "mpiexec": RECORD, "qstat": QSTAT}.items():
            (folder / name).write_text(text)
            (folder / name).chmod(0o755)
        path = os.pathsep.join([str(folder), str(Path(sys.executable).parent), os.environ["PATH"]])
        self.variables = os.environ | {"PATH": path}

    def run(self, *arguments, **variables):
        return subprocess.run(["bash", SCRIPT, *arguments], env=self.variables | variables, timeout=120).returncode

    def run_job(self, *arguments, **variables):
        return self.run(*arguments, PBS_O_WORKDIR=str(self._folder), **variables)

    def trained_with(self):
        return json.loads(Path("mpiexec.json").read_text())[0]

    def take_submission(self):
        """Return the arguments of the last qsub, if there was one. The next job gets its environment, as with -V."""
        path = Path("qsub.json")
        if not path.exists():
            return None
        arguments, self.variables = json.loads(path.read_text())
        path.unlink()
        return arguments


@pytest.fixture
def pbs(tmp_path):
    return Pbs(tmp_path)


def test_arguments_stay_text_from_job_to_job_and_only_the_first_overwrites(pbs):
    assert pbs.run("--overwrite", *TEXTS) == 0
    assert pbs.take_submission() == [str(SCRIPT)]
    assert pbs.run_job(STATUS="75", ES_SECONDS="0", WALLTIME="02:00:00") == 0
    assert pbs.trained_with() == ["es-train", "--overwrite", *TEXTS, "--max-time", "0"]
    assert pbs.take_submission() == ["-l", "walltime=02:00:00", str(SCRIPT)]
    assert pbs.run_job(STATUS="0") == 0
    assert pbs.trained_with() == ["es-train", *TEXTS, "--max-time", "0"]
    assert pbs.take_submission() is None


def test_es_args_is_split_at_spaces_and_newlines_and_is_otherwise_text(pbs):
    words = ["Hopper-v5", "--set", "a='b',$c", "*", "--overwrite"]
    pbs.run_job(ES_ARGS="Hopper-v5\n  --set a='b',$c\n\t* --overwrite\n", STATUS="75", ES_SECONDS="0")
    assert pbs.trained_with()[1:-2] == words
    pbs.take_submission()
    pbs.run_job()
    assert pbs.trained_with()[1:-2] == words[:-1]


@pytest.mark.parametrize(
    ("variables", "seconds"),
    [
        ({}, 14100),
        ({"WALLTIME": "48:09:08"}, 173048),
        ({"WALLTIME": "00:04:00"}, 180),
        ({"PBS_WALLTIME": "3600"}, 3300),
    ],
)
def test_the_run_stops_before_the_jobs_walltime(pbs, variables, seconds):
    pbs.run_job(ES_ARGS="Hopper-v5", **variables)
    assert pbs.trained_with()[-2:] == ["--max-time", str(seconds)]


@pytest.mark.parametrize("status", [1, 2, 75])
def test_a_failure_or_an_early_stop_is_final(pbs, status):
    assert pbs.run_job(ES_ARGS="Hopper-v5", STATUS=str(status)) == status
    assert pbs.take_submission() is None


def test_three_jobs_without_progress_are_the_last(pbs):
    for _ in range(2):
        assert pbs.run_job(ES_ARGS="Hopper-v5", STATUS="75", ES_SECONDS="0", REPORT="exit 75") == 0
        assert pbs.take_submission()
    assert pbs.run_job() == 75
    assert pbs.take_submission() is None


def test_jobs_go_on_behind_a_wrapper_that_writes_no_report(pbs):
    assert pbs.run_job(ES_ARGS="Hopper-v5", STATUS="75", ES_SECONDS="0", ES_STALLS="2") == 0
    assert pbs.take_submission()


def test_a_command_stops_by_its_flag_and_only_its_first_job_overwrites(pbs):
    pbs.run_job("es-tune", "--overwrite", *TEXTS, STATUS="75", ES_SECONDS="0")
    assert pbs.trained_with() == ["es-tune", "--overwrite", *TEXTS, "--max-time", "0"]
    pbs.take_submission()
    pbs.run_job()
    assert pbs.trained_with() == ["es-tune", *TEXTS, "--max-time", "0"]


@pytest.mark.parametrize("status", [0, 1, 75])
def test_a_script_that_ends_before_its_time_is_up_is_final(pbs, status):
    assert pbs.run_job("fit.py", STATUS=str(status), REPORT="progress") == status
    assert pbs.take_submission() is None


def test_a_script_that_dies_of_the_signal_gets_three_jobs(pbs):
    pbs.variables |= {"ES_LAUNCHER": "env", "ES_SECONDS": "0"}
    assert pbs.run_job("python", "-c", "import time; time.sleep(60)") == 0
    assert pbs.take_submission()
    assert pbs.run_job() == 0
    assert pbs.take_submission()
    assert pbs.run_job() == 128 + signal.SIGUSR1
    assert pbs.take_submission() is None


@pytest.mark.slow
def test_a_script_is_saved_by_a_signal_and_goes_on_in_the_next_job(pbs, runs):
    Path("mpiexec").unlink()
    pbs.variables |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    pbs.variables |= {"ES_LAUNCHER": "mpiexec -n 2", "PBS_JOBID": "1"}
    script = Path(__file__).with_name("two_searches.py")
    assert pbs.run_job(script, "run", "--always-overwrite", TROUBLE="crawl", ES_STALLS="2", ES_SECONDS="12") == 0
    assert pbs.take_submission()
    first_line = runs.lines("run/second")[0]
    assert pbs.run_job(ES_SECONDS="100", TROUBLE="", PBS_JOBID="2") == 0
    assert pbs.take_submission() is None
    assert runs.lines("run/second")[0] == first_line  # with its timings
    assert len(runs.lines("run/second")) == 40


@pytest.mark.slow
def test_a_run_goes_on_in_the_next_job(pbs, runs):
    Path("mpiexec").unlink()
    pbs.variables |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    pbs.run(*runs.arguments(), "--overwrite", ES_LAUNCHER="mpiexec -n 2", TROUBLE="crawl", ES_STALLS="2")
    pbs.take_submission()
    assert pbs.run_job(ES_SECONDS="20") == 0
    assert pbs.take_submission()
    first_line = runs.lines()[0]
    assert pbs.run_job(ES_SECONDS="100", TROUBLE="") == 0
    assert runs.lines()[0] == first_line  # with its timings
    runs.assert_undisturbed()
