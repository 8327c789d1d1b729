"""Files of format version 1, which every later release must read. Never write them anew."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import es_engine as es

FILES = Path(__file__).with_name("format-1")


@pytest.mark.parametrize("name", ["checkpoint.h5", "policy.h5"])
def test_a_policy_acts_as_it_did(name):
    policy = es.load_policy(FILES / name)
    observations = [np.array([0, 0, angle, speed], np.float32) for angle in (-0.1, 0.1) for speed in (-1, 1)]
    assert policy.weights.sum() == pytest.approx(0.9265862)
    assert [policy.act(each) for each in observations] == [0, 1, 1, 1]


@pytest.mark.filterwarnings("ignore:.*repeat to the bit")
def test_a_run_resumes(tmp_path):
    shutil.copytree(FILES, tmp_path / "run")
    run = es.train(tmp_path / "run", generations=5, quiet=True)
    assert [line["episodes"] for line in run.metrics] == [8, 16, 24, 32, 40]
    assert (tmp_path / "run/metrics.jsonl").read_text().startswith((FILES / "metrics.jsonl").read_text())


def test_an_optimizer_goes_on():
    optimizer = es.load_optimizer(FILES / "optimizer.h5")
    assert optimizer.mean.tolist() == [-0.10682763866523609, 0.20234440008558197, 0.032903679372167205]
    optimizer.tell([float(x @ x) for x in optimizer.ask()])
    assert optimizer.generation == 4
