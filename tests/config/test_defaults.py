"""The defaults for a task without a preset, and what stays as release 0.1.0 had it."""

import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

import es_engine as es
from es_engine.cluster import LocalPool
from es_engine.search.stopping import StopRequests
from es_engine.training.config.naming import default_folders
from es_engine.training.config.parse import read_request
from es_engine.training.policy_search import run_prepared
from es_engine.training.preparation import prepare


def settings(env, **keywords):
    return prepare(read_request(env, keywords)).settings


@pytest.mark.parametrize(
    ("env", "policy", "population", "sigma"),
    [
        ("LunarLander-v3", "mlp:16", 32, 0.3),
        ("LunarLanderContinuous-v3", "mlp:16", 32, 0.25),
        ("BipedalWalker-v3", "mlp:16", 48, 0.083),
    ],
)
def test_the_size_and_the_actions_decide(env, policy, population, sigma):
    found = settings(env)
    assert (found.algorithm, found.policy) == ("snes", policy)
    assert (found.optimizer["population"], found.optimizer["sigma"]) == (population, sigma)


@pytest.mark.parametrize(("policy", "population", "sigma"), [("linear", 32, 0.25), ("MLP: 64x64", 64, 0.075)])
def test_the_size_of_the_user_s_policy_counts(policy, population, sigma):
    found = settings("LunarLanderContinuous-v3", policy=policy)
    assert (found.algorithm, found.optimizer["population"], found.optimizer["sigma"]) == ("snes", population, sigma)


def test_a_policy_on_which_the_rules_were_not_measured_keeps_openai():
    assert settings("LunarLander-v3", policy="gru:8").algorithm == "openai"


@pytest.mark.parametrize("keywords", [{"learning_rate": 0.01}, {"algorithm": "openai"}])
def test_a_command_that_was_meant_for_openai_keeps_it(keywords):
    found = settings("LunarLander-v3", **keywords)
    assert (found.algorithm, found.policy, found.timesteps) == ("openai", "mlp:32,32", 1_000_000)


@pytest.mark.parametrize("keywords", [{"physics": "mujoco"}, {"no_compile": True}, {"optimizer": {"restarts": 1}}])
def test_the_first_release_s_preset_serves_the_commands_that_need_it(keywords):
    found = settings("Swimmer-v5", **keywords)
    assert (found.algorithm, found.timesteps, found.network.bias) == ("cma", 296_000, False)


@pytest.mark.parametrize(
    ("env", "keywords", "algorithm", "population"),
    [
        ("Swimmer-v5", {"optimizer": {"sigma_learning_rate": 0.1}}, "snes", 32),
        ("Reacher-v5", {"optimizer": {"mirrored": False}}, "snes", 64),
        ("LunarLander-v3", {"optimizer": {"sigma_learning_rate": 0.1}}, "snes", 32),
        ("HalfCheetah-v5", {"preset": "wide", "policy": "mlp:32"}, "snes", 1024),
        ("Swimmer-v5", {"preset": "wide", "learning_rate": 2}, "snes", 1024),
        # These are commands of the first release.
        ("Humanoid-v5", {"preset": "wide", "learning_rate": 0.02}, "ars", 512),
        ("Humanoid-v5", {"preset": "wide", "optimizer": {"top": 8}}, "ars", 512),
        ("Hopper-v5", {"rollout": {"first_max_steps": 100}}, "snes", 48),
    ],
)
def test_a_setting_gets_the_preset_that_it_fits(env, keywords, algorithm, population):
    found = settings(env, **keywords)
    assert (found.algorithm, found.optimizer["population"]) == (algorithm, population)


def test_a_misspelt_option_is_refused_in_the_name_of_the_default_algorithm():
    with pytest.raises(es.UsageError, match="unknown option of snes 'mirored'"):
        settings("LunarLander-v3", optimizer={"mirored": False})


def test_a_resume_refuses_the_defaults_of_the_general_algorithm():
    es.train("CartPole-v1", preset="none", generations=1, out="run", quiet=True)
    with pytest.raises(es.UsageError, match="population is 32, not 128"):
        es.train("run", population=128)


def test_a_default_gives_way_to_a_setting_that_rules_it_out():
    assert "mirrored" not in settings("Hopper-v5", population=9).optimizer
    assert settings("BipedalWalker-v3", rollout={"first_max_steps": 0}).rollout.growth_steps == 0


def test_the_same_command_finds_the_run_of_the_first_release():
    command = {"preset": "none", "generations": 1, "quiet": True}
    current, first_release = default_folders(read_request("CartPole-v1", command))
    assert "-auto-" in current.name
    assert es.train("CartPole-v1", algorithm="openai", **command).folder == first_release
    assert es.train("CartPole-v1", **command).folder == current  # the other run named its algorithm

    as_first_release = replace(read_request("CartPole-v1", command), first_release=True, overwrite=True)
    with LocalPool() as pool:
        run_prepared(prepare(replace(as_first_release, out=first_release)), pool, StopRequests(signals=()), [])
    resumed = es.train("CartPole-v1", **command | {"generations": 2})
    assert (resumed.folder, resumed.settings["algorithm"]) == (first_release, "openai")


@pytest.mark.slow
def test_a_study_keeps_the_preset_with_which_it_began():
    es.tune("CartPole-v1", trials=1, seeds=1, generations=2, out="study", quiet=True)
    path = Path("study/study.toml")
    path.write_text(path.read_text().replace("bias = false", "bias = true"))
    es.tune("study", trials=2, quiet=True)
    (config,) = Path("study/trials/001").glob("*/config.toml")
    assert tomllib.loads(config.read_text())["network"]["bias"] is True
