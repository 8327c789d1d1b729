"""Whole runs of the gradient learners."""

import itertools
import json
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import es_engine as es
from es_engine.rl.assignment import USED_SETTINGS
from es_engine.training.algorithms import ALGORITHM_NAMES, LEARNERS, find_algorithm
from es_engine.training.config.parse import read_request
from es_engine.training.config.resolve import resolve_new
from es_engine.training.config.schema import Settings
from es_engine.training.presets import list_presets
from es_engine.training.problem import env_factory_of, new_problem

AIM = f"{Path(__file__).with_name('aiming.py')}:Aim"
SMALL = {"critic": "mlp:24", "batch_size": 32, "gamma": 0.5, "steps": 120, "critic_learning_rate": 0.01}
REPLAY = SMALL | {"random_steps": 200, "buffer_size": 500, "learning_rate": 0.01, "n_step": 2}
OPTIONS = {
    "ppo": SMALL | {"learning_rate": 0.01, "envs": 3},
    "ddpg": REPLAY | {"envs": 3},
    "dqn": REPLAY | {"envs": 3, "schedule_steps": 1000, "updates": 1},
    "td3": REPLAY,
    "apex-ddpg": REPLAY | {"max_delay": 30},
    "cem-rl": REPLAY | {"population": 4, "priority_exponent": 0.5},
}
GOOD = -1.5  # doing nothing gives about -4.6


def train(algorithm, out="run", optimizer=(), **settings):
    defaults = {"policy": "linear", "generations": 20, "eval_every": 2, "quiet": True}
    if algorithm == "dqn":
        defaults |= {"policy": "mlp:16", "actions": {"bins": 13}}
    options = OPTIONS[algorithm] | dict(optimizer)
    return es.train(AIM, algorithm=algorithm, out=out, optimizer=options, **defaults | settings)


def processes(with_tensorflow):
    return [path.name for path in Path("processes").glob(f"* {with_tensorflow}")]


@pytest.mark.parametrize(
    "algorithm", ["ppo", "dqn", *(pytest.param(name, marks=pytest.mark.slow) for name in ("ddpg", "cem-rl"))]
)
def test_a_run_learns_and_is_the_same_after_stops_and_on_three_workers(algorithm, outcome):
    straight = train(algorithm, "straight")
    assert straight.eval_return > GOOD
    assert straight.metrics[-1]["critic_error"] < straight.metrics[0]["critic_error"] / 2

    class InterruptGeneration8(es.Callback):
        def on_generation(self, run):
            if run.generation == 7:  # generation 8 overwrites part of the full buffer before it is stopped
                Path("interrupt").touch()

    with pytest.raises(KeyboardInterrupt):
        train(algorithm, callbacks=[InterruptGeneration8()])
    assert len(Path("run/metrics.jsonl").read_text().splitlines()) == 7
    train(algorithm, workers=3)
    assert outcome("run") == outcome("straight")


@pytest.mark.slow
def test_apex_learns_from_workers_without_tensorflow_within_its_delay():
    Path("processes").mkdir()
    run = train("apex-ddpg", workers=3, generations=40, env_args={"pause": 0.001})
    assert run.eval_return > GOOD
    assert 0 < max(line["weight_delay"] for line in run.metrics) <= 30
    assert run.metrics[-1]["gradient_steps"] >= run.metrics[-2]["timesteps"]
    assert len(processes(with_tensorflow=False)) == 2
    assert run.latest["sigma"] == pytest.approx(0.4)
    assert train("apex-ddpg", generations=42, env_args={"pause": 0.001}).metrics[-2]["replay_size"] == 500


@pytest.mark.slow
def test_td3_survives_failed_episodes_and_its_policy_exports_and_plots(cli):
    run = train("td3", env_args={"breaks": 0.02}, rollout={"on_error": "fail"}, eval_every=0)
    assert sum(line["failed_episodes"] for line in run.metrics) > 10
    cli("es-export", "run", "policy.py")
    exported = runpy.run_path("policy.py")["Policy"]()
    for target in (9.2, 10.7):
        assert exported.act(np.array([target, 105])) == pytest.approx(run.policy.act([target, 105]), abs=1e-5)
        assert exported.act(np.array([target, 105])) == pytest.approx(target, abs=0.25)
    cli("es-plot", "run", "--out", "sheet.svg")
    assert "obtained" in Path("sheet.svg").read_text()


def test_a_run_that_cannot_go_on_says_why_and_keeps_finite_weights():
    with pytest.raises(es.EngineError, match="the sight broke"):
        train("td3", "broken", env_args={"breaks": 1.0}, rollout={"on_error": "fail"})
    with pytest.raises(es.EngineError, match="ddpg diverged"):
        train("ddpg", env_args={"scale": 1e37})
    assert np.isfinite(es.load_policy("run/checkpoint.h5").weights).all()


