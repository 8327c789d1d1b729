"""Recurrent policies on the recall task of examples/recall.py."""

import pytest

import es_engine as es
from es_engine.storage import load_tree


@pytest.fixture
def train(repository):
    def train(out, **settings):
        task = f"{repository}/examples/recall.py:recall"
        return es.train(task, out=out, rollout={"episodes": 4}, quiet=True, **settings)

    return train


@pytest.mark.slow
def test_gru_and_lstm_recall_what_an_mlp_cannot(cli, repository):
    lines = cli("python", repository / "examples/recall.py").stdout.splitlines()
    percent_correct = {}
    for line in lines:
        words = line.split()
        percent_correct[words[0]] = int(words[-3].rstrip("%"))
    assert percent_correct["mlp:16"] < 60
    assert percent_correct["gru:8"] >= 98
    assert percent_correct["lstm:8"] >= 98


@pytest.mark.slow
def test_the_compiled_runner_clears_memory_as_the_gymnasium_runner_does(train, outcome):
    for runner, is_compiled in (("compiled", True), ("gymnasium", False)):
        train(runner, policy="lstm:8", generations=4, population=32, sigma=0.5, compile=is_compiled)
        assert load_tree(f"{runner}/checkpoint.h5", kind="checkpoint")["problem"]["runner"] == runner
    assert outcome("compiled") == outcome("gymnasium")
