"""The examples with other libraries, in short form."""

import re
import runpy
import sys

import numpy as np
import pytest
from matplotlib.image import imread

import es_engine as es


@pytest.fixture
def run_example(repository, monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(repository / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_pyribs_fills_an_archive_whose_best_replays_in_mujoco(run_example):
    run_example("ribs_gaits.py", "--generations", 5)
    returns = np.load("gaits.npz")["returns"]
    assert len(returns) > 30
    assert es.evaluate("best-gait.h5", episodes=8)["return_mean"] == pytest.approx(returns.max(), rel=0.3)
    assert imread("gaits.png").shape[:2] == (480, 600)


def test_pymoo_finds_that_speed_costs_energy(run_example):
    printed = run_example("pymoo_front.py", "--generations", 8)
    slowest, *_, fastest = np.array(re.findall(r"(\S+) m/s for an energy of (\S+)", printed), float)
    assert fastest[0] > slowest[0] + 0.3
    assert fastest[1] > slowest[1]


def test_a_classifier_learns_from_its_f1_score(run_example):
    printed = run_example("torch_classifier.py", "--generations", 50)
    before, after = map(float, re.findall(r": (\S+)", printed))
    assert after > max(0.4, before + 0.1)
