"""What the batch scripts start, and what they make of its report. They run in a plain shell, with no scheduler."""

import os
import subprocess
from pathlib import Path

import pytest

LAUNCH = Path(__file__).parents[2] / "launch"
TEXTS = ["a b", "'c' \"d\"", "$HOME `id` *", "", "g\nh\n"]
IN_A_JOB = {"SLURM_JOB_ID": "1", "SLURM_ARRAY_TASK_ID": "3", "ES_SECONDS": "99"}


def write_program(name, text):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def run_job(tmp_path):
    write_program("bin/squeue", "#!/bin/sh\necho RUNNING\n")
    write_program("bin/python3", "#!/bin/sh\n")  # slurm.sh would wait for the real one to load MPI

    def run(script, *arguments, launcher="env"):
        variables = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "PBS_O_WORKDIR": str(tmp_path)}
        environment = os.environ | IN_A_JOB | variables | {"ES_LAUNCHER": launcher}
        command = ["bash", LAUNCH / script, *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)

    return run


@pytest.mark.parametrize("script", ["slurm.sh", "pbs.sh"])
def test_the_first_argument_says_what_to_run(run_job, script):
    write_program("bin/record", "#!/bin/sh\nprintf '%s\\0' \"$@\"\n")
    for program in ("my script", "venv/es-tune", "run.TOML"):
        write_program(program, "#!/bin/sh\n")
    write_program("settings", 'env = "Hopper-v5"\n')  # Some file systems make every file executable.
    for folder in ("python", "es-tune", "runs/es-compare"):
        Path(folder).mkdir(parents=True)
    time_limit = ["--max-time", "99"] if script == "pbs.sh" else []

    def started(first):
        return run_job(script, first, *TEXTS, launcher="record").stdout.split("\0")[:-1]

    for command in ("es-train", "es-minimize", "es-tune", "es-compare", "venv/es-tune"):
        assert started(command) == [command, *TEXTS, *time_limit]
    for target in ("Humanoid-v5", "my_env.py:make", "run.TOML", "./settings", "runs/es-compare", "es-Valve-v0"):
        assert started(target) == ["es-train", target, *TEXTS, *time_limit]
    assert started("--out=a.py") == ["es-train", "--out=a.py", *TEXTS, *time_limit]
    for program in ("python", "python3.11", "./my script", "/bin/sh"):
        assert started(program) == [program, *TEXTS]
    assert started("my script") == ["./my script", *TEXTS]
    assert started("my fit.py") == ["python3", "my fit.py", *TEXTS]


@pytest.mark.parametrize(
    ("lines", "starts"),
    [("start progress exit", 1), ("start 'exit 0'", 1), ("start 'exit 0' start", 3), ("", 3)],
    ids=["fails", "fails after a command", "is killed after a command", "cannot start"],
)
def test_a_script_keeps_its_own_status_and_is_tried_again_only_if_it_may_have_been_killed(run_job, lines, starts):
    report = f'for line in {lines}; do echo "$line"; done >>"$ES_ENGINE_REPORT"'
    write_program("fit", f"#!/bin/sh\necho started\n{report}\nexit 7\n")
    job = run_job("slurm.sh", "./fit")
    assert job.returncode == 7
    assert job.stdout.count("started") == starts


@pytest.mark.parametrize(("command", "way_out"), [("es-compare", "give --seeds"), ("es-minimize", "give --out")])
def test_an_array_refuses_a_command_whose_tasks_would_collide(run_job, command, way_out):
    job = run_job("slurm-array.sh", command, "fit.toml")
    assert job.returncode == 2
    assert way_out in job.stderr
