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


def test_gru_and_lstm_recall_what_an_mlp_cannot(cli, repository):
    lines = cli("python", repository / "examples/recall.py").stdout.splitlines()
    shares = {line.split()[0]: int(line.split()[-3].rstrip("%")) for line in lines}
    assert shares["mlp:16"] < 60
    assert shares["gru:8"] >= 98
    assert shares["lstm:8"] >= 98


def test_the_fused_loop_clears_memory_as_the_stepped_runner_does(train, outcome):
    for out, compile in (("compiled", True), ("gymnasium", False)):
        train(out, policy="lstm:8", generations=4, population=32, sigma=0.5, compile=compile)
        assert load_tree(f"{out}/checkpoint.h5", kind="checkpoint")["problem"]["runner"] == out
    assert outcome("compiled") == outcome("gymnasium")
