"""Each algorithm's update against its paper's equations, worked out from the candidates alone."""

import numpy as np
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose

import es_engine as es
from es_engine.optimizers import NSES, NSRES

X0 = np.array([0.5, -1.0, 2.0, 0.25, -0.75])


def centred_ranks(values):
    return values.argsort().argsort() / (len(values) - 1) - 0.5


def generations(optimizer, count=3):
    """The candidates and fitness of each generation, just after they were told."""
    for _ in range(count):
        matrix = np.asarray(optimizer.ask())
        fitness = np.sin(3 * matrix).sum(axis=1) + matrix[:, 0]
        optimizer.tell(fitness, behaviours=matrix[:, :2])
        yield matrix, fitness


def test_openai_with_adam_and_weight_decay():
    optimizer = es.OpenAIES(X0, sigma=0.2, learning_rate=0.03, population=10, weight_decay=0.005, direction="max")
    theta = X0
    m = v = 0
    for t, (matrix, fitness) in enumerate(generations(optimizer), 1):
        loss = -centred_ranks(fitness) @ (matrix - matrix.mean(axis=0)) / 0.2 / 10 + 0.005 * theta
        m = 0.9 * m + 0.1 * loss
        v = 0.999 * v + 0.001 * loss**2
        theta = theta - 0.03 * np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (np.sqrt(v) + 1e-8)
        assert_allclose(optimizer.mean, theta, atol=1e-6)


@pytest.mark.parametrize(
    ("shaping", "shape"),
    [("ranks", centred_ranks), ("zscore", lambda f: (f - f.mean()) / f.std()), ("raw", lambda f: f)],
)
def test_openai_with_momentum_and_each_shaping(shaping, shape):
    optimizer = es.OpenAIES(X0, learning_rate=0.5, step_rule="SGD", momentum=0.8, shaping=shaping)
    theta = X0
    v = 0
    for matrix, fitness in generations(optimizer):
        v = 0.8 * v + 0.2 * shape(-fitness) @ (matrix - matrix.mean(axis=0)) / 0.1 / 64
        theta = theta + 0.5 * v
        assert_allclose(optimizer.mean, theta, atol=1e-6)


@pytest.mark.parametrize(("top", "batches"), [(6, 1), (2, 1), (2, 2)])
def test_ars(top, batches):
    optimizer = es.ARS(X0, sigma=0.03, learning_rate=0.02, population=12, top=top, direction="max")
    optimizer.ask()
    if batches == 2:
        optimizer.grow()
    matrix, fitness = next(generations(optimizer))
    kept = sorted(range(0, len(matrix), 2), key=lambda i: -max(fitness[i], fitness[i + 1]))[: top * batches]
    std = np.std([fitness[i : i + 2] for i in kept])
    total = sum((fitness[i] - fitness[i + 1]) * (matrix[i] - X0) / 0.03 for i in kept)
    assert_allclose(optimizer.mean, X0 + 0.02 / (len(kept) * std) * total, atol=1e-7)


@pytest.mark.parametrize("rate", [0.1, 5.0])  # the second reaches sigma_max_change
def test_pgpe_with_clipup(rate):
    optimizer = es.PGPE(X0, sigma=0.3, max_speed=0.04, population=10, sigma_learning_rate=rate, direction="max")
    centre = X0
    sigma = np.full(5, 0.3)
    v = 0
    for matrix, fitness in generations(optimizer, 6):
        delta = (matrix[0::2] - matrix[1::2]) / 2
        u = centred_ranks(fitness)[:, None]
        g = np.mean(delta * (u[0::2] - u[1::2]) / 2, axis=0)
        g_sigma = np.mean(((u[0::2] + u[1::2]) / 2 - u.mean()) * (delta**2 - sigma**2) / sigma, axis=0)
        v = 0.9 * v + 0.02 * g / norm(g)
        v = v * min(1, 0.04 / norm(v))
        centre = centre + v
        sigma = np.clip(sigma + rate * g_sigma, 0.8 * sigma, 1.2 * sigma)
        assert_allclose([optimizer.mean, optimizer.sigmas], [centre, sigma], atol=1e-6)


def test_snes():
    optimizer = es.SNES(X0, sigma=0.3, population=9)
    centre = X0
    sigma = np.full(5, 0.3)
    u = np.maximum(0, np.log(9 / 2 + 1) - np.log(np.arange(1, 10)))
    u = u / u.sum() - 1 / 9
    for matrix, fitness in generations(optimizer):
        noise = (matrix[fitness.argsort()] - centre) / sigma
        centre = centre + sigma * (u @ noise)
        sigma = sigma * np.exp((3 + np.log(5)) / (5 * np.sqrt(5)) / 2 * (u @ (noise**2 - 1)))
        assert_allclose([optimizer.mean, optimizer.sigmas], [centre, sigma], atol=1e-5)


