"""Fixtures that write MuJoCo model files."""

from pathlib import Path

import gymnasium
import pytest

from es_engine.references import load_module
from es_engine.rollouts.envs import mujoco_library

ASSETS = Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets"


@pytest.fixture(autouse=True)
def _quiet_mujoco():
    import mujoco  # noqa: F401

    mujoco_library.silence()


@pytest.fixture(scope="session")
def random_model():
    return load_module(str(Path(__file__).with_name("random_models.py"))).random_model


@pytest.fixture
def model_file(tmp_path):
    """`model_file(text)` saves a model, and returns its path."""

    def save(text):
        path = tmp_path / f"model{len(list(tmp_path.glob('*.xml')))}.xml"
        path.write_text(text)
        return str(path)

    return save


@pytest.fixture
def edited(model_file):
    """`edited("hopper", old, new, ...)` is the path of one of Gymnasium's models, with each old text replaced once."""

    def edit(name, *changes):
        text = (ASSETS / f"{name}.xml").read_text()
        for old, new in zip(changes[::2], changes[1::2], strict=True):
            assert old in text
            text = text.replace(old, new, 1)
        return model_file(text)

    return edit
