"""Beginning a run from a saved policy."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import es_engine as es

QUICK = {"population": 8, "eval_episodes": 1, "quiet": True}


@pytest.fixture
def saved():
    settings = {"policy": "mlp:5", "network": {"activation": "relu"}, "actions": {"squash": "tanh"}}
    return es.train("Pendulum-v1", env_args={"g": 5.0}, generations=3, out="old", **settings, **QUICK).policy


def test_a_warm_start_keeps_the_weights_the_filter_and_the_environment(saved):
    class FirstCentre(es.Callback):
        def on_start(self, run):
            self.policy = run.centre

    first = FirstCentre()
    run = es.train(warm_start="old", generations=1, seed=5, out="new", callbacks=[first], **QUICK)
    assert run.settings["env"] == "Pendulum-v1"
    assert run.settings["env_args"] == {"g": 5.0}
    assert run.settings["policy"] == "mlp:5"
    for observation in np.random.default_rng(0).normal(size=(5, 3)):
        assert first.policy.act(observation) == saved.act(observation)
    assert run.centre.filter.count == saved.filter.count + 8 * 200
    assert (run.centre.weights != saved.weights).all()


def test_a_warm_run_repeats_and_resumes_without_its_origin(saved, cli, outcome):
    flags = ["--warm-start", "old/checkpoint.h5", "--population", 8, "--eval-every", 0]
    cli("es-train", *flags, "--generations", 1, "--out", "halves")
    es.train("halves/config.toml", generations=2, out="whole", quiet=True)
    shutil.rmtree("old")
    cli("es-train", *flags, "--generations", 2, "--out", "halves")
    assert outcome("halves") == outcome("whole")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"policy": "mlp:6"}, "policy is 'mlp:5', not 'mlp:6'"),
        ({"actions": {"bins": 3}}, "actions.bins is 0, not 3"),
        ({"filter": {"enabled": False}}, "filter.enabled is True"),
        ({"env": "CartPole-v1"}, "the observation space of CartPole-v1"),
        ({"warm_start": "nowhere"}, "cannot read nowhere"),
        ({"warm_start": 3}, "must be the path"),
    ],
)
def test_a_warm_start_that_cannot_keep_the_policy_is_refused(saved, settings, message):
    with pytest.raises(es.UsageError, match=message):
        es.train(**{"warm_start": "old", "out": "new", **settings})
    assert not Path("new").exists()
