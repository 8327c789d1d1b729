"""The manual's examples work. Those of a few more pages run in the tests of their own package."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import es_engine as es
from es_engine.experiments.tuning.config import study_config
from es_engine.training.config.parse import read_request

PROGRESS_LINE = "gen "  # which generations are shown depends on the clock


@pytest.fixture
def shell(repository):
    """Runs a shell script in the test's folder, with the installed commands and examples/. Returns its output."""
    Path("examples").symlink_to(repository / "examples")
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def run(script, status=0):
        done = subprocess.run(["bash", "-ec", script], env=variables, capture_output=True, text=True, timeout=600)
        assert done.returncode == status, f"{script}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    return run


def run_python(page):
    """Run the page's Python blocks as one script, and return its variables."""
    names = {"__name__": "__main__"}
    exec("\n".join(page.blocks("python")), names)
    return names


def comparable_lines(output):
    """The lines of a command's output, without what depends on the clock."""
    lines = [line for line in output.splitlines() if not line.startswith(PROGRESS_LINE)]
    return [re.sub(r" in [\d.hms]+\.$", " in TIME.", line) for line in lines]


def test_the_tutorial_gives_the_output_that_it_shows(manual, shell):
    tutorial = manual["tutorial.md"]
    (script,) = tutorial.blocks("python")
    Path("play.py").write_text(script)
    for block in tutorial.blocks("console"):
        command, _, shown = block.removeprefix("$ ").partition("\n")
        expected = [line for line in comparable_lines(shown) if line != "..."]
        printed = comparable_lines(shell(command))
        if "..." in shown:
            printed = [line for line in printed if line in expected]
        assert printed == expected, command

    without_es_engine = "import sys; sys.modules.update(es_engine=None, es_native=None, numba=None); import play"
    assert shell(f"python -c {shlex.quote(without_es_engine)}") == "return: 500.0\n"


def test_the_readmes_python(manual):
    names = run_python(manual["README.md"])
    assert names["run"].finished
    assert names["result"].success


@pytest.mark.slow
def test_the_page_on_training(manual, shell):
    page = manual["training.md"]
    for block in page.blocks("sh"):
        shell(block, status=75 if "exits with status 75" in block else 0)
    assert es.load_policy("runs/p-again").weights.tobytes() == es.load_policy("runs/p").weights.tobytes()

    # The file and the Python call ask for the same run, or they would be refused in its folder.
    (settings,) = page.blocks("toml")
    Path("experiment.toml").write_text(settings)
    assert es.train("experiment.toml", out="runs/p", quiet=True).generation == 30
    assert run_python(page)["run"].generation == 30


@pytest.mark.slow
def test_the_page_on_policies(manual, shell):
    page = manual["policies.md"]
    shell(page.blocks("sh")[0])
    shell(page.section("Warm start").blocks("sh")[0])
    shell(page.section("Export").blocks("sh")[0])
    shell(page.section("NumPy arrays").blocks("sh")[0])
    names = run_python(page)
    assert names["actions"].shape == (1,)

    policy = es.load_policy("runs/mlp")
    observations = np.random.default_rng(0).normal(0, 0.1, (100, 4))
    expected = [policy.act(observation) for observation in observations]
    assert set(expected) == {0, 1}
    assert [names["act"](observation) for observation in observations] == expected

    (program,) = page.blocks("c")
    Path("main.c").write_text(program)
    printed = shell(page.section("C").blocks("sh")[0])
    assert printed.endswith(f"action {policy.act([0.0, 0.1, 0.05, -0.2])}\n")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["environments.md", "cluster.md", "learners.md", "physics.md"])
def test_the_first_example_of_a_page(manual, shell, name):
    first_command = manual[name].blocks("sh")[0]
    if name == "physics.md":  # a whole run on MuJoCo takes minutes
        first_command = first_command.replace("es-train", "es-train --generations 1")
    assert "Finished" in shell(first_command)


