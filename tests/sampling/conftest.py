from pathlib import Path

import pytest

import es_engine as es


@pytest.fixture(scope="session")
def counting():
    """The path of the file that has the environments."""
    return str(Path(__file__).with_name("counting.py"))


@pytest.fixture
def make_sampler(counting):
    """`make_sampler(env="Counter", policy="linear", **keywords)`. Each is closed at the end of the test."""
    samplers = []

    def make(env="Counter", policy="linear", **keywords):
        samplers.append(es.Sampler(f"{counting}:{env}", policy, **keywords))
        return samplers[-1]

    yield make
    for each in reversed(samplers):
        each.close()


@pytest.fixture(scope="session")
def columns():
    """`columns(batch)` is a form that `==` can compare."""
    return lambda batch: {name: batch[name].tolist() for name in batch}
