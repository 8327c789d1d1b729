"""Runs on the SIMD simulator: their settings, their repeatability, and their confirmation in Gymnasium."""

import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest

import es_engine as es
from es_engine.rollouts.evaluation import Evaluation
from es_engine.rollouts.runners.gymnasium_env import GymnasiumRunner
from es_engine.rollouts.runners.simd import SimdRunner
from es_engine.training.confirmation import warn_of_gap
from es_native.episodes import RETURN

FIRST_RELEASE = Path(__file__).with_name("first-release")  # files that the first release wrote; never write them again
SMALL = {"population": 20, "eval_every": 1, "eval_episodes": 4, "rollout": {"max_steps": 60}, "quiet": True}


def physics_of(folder):
    return tomllib.loads(Path(folder, "config.toml").read_text())["physics"]


@pytest.fixture
def gymnasium_episodes(monkeypatch):
    """A list with the number of episodes of each call to Gymnasium's runner."""
    calls = []
    run = GymnasiumRunner.run

    def counted(runner, weights, episodes, options):
        calls.append(len(episodes))
        return run(runner, weights, episodes, options)

    monkeypatch.setattr(GymnasiumRunner, "run", counted)
    return calls


@pytest.fixture
def inflated_simd_returns(monkeypatch):
    """Every return on the SIMD simulator is 1,000 too high."""
    run = SimdRunner.run

    def inflated(*given):
        results = run(*given)
        results.scores[:, RETURN] += 1000
        return results

    monkeypatch.setattr(SimdRunner, "run", inflated)


@pytest.mark.slow
def test_the_weights_are_the_same_on_any_ranks_and_across_a_resume(cli, outcome):
    command = ["es-train", "Hopper-v5", "--population", 100, "--eval-every", 4, "--generations"]
    assert "physics    simd" in cli(*command, 150, "--out", "one").stdout
    cli(*command, 20, "--out", "many", ranks=2)
    cli(*command, 150, "--out", "many", "--physics", "auto", ranks=3)
    assert outcome("many") == outcome("one")
    assert physics_of("many") == "simd"


@pytest.mark.parametrize(("physics", "evaluated"), [("simd", [2, 5]), ("mujoco", [2, 3, 4, 5, 6])])
def test_a_wide_generation_is_evaluated_less_often_in_the_lanes(tmp_path, physics, evaluated):
    settings = {"population": 200, "generations": 6, "eval_episodes": 1, "rollout": {"max_steps": 5}, "quiet": True}
    es.train("Swimmer-v5", physics=physics, preset="none", out=tmp_path / "run", **settings)
    lines = [json.loads(line) for line in (tmp_path / "run/metrics.jsonl").read_text().splitlines()]
    assert [line["generation"] for line in lines if line["eval_return"] is not None] == evaluated


@pytest.mark.slow
def test_humanoid_trains_on_it_by_default(cli):
    printed = cli("es-train", "Humanoid-v5", "--generations", 3, ranks=2).stdout
    assert "physics    simd" in printed
    assert "over 10 episodes, in Gymnasium" in printed


@pytest.mark.slow
def test_a_run_says_how_many_ranks_it_can_use(cli):
    printed = cli("es-train", "Hopper-v5", "--population", 16, "--generations", 1, ranks=3).stderr
    assert "this run can use 2 ranks" in " ".join(printed.split())


@pytest.mark.slow
def test_the_first_compilation_is_announced_and_kept(cli, edited):
    path = edited("hopper", 'gear="200.0"', f'gear="{np.random.default_rng().uniform(150, 250)}"')  # in no cache yet
    command = ["es-train", "Hopper-v5", "--env-arg", f"xml_file={path}", "--generations", 1, "--out"]
    assert "Compiling this model's physics" in cli(*command, "first").stderr
    assert cli(*command, "second").stderr == ""


@pytest.mark.filterwarnings("ignore:.*repeat to the bit")
def test_a_run_of_the_first_release_resumes_on_mujoco():
    shutil.copytree(FIRST_RELEASE / "run", "resumed")
    runs = [
        es.train("resumed", generations=4, quiet=True),
        es.train(FIRST_RELEASE / "run" / "config.toml", generations=4, out="repeated", quiet=True),
    ]
    for run in runs:
        assert physics_of(run.folder) == "mujoco"
        np.testing.assert_allclose(run.centre.weights, np.loadtxt(FIRST_RELEASE / "weights-4.txt"), atol=1e-6)
    with pytest.raises(es.UsageError, match="physics is 'mujoco', not 'simd'"):
        es.train("resumed", physics="simd")