@pytest.mark.parametrize("cls", [es.CMAES, es.SepCMAES])
def test_cma(cls):
    """At this population every generation decomposes C, as the tutorial does."""
    n = 5
    size = 20
    mu = 10
    w = np.log((size + 1) / 2) - np.log(np.arange(1, size + 1))
    mueff = w[:mu].sum() ** 2 / (w[:mu] ** 2).sum()
    mueff_minus = w[mu:].sum() ** 2 / (w[mu:] ** 2).sum()
    cc = (4 + mueff / n) / (n + 4 + 2 * mueff / n)
    c1 = 2 / ((n + 1.3) ** 2 + mueff)
    cmu = 2 * (mueff - 1.75 + 1 / mueff) / ((n + 2) ** 2 + mueff)
    if cls is es.SepCMAES:
        cc = (1 + 1 / n + mueff / n) / (n**0.5 + 1 / n + 2 * mueff / n)
        c1 = 1 / (n + 2 * n**0.5 + mueff / n)
        cmu = (mueff - 1.75 + 1 / mueff) / (n + 4 * n**0.5 + mueff / 2)
    cs = (mueff + 2) / (n + mueff + 5)
    damping = 1 + 2 * max(0, np.sqrt((mueff - 1) / (n + 1)) - 1) + cs
    w[:mu] /= w[:mu].sum()
    w[mu:] *= min(1 + c1 / cmu, 1 + 2 * mueff_minus / (mueff + 2), (1 - c1 - cmu) / (n * cmu)) / -w[mu:].sum()
    chi = np.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n**2))

    optimizer = cls(X0, sigma=0.03, population=size)
    mean = X0
    sigma = 0.03
    C = np.eye(n)
    pc = ps = 0
    values_of_h = set()
    for g, (matrix, fitness) in enumerate(generations(optimizer, 10), 1):
        values, vectors = np.linalg.eigh(C)
        whiten = vectors @ np.diag(values**-0.5) @ vectors.T
        y = (matrix[fitness.argsort()] - mean) / sigma
        step = w[:mu] @ y[:mu]
        mean = mean + sigma * step
        ps = (1 - cs) * ps + np.sqrt(cs * (2 - cs) * mueff) * whiten @ step
        sigma *= np.exp(cs / damping * (norm(ps) / chi - 1))
        h = int(norm(ps) / np.sqrt(1 - (1 - cs) ** (2 * g)) < (1.4 + 2 / (n + 1)) * chi)
        pc = (1 - cc) * pc + h * np.sqrt(cc * (2 - cc) * mueff) * step
        rank_mu = sum(
            wi * (1 if wi > 0 else n / norm(whiten @ yi) ** 2) * np.outer(yi, yi) for wi, yi in zip(w, y, strict=True)
        )
        C = (1 + c1 * (1 - h) * cc * (2 - cc) - c1 - cmu * w.sum()) * C + c1 * np.outer(pc, pc) + cmu * rank_mu
        if cls is es.SepCMAES:
            C = np.diag(C.diagonal())
        values_of_h.add(h)
        assert_allclose([*optimizer.mean, optimizer.sigma], [*mean, sigma], atol=1e-5)
        assert_allclose(optimizer.covariance if cls is es.CMAES else np.diag(optimizer.variances), C, atol=1e-4)
    assert values_of_h == {0, 1}


@pytest.mark.parametrize(("cls", "weight"), [(NSES, 0), (NSRES, 0.5)])
def test_novelty(cls, weight):
    optimizer = cls(X0, learning_rate=1, step_rule="sgd", momentum=0, neighbours=2, archive_size=3, direction="max")
    theta = X0
    for count, (matrix, fitness) in enumerate(generations(optimizer, 5), 1):
        behaviours = matrix[:, :2]
        archive = optimizer.archive
        assert len(archive) == min(count, 3)
        assert norm(archive[-1] - theta[:2]) == pytest.approx(norm(behaviours - theta[:2], axis=1).min(), abs=1e-6)
        novelty = np.sort(norm(behaviours[:, None] - archive, axis=2))[:, :2].mean(axis=1)
        utilities = weight * centred_ranks(fitness) + (1 - weight) * centred_ranks(novelty)
        theta = theta + utilities @ (matrix - matrix.mean(axis=0)) / 0.1 / 64
        assert_allclose(optimizer.mean, theta, atol=1e-6)


@pytest.mark.parametrize(("shape", "quarter"), [("exponential", 8), ("linear", 12.25), ("cosine", 13.8033)])
def test_schedules(shape, quarter, advance):
    ends = {"sigma": 1.6, "sigma_final": 0.1, "learning_rate": 0.16, "learning_rate_final": 0.01}
    optimizer = es.OpenAIES(X0, schedule=shape, schedule_generations=4, **ends)
    for count, expected in [(0, 16), (1, quarter), (3, 1), (2, 1)]:
        advance(optimizer, count)
        assert_allclose([10 * optimizer.sigma, 100 * optimizer.learning_rate], expected, rtol=1e-5)
        assert np.std(optimizer.ask() - optimizer.mean) == pytest.approx(expected / 10, rel=0.2)
    with pytest.raises(es.UsageError, match="sigma_final needs schedule_generations"):
        es.ARS(X0, sigma_final=0.01)
