"""The lines that commands and scripts add to the file in ES_ENGINE_REPORT."""

import sys
from pathlib import Path

import pytest

REPORTING = {"ES_ENGINE_REPORT": "report"}
SEARCH = "import es_engine as es; es.minimize(sum, [0, 0], max_generations=2, out={!r})\n"
STUCK_ON_THE_MASTER = """
import time
from pathlib import Path
from gymnasium.envs.classic_control import CartPoleEnv
from es_engine.cluster import launcher_rank

class Stuck(CartPoleEnv):
    def step(self, action):
        while launcher_rank() == 0 or Path("stuck-everywhere").exists():
            Path("stuck").touch()
            time.sleep(0.05)
        return super().step(action)
"""


def take_report():
    path = Path("report")
    lines = path.read_text().splitlines()
    path.unlink()
    return lines


@pytest.fixture
def run_script(launch):
    def run(text, how="alone"):
        Path("fit.py").write_text(text)
        job = launch([sys.executable, "fit.py"], ranks=2, how=how, variables=REPORTING)
        return job.finish()

    return run


def test_a_command_reports_its_status(cli):
    cli("es-tune", "--no-such-flag", status=2, variables=REPORTING)
    assert take_report() == ["start", "exit 2"]


def test_a_script_reports_progress_only_if_one_of_its_searches_saves_a_new_generation(run_script):
    assert run_script(SEARCH.format("first")) == 0
    assert take_report() == ["start", "progress", "exit"]
    assert run_script(SEARCH.format("first") + SEARCH.format(None)) == 0
    assert take_report() == ["start", "exit"]
    assert run_script(SEARCH.format("first") + SEARCH.format("second") + "1 / 0", how="mpirun") != 0
    assert take_report() == ["start", "progress", "exit"]


def test_a_script_that_is_killed_reports_no_exit_and_neither_do_its_children(run_script):
    script = f"""{SEARCH.format(None)}
import os, subprocess, sys
subprocess.run([sys.executable, "-c", {SEARCH.format("child")!r}], check=True)
if os.fork() == 0:
    sys.exit()
os.wait()
os.kill(os.getpid(), 9)
"""
    assert run_script(script) == -9
    assert take_report() == ["start"]


@pytest.mark.slow
@pytest.mark.parametrize(("how", "workers"), [("mpirun", None), ("alone", 2)])
def test_the_programs_that_a_worker_starts_do_not_get_the_report(run_script, how, workers):
    script = f"""
import os, time, es_engine as es
def f(x):
    assert os.system('test -z "$ES_ENGINE_REPORT"') == 0
    open(f"pid-{{os.getpid()}}", "w").close()
    time.sleep(0.02)
    return x @ x
es.minimize(f, [1, 1], workers={workers}, callback=lambda _: sum(name[:4] == "pid-" for name in os.listdir()) == 2)
"""
    assert run_script(script, how=how) == 0
    assert len(list(Path().glob("pid-*"))) == 2


@pytest.mark.slow
def test_a_comparison_reports_progress_that_only_a_worker_has_made(launch):
    Path("stuck.py").write_text(STUCK_ON_THE_MASTER)
    command = [Path(sys.executable).with_name("es-compare"), "stuck.py:Stuck", "--seeds=2", "--generations=5"]
    for lines in (["start", "progress", "exit 75"], ["start", "exit 75"]):
        job = launch([*command, "--workers=2", "--out=grid"], how="alone", variables=REPORTING)
        job.wait_until(Path("stuck").exists, 60)
        job.wait_until(lambda: list(Path().glob("grid/runs/*/seed1/checkpoint.previous.h5")), 60)
        job.process.terminate()
        assert job.finish() == 75
        assert take_report() == lines
        Path("stuck").unlink()
        Path("stuck-everywhere").touch()
