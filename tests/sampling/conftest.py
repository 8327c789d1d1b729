from pathlib import Path

import pytest

import es_engine as es


@pytest.fixture(scope="session")
def counting():
    return str(Path(__file__).with_name("counting.py"))


@pytest.fixture
def sampler(counting):
    """`sampler(env="Counter", policy="linear", **keywords)`, closed at the end of the test."""
    made = []

    def make(env="Counter", policy="linear", **keywords):
        made.append(es.Sampler(f"{counting}:{env}", policy, **keywords))
        return made[-1]

    yield make
    for each in reversed(made):
        each.close()


@pytest.fixture(scope="session")
def columns():
    return lambda batch: {name: batch[name].tolist() for name in batch}
