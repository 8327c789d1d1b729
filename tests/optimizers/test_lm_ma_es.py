"""LM-MA-ES against the paper's algorithm 1, and the default algorithm of a large search."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import es_engine as es
from es_engine.cluster import shared_array


def test_the_candidates_and_the_update_are_those_of_the_paper():
    n, population, m = 80, 17, 3
    optimizer = es.LMMAES(np.linspace(-1, 1, n), sigma=0.5, directions=m)
    table = shared_array(optimizer.tables[0])
    weights = np.log(8.5) - np.log(np.arange(1, 9))
    weights /= weights.sum()
    mu_w = 1 / np.sum(weights**2)
    c_sigma = 2 * population / n
    mean, sigma, path, directions = optimizer.mean, 0.5, np.zeros(n), np.zeros((m, n))
    for generation in range(12):
        candidates = optimizer.ask()
        z = np.array([table[offset : offset + n] for offset in candidates.plan.offsets], float)
        matrix = np.eye(n)
        for j in range(min(generation, m)):
            c_d = 1 / (1.5**j * n)
            matrix = ((1 - c_d) * np.eye(n) + c_d * np.outer(directions[j], directions[j])) @ matrix
        d = z @ matrix.T
        assert_allclose(candidates, mean + sigma * d, atol=1e-4)

        values = np.sin(np.asarray(candidates)).sum(axis=1)
        optimizer.tell(values)
        best = values.argsort()[:8]
        mean = mean + sigma * weights @ d[best]
        path = (1 - c_sigma) * path + np.sqrt(mu_w * c_sigma * (2 - c_sigma)) * weights @ z[best]
        for i in range(m):
            c_c = population / (4**i * n)
            directions[i] = (1 - c_c) * directions[i] + np.sqrt(mu_w * c_c * (2 - c_c)) * weights @ z[best]
        sigma *= np.exp(c_sigma / 2 * (path @ path / n - 1))
        assert optimizer.sigma == pytest.approx(sigma, rel=1e-5)
        assert_allclose(optimizer.mean, mean, atol=1e-4)


def test_it_learns_the_axis_of_a_rotated_cigar_and_a_diagonal_does_not():
    axis = np.full(64, 1 / 8)

    def cigar(rows):
        along = rows @ axis
        return along**2 + 1e3 * ((rows - np.outer(along, axis)) ** 2).sum(axis=1)

    search = {"sigma": 1, "batch_size": 100, "max_evaluations": 30_000, "target": 1e-8}
    assert es.minimize(cigar, np.ones(64), algorithm="lm-ma-es", **search).success
    assert es.minimize(cigar, np.ones(64), algorithm="sep-cma", **search).fun > 1e-2


def test_one_narrow_box_does_not_stall_the_others():
    widths = np.r_[1e-3, np.ones(9)]
    search = {"bounds": (0, widths), "algorithm": "lm-ma-es", "max_evaluations": 5000, "target": 1e-12}
    assert es.minimize(lambda x: ((3 * x / widths - 1) ** 2).sum(), widths / 2, **search).success


@pytest.mark.parametrize(
    ("dimension", "keywords", "expected"),
    [
        (40, {}, es.CMAES),
        (4097, {}, es.LMMAES),
        (4097, {"sigma": np.ones(4097), "bounds": (-1, 2), "population": 8}, es.LMMAES),
        (4097, {"directions": 2, "direction": "min"}, es.LMMAES),
        (4097, {"restarts": 2}, es.SepCMAES),
        (4097, {"overlap": 1}, es.SepCMAES),
        (100_001, {}, es.SepCMAES),
    ],
)
def test_the_default_algorithm_follows_the_dimension_and_resumes(dimension, keywords, expected):
    for generations in (1, 2):
        result = es.minimize(np.sum, np.ones(dimension), max_generations=generations, checkpoint="fit.h5", **keywords)
    assert result.nit == 2
    assert type(es.load_optimizer("fit.h5")) is expected


def test_cma_by_name_is_still_refused():
    with pytest.raises(es.UsageError, match=r"at most 4,096 parameters.*lm-ma-es"):
        es.minimize(np.sum, np.ones(4097), algorithm="cma")
