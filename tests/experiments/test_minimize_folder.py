"""The tools for training runs, when they are given the folder of `es.minimize`."""

import numpy as np
import pytest

import es_engine as es

WHAT_IT_IS = "runs/sphere holds a search of es.minimize"


@pytest.fixture(autouse=True)
def _minimize_folder(_in_own_folder):
    es.minimize(lambda x: x @ x, np.ones(3), max_generations=2, out="runs/sphere")


@pytest.mark.parametrize("program", ["es-eval", "es-check"])
def test_a_command_says_what_the_folder_is(cli, program):
    done = cli(program, "runs/sphere", status=2)
    assert WHAT_IT_IS in done.stderr
    assert "Traceback" not in done.stderr


def test_es_export_refuses_the_folder(cli):
    assert "runs/sphere" in cli("es-export", "runs/sphere", "policy.onnx", status=2).stderr


def test_the_training_runs_beside_it_are_still_plotted():
    es.train("CartPole-v1", algorithm="ars", population=2, generations=1, out="runs/cartpole", quiet=True)
    with pytest.warns(RuntimeWarning, match=f"{WHAT_IT_IS}, which cannot share a figure"):
        figure = es.plot("runs", quiet=True)
    assert figure.get_suptitle().startswith("CartPole-v1")