@pytest.mark.filterwarnings("ignore:.*repeat to the bit")
def test_a_finished_run_of_the_first_release_is_left_as_it_is():
    shutil.copytree(FIRST_RELEASE / "run", "run")
    assert es.train("run", quiet=True).finished
    for name in ("checkpoint.h5", "policy.h5"):
        assert Path("run", name).read_bytes() == (FIRST_RELEASE / "run" / name).read_bytes()


def test_a_study_of_the_first_release_goes_on_with_mujoco():
    shutil.copytree(FIRST_RELEASE / "study", "study")
    es.tune("Hopper-v5", out="study", trials=2, quiet=True)
    assert [physics_of(run) for run in Path("study/trials/001").glob("seed*")] == ["mujoco"]


def test_flags_overturn_the_physics_that_a_run_recorded():
    es.train("Hopper-v5", generations=1, out="run", **SMALL)
    assert es.train("run/config.toml", out="again", quiet=True).settings["physics"] == "simd"
    assert es.train("run/config.toml", out="stepped", no_compile=True, quiet=True).settings["physics"] == "mujoco"


def test_a_target_is_confirmed_in_gymnasium_once(gymnasium_episodes):
    run = es.train("Hopper-v5", target_return=70, generations=100, out="run", **SMALL)
    assert run.reason == "reached the target return of 70"
    assert run.eval_return >= 70
    assert sum(gymnasium_episodes) == 4
    assert es.train("run", quiet=True).eval_return == run.eval_return
    assert sum(gymnasium_episodes) == 4


def test_a_target_that_only_the_lanes_reach_does_not_end_a_run(inflated_simd_returns, gymnasium_episodes, outcome):
    settings = SMALL | {"target_return": 900, "generations": 150}
    with pytest.warns(RuntimeWarning, match=r"disagree.*: 1,\d+\.\d+ ± .* SIMD simulator, and \d+\.\d+ ± .* Gymnasium"):
        run = es.train("Hopper-v5", out="run", **settings)
    assert run.reason == "reached 150 generations"
    assert run.eval_return < 200
    assert 2 <= sum(gymnasium_episodes) / 4 <= 5  # though every evaluation passed the target

    with pytest.warns(RuntimeWarning, match="disagree"):
        es.train("Hopper-v5", out="resumed", **settings | {"generations": 7})
    with pytest.warns(RuntimeWarning, match="disagree"):
        es.train("Hopper-v5", out="resumed", **settings)
    assert outcome("resumed") == outcome("run")


def test_one_failed_confirmation_does_not_hide_a_target_that_is_well_passed(monkeypatch, capsys):
    run_episodes = GymnasiumRunner.run
    calls = []

    def unlucky_at_first(*given):
        results = run_episodes(*given)
        if sum(calls) == 0:
            results.scores[:, RETURN] -= 1000
        calls.append(len(results))
        return results

    monkeypatch.setattr(GymnasiumRunner, "run", unlucky_at_first)
    run = es.train("Hopper-v5", target_return=70, generations=100, out="run", **SMALL | {"quiet": False})
    assert run.reason == "reached the target return of 70"
    assert run.latest["timesteps"] < 500 * 4 * 40  # the second confirmation did not wait for its usual turn
    assert "but not yet in Gymnasium" in capsys.readouterr().out


def test_noise_alone_is_no_disagreement(recwarn):
    rng = np.random.default_rng(0)
    for episodes in [1, 2, 10] * 50:
        warn_of_gap(*(Evaluation(rng.normal(3000, 600, count).tolist(), 0, 0, {}) for count in (32, episodes)))
    assert not recwarn


@pytest.mark.filterwarnings("ignore:the simulators disagree")
def test_the_tables_that_compare_runs_are_gymnasiums(inflated_simd_returns, capsys):
    run = es.train("Hopper-v5", generations=3, out="runs/a", **SMALL)
    assert run.latest["eval_return"] > 1000 > run.eval_return
    es.plot("runs")
    assert f" {run.eval_return:.1f} " in capsys.readouterr().out
    study = es.tune("Hopper-v5", trials=1, seeds=1, generations=4, out="study", **SMALL)
    assert study.score < 1000
