"""Stops, evaluation, the run folder and resuming."""

import json
import os
import signal
import tomllib
from pathlib import Path

import gymnasium
import numba
import numpy as np
import pytest

import es_engine as es
from es_engine.storage import load_tree
from es_engine.training.config.parse import read_request

LINE = f"{Path(__file__).with_name('toys.py')}:Line"


def train(env=LINE, out="run", **settings):
    return es.train(env, out=out, quiet=True, **{"policy": "linear", "population": 16} | settings)


def test_the_first_stop_that_is_reached_ends_the_run():
    assert train(out="a", generations=9, timesteps=400).generation == 3
    run = train(out="b", generations=200, target_return=-5, eval_every=2)
    assert [line["eval_return"] >= -5 for line in run.metrics[1::2]] == [False] * (run.generation // 2 - 1) + [True]


def test_the_saved_policy_is_the_best_evaluated_and_acts_as_it_did():
    centres = []
    run = train(generations=12, learning_rate=2.0, eval_every=1, callbacks=lambda run: centres.append(run.centre))
    best = int(np.argmax([line["eval_return"] for line in run.metrics]))
    assert best < 11
    saved = es.load_policy("run")
    np.testing.assert_array_equal(saved.weights, centres[best].weights)
    np.testing.assert_array_equal(es.load_policy("run/checkpoint.h5").weights, centres[-1].weights)
    assert saved.act([0.3, 2.0]) == centres[best].act([0.3, 2.0]) == run.policy.act([0.3, 2.0])


def test_without_evaluation_the_policy_is_the_latest():
    run = train(generations=3, eval_every=0)
    assert run.eval_return is None
    np.testing.assert_array_equal(es.load_policy("run").weights, run.centre.weights)


def test_automatic_evaluation_takes_at_most_a_tenth_of_the_steps():
    run = es.train("Pendulum-v1", preset="none", population=16, timesteps=3e5, out="run", quiet=True)
    spent = np.cumsum([2000 * (line["eval_return"] is not None) for line in run.metrics])
    assert (10 * spent <= [line["timesteps"] for line in run.metrics]).all()
    assert spent[-1] >= 26_000


def test_evaluation_settings_cannot_change_the_weights(outcome):
    train(out="often", generations=6, eval_every=1)
    train(out="never", generations=6, eval_every=0)
    assert outcome("often")["centre"] == outcome("never")["centre"]


def test_the_config_repeats_the_run(outcome):
    es.train("CartPole-v1", generations=3, sigma=0.07, out="first", quiet=True)
    es.train("first/config.toml", out="second", quiet=True)
    assert outcome("second") == outcome("first")
    first_config = tomllib.loads(Path("first/config.toml").read_text())
    assert tomllib.loads(Path("second/config.toml").read_text()) == first_config


def test_a_resume_refuses_other_settings_by_name_and_changes_nothing():
    train(generations=2)
    before = {path: path.read_bytes() for path in Path("run").rglob("*.*")}
    with pytest.raises(es.UsageError, match=r"seed is 0, not 1, optimizer\.sigma is 0\.3, not 0\.2"):
        train(generations=4, seed=1, sigma=0.2)
    assert train(generations=2, sigma=0.3, max_time=0).finished
    assert {path: path.read_bytes() for path in Path("run").rglob("*.*")} == before


def test_lines_after_the_checkpoint_are_dropped():
    train(generations=3)
    with open("run/metrics.jsonl", "a") as file:
        file.write(json.dumps({"generation": 4}) + '\n{"generation": 5, "time')
    metrics = train(generations=6).metrics
    assert [line["generation"] for line in metrics] == [1, 2, 3, 4, 5, 6]
    assert (np.diff([line["wall_time"] for line in metrics]) >= 0).all()


def test_the_default_folder_follows_the_settings_that_affect_the_weights():
    first = train(out=None, generations=1).folder
    assert first.name.startswith("toys-Line-auto-s0-")
    assert train(out=None, generations=2, eval_every=1).folder == first
    assert train(out=None, generations=1, population=16.0).folder == first
    assert train(out=None, generations=1, sigma=0.3).folder != first


def test_two_lambdas_do_not_share_a_default_folder():
    makers = [lambda: gymnasium.make("Pendulum-v1", g=1.0), lambda: gymnasium.make("Pendulum-v1", g=2.0)]
    folders = [train(make, out=None, generations=1, eval_every=0).folder for make in [*makers, makers[0]]]
    assert folders[0] == folders[2] != folders[1]


def test_two_tasks_do_not_share_a_default_folder():
    def task(step, max_steps=5):
        box = gymnasium.spaces.Box(-1, 1, (1,))
        parts = {"state_size": 1, "observation_space": box, "action_space": box, "max_steps": max_steps}
        return es.Task(lambda state, observation, random: None, numba.njit(step), **parts)

    steps = [lambda state, action, seen, random: (1.0, False), lambda state, action, seen, random: (2.0, False)]
    tasks = [task(steps[0]), task(steps[0]), task(steps[1]), task(steps[0], 6)]
    marks = [read_request(each, {}).fingerprint() for each in tasks]
    assert marks[0] == marks[1]
    assert len(set(marks)) == 3


def test_a_stop_during_an_evaluation_loses_only_that_generation(outcome):
    def make():
        env = gymnasium.make("Pendulum-v1", max_episode_steps=5)

        def count(observation):
            seen.append(observation)
            if len(seen) == stop_at:
                os.kill(os.getpid(), signal.SIGINT)
            return observation

        return gymnasium.wrappers.TransformObservation(env, count, None)

    seen, stop_at = [], 6 * (2 * (16 + 10) + 16 + 3)  # in the third evaluation
    with pytest.raises(KeyboardInterrupt):
        train(make, "parts", generations=5, eval_every=1)
    assert len(outcome("parts")["metrics"]) == 2
    train(make, "parts", generations=5, eval_every=1)
    train(make, "whole", generations=5, eval_every=1)
    assert outcome("parts") == outcome("whole")


def test_a_file_of_the_users_in_the_folder_is_kept():
    Path("run").mkdir()
    Path("run/config.toml").write_text(text := "# my notes\ngenerations = 1\n")
    assert es.train("run/config.toml", out="run", quiet=True).generation == 1
    assert Path("run/config.original.toml").read_text() == text


def test_a_resume_notices_an_environment_that_has_changed():
    train(lambda: gymnasium.make("Pendulum-v1"), generations=1, eval_every=0)
    with pytest.raises(es.UsageError, match="observation_space"):
        train(lambda: gymnasium.make("CartPole-v1"), generations=2)


def test_the_same_command_resumes_with_options_that_the_optimizer_resolves():
    for generations in (1, 2, 3):
        run = train(generations=generations, optimizer={"bounds": (None, 1), "learning_rate": None})
    assert run.generation == 3
    with pytest.raises(es.UsageError, match="bounds"):
        train(generations=4, optimizer={"bounds": (None, 2)})


def test_a_stop_that_has_been_passed_leaves_a_config_that_repeats_the_run():
    train(timesteps=600)
    before = {path: path.read_bytes() for path in Path("run").rglob("*.*")}
    assert train(generations=1).reason == "reached 600 steps"
    assert {path: path.read_bytes() for path in Path("run").rglob("*.*")} == before
    train(generations=9, callbacks=lambda run: run.stop())
    assert train(generations=2).generation == es.train("run/config.toml", out="again", quiet=True).generation == 5


def test_more_evaluation_episodes_measure_the_best_policy_again():
    train(generations=1, eval_every=1, eval_episodes=1)
    train(generations=1, eval_episodes=7)
    train(generations=2, eval_every=5)
    fresh = train(out="fresh", generations=1, eval_every=1, eval_episodes=7)
    _, _, evaluation = load_tree("run/checkpoint.h5", kind="checkpoint")["judge"]["best"]
    assert np.mean(evaluation["returns"]) == pytest.approx(fresh.latest["eval_return"])