def test_the_compiled_task(manual):
    names = run_python(manual["compiled-tasks.md"])
    assert names["run"].eval_return > -5  # a point that keeps still gets about -25
    assert names["env"].action_space.shape == (1,)


def test_the_page_on_optimizers(manual):
    names = run_python(manual["optimizers.md"])
    assert names["result"].success
    assert names["fit"].nit == 20
    assert names["opt"].best_fitness < 1e-8
    assert names["found"].success
    assert np.abs(names["noisy"].mean - 1).max() < 0.3


def test_the_python_on_calibration(manual, repository):
    page = manual["calibration.md"]
    assert run_python(page)["result"].x == {"rate": pytest.approx(1e-3, rel=0.01), "cells": 40, "solver": "rk4"}
    assert page.blocks("toml") == [(repository / "examples/epidemic/fit.toml").read_text()]


@pytest.mark.slow
def test_the_commands_on_calibration(manual, shell):
    (commands,) = manual["calibration.md"].blocks("sh")
    assert "Value: 152." in shell(commands)
    best = tomllib.loads(Path("runs/fit/best.toml").read_text())
    assert best["value"] < 17
    assert best["parameters"]["kind"] == "SEIR"
    assert Path("fit.png").exists()


@pytest.mark.slow
def test_the_page_on_experiments(manual, shell):
    page = manual["experiments.md"]
    shell(page.blocks("sh")[0])
    assert Path("runs/seeds/curves.png").exists()

    names = {}
    code = "\n".join(page.blocks("python"))
    exec(code.replace('video="cartpole.mp4"', "video=None"), names)  # recording takes long
    assert names["run"].reason == "stopped by a callback"
    assert names["study"].finished


def test_the_example_of_a_search_space(manual):
    (space,) = manual["experiments.md"].blocks("toml")
    config = study_config(read_request("CartPole-v1", {}), tomllib.loads(space), {})
    assert config.space["rollout.reward_shift"] == es.Real(0, 1)
    assert isinstance(config.space["rollout.reward_shift"].low, float)


def test_the_optimizer_of_the_recipe_converges_and_resumes(manual):
    cls = run_python(manual["architecture.md"].section("Add an optimizer"))["Truncation"]
    whole = es.minimize(np.linalg.norm, np.ones(3), algorithm=cls, max_generations=40)
    for generations in (15, 40):
        parts = es.minimize(np.linalg.norm, np.ones(3), algorithm=cls, max_generations=generations, out="run")
    assert whole.fun < 0.1
    assert parts.mean.tobytes() == whole.mean.tobytes()


def test_the_objective_of_the_recipe_runs_a_program(manual):
    cls = run_python(manual["architecture.md"].section("Add an objective"))["CommandObjective"]
    candidates = es.CMAES([1.0], population=4).ask()
    values = cls(["echo"]).values(candidates.plan, 1, 3)
    assert values.tolist() == [candidates[1][0], candidates[2][0]]


@pytest.mark.slow
def test_the_page_on_robots(manual, shell):
    page = manual["robots.md"]
    (model,) = page.blocks("xml")
    Path("pole.xml").write_text(model)
    task, script = page.blocks("python")
    Path("my_file.py").write_text(task)
    Path("script.py").write_text(script)
    for block in page.blocks("sh"):
        shell(block.replace("es-eval runs/pole", "es-eval runs/pole --episodes 2"))
    assert es.evaluate("runs/pole", episodes=20)["return_mean"] > 160  # a pole that falls gets about 15
    assert Path("mass.png").exists()
    assert "my_file:pole: return" in shell("python script.py && es-eval runs/short --episodes 2")


def test_the_page_on_pytorch(manual):
    names = run_python(manual["pytorch.md"])
    assert names["error_rate"](names["model"]) < 0.05
    assert names["fit"].success
    assert names["run"].eval_return > 400


@pytest.mark.slow
def test_the_page_on_the_evaluator(manual, shell):
    assert run_python(manual["evaluator.md"])["results"].returns.max() > 100
    assert "Hopper-v5: return" in shell("es-eval best.h5 --episodes 3")