@pytest.mark.slow
def test_ppo_trains_a_policy_for_each_kind_of_agent(repository):
    race = f"{repository}/tests/sampling/counting.py:Race"
    run = es.train(race, algorithm="ppo", policy="linear", generations=2, optimizer=OPTIONS["ppo"], quiet=True)
    assert {"kl/hare", "kl/tortoise", "sigma/hare"} <= run.latest.keys()
    assert all(policy.weights.any() for policy in run.centre.values())


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "options"), [("dqn", {}), ("apex-dqn", {"shards": 2})])
def test_q_learning_solves_cartpole(algorithm, options):
    run = es.train("CartPole-v1", algorithm=algorithm, optimizer=options, timesteps=1e5, target_return=500, quiet=True)
    assert run.eval_return >= 475


def test_ppo_solves_cartpole():
    run = es.train("CartPole-v1", algorithm="ppo", timesteps=50_000, target_return=475, quiet=True)
    assert run.reason.startswith("reached the target")


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {"algorithm": "TD3"}, "needs a bounded Box"),
        (AIM, {"algorithm": "td3", "actions": {"bins": 3}}, "actions.bins = 0, and the policy has 'tanh' and 3"),
        (AIM, {"algorithm": "dqn"}, "needs Discrete or MultiDiscrete actions.*set actions.bins"),
        ("CartPole-v1", {"algorithm": "pp0"}, "did you mean 'ppo'"),
        (AIM, {"algorithm": "ppo", "policy": "gru:4"}, "plain dense networks"),
        (AIM, {"algorithm": "ppo", "population": 8}, "unknown option of ppo 'population'"),
        (AIM, {"algorithm": "ppo", "rollout": {"episodes": 2}}, "rollout.episodes is for evolution strategies"),
        (AIM, {"algorithm": "td3", "restart": {"patience": 9}}, "restart.patience is for evolution strategies"),
        (AIM, {"algorithm": "ppo", "optimizer": {"gamma": 1.5}}, "gamma must be a number from 0 to 1, got 1.5"),
        (AIM, {"algorithm": "ddpg", "optimizer": {"critic": "gru:4"}}, "critic must be linear, or mlp"),
        (AIM, {"algorithm": "ddpg", "optimizer": {"noise": "gausian"}}, "did you mean 'gaussian'"),
        (lambda: gymnasium.make_vec("Pendulum-v1", 2), {"algorithm": "ppo"}, "is a vector environment"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(env, settings, message):
    with pytest.raises(es.UsageError, match=message):
        es.train(env, out="run", **settings)
    assert not Path("run").exists()


def test_no_default_preset_hands_a_learner_the_settings_of_an_evolution_strategy():
    envs = next(envs for name, _, envs in list_presets() if name == "default")
    for env, algorithm in itertools.product(set(envs) & set(gymnasium.registry), LEARNERS):
        settings = resolve_new(read_request(env, {"algorithm": algorithm})).settings
        plain = resolve_new(read_request(env, {"algorithm": algorithm, "preset": "none"})).settings
        for name in ("rollout", "restart", "actions", "filter", "network"):
            assert getattr(settings, name) == getattr(plain, name)
        assert settings.policy.startswith("mlp")


@pytest.mark.parametrize("given", [{}, {"compile": True}])
def test_a_learner_is_the_reason_for_the_gymnasium_runner(given):
    settings = resolve_new(read_request("CartPole-v1", {"algorithm": "ppo", **given})).settings
    problem = new_problem(settings, env_factory_of(settings, ()))
    assert problem.runner == "gymnasium"
    assert problem.reason.startswith("ppo needs each transition")


def test_the_manual_lists_every_option(repository):
    manual = (repository / "docs/learners.md").read_text()
    for name in LEARNERS:
        assert [option for option in find_algorithm(name).options if f"`{option}`" not in manual] == []


def test_every_algorithm_has_a_default_search_space(repository):
    spaces = tomllib.loads((repository / "es_engine/experiments/tuning/spaces.toml").read_text())
    assert set(spaces) == set(ALGORITHM_NAMES)
    for name, space in spaces.items():
        searched = (space.keys() - {"optimizer"}) | space.get("optimizer", {}).keys()
        assert searched <= set(find_algorithm(name).options)


def test_a_learner_uses_only_settings_that_exist():
    for table, used in USED_SETTINGS.items():
        assert {f"{table}.{setting}" for setting in used} <= Settings().flat().keys()


def modules_imported_by(code):
    """The modules that a new process has imported after this code."""
    script = f"{code}; import json, sys; print(json.dumps(list(sys.modules)))"
    return json.loads(subprocess.check_output([sys.executable, "-c", script]))


def test_an_es_run_imports_neither_tensorflow_nor_the_learners():
    modules = modules_imported_by("import es_engine as es; es.train(generations=1, quiet=True)")
    assert "tensorflow" not in modules
    assert "es_engine.rl" not in modules


def test_finding_a_learners_options_does_not_import_tensorflow():
    code = "from es_engine.training.algorithms import LEARNERS, find_algorithm; list(map(find_algorithm, LEARNERS))"
    modules = modules_imported_by(code)
    assert "es_engine.rl.td3" in modules
    assert "tensorflow" not in modules
