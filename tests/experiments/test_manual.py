"""docs/experiments.md against the code."""

import re
import tomllib
from pathlib import Path

from es_engine.experiments.tuning.config import study_config
from es_engine.training.config.parse import read_request

MANUAL = (Path(__file__).parents[2] / "docs" / "experiments.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


def test_the_snippets_run_and_every_attribute_is_described():
    names = {}
    exec("\n".join(blocks("python")).replace('video="cartpole.mp4"', "video=None"), names)  # filming takes long
    assert names["run"].reason == "stopped by a callback"
    assert names["study"].finished
    public = [name for name in dir(names["run"]) if not name.startswith("_")]
    assert [name for name in public if not re.search(rf"`{name}(\(\))?`", MANUAL)] == []


def test_the_example_space_is_one():
    design = study_config(read_request("CartPole-v1", {}), tomllib.loads(blocks("toml")[0]), {})
    assert design.space["rollout.reward_shift"].values == [0, 1]
    assert isinstance(design.space["rollout.reward_shift"].low, float)
