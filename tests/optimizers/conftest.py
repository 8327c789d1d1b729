import numpy as np
import pytest

from es_engine.optimizers import ALGORITHMS, optimizer_class


@pytest.fixture(params=ALGORITHMS)
def cls(request):
    """Each built-in optimizer in turn."""
    return optimizer_class(request.param)


@pytest.fixture
def advance():
    """Runs generations on a function of the candidates' matrix, and returns the optimizer."""

    def run(optimizer, generations=1, f=lambda matrix: ((matrix - 1) ** 2).sum(axis=1)):
        for _ in range(generations):
            matrix = np.asarray(optimizer.ask())
            optimizer.tell(f(matrix), behaviours=matrix[:, :2])
        return optimizer

    return run
