"""A small robot with a free joint, servos and sensors."""

import dataclasses
import shutil
from pathlib import Path

import pytest

from es_engine.references import load_module

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def crawler():
    return load_module(str(HERE / "crawler.py")).robot


@pytest.fixture
def changed(crawler):
    """`changed(old, new, ..., reward=...)` is the crawler with texts of its model replaced, and other arguments."""

    def change(*texts, **arguments):
        text = Path(crawler.model).read_text()
        for old, new in zip(texts[::2], texts[1::2], strict=True):
            assert old in text
            text = text.replace(old, new, 1)
        Path("changed.xml").write_text(text)
        return dataclasses.replace(crawler, model="changed.xml", **arguments)

    return change


@pytest.fixture
def project():
    """A copy of the crawler's two files, in the folder `project`."""
    Path("project").mkdir()
    for name in ("crawler.py", "crawler.xml"):
        shutil.copy(HERE / name, "project")
    return Path("project")
