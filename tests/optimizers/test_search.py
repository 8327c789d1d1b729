"""Whole searches: convergence, reasons to stop, and restarts."""

import numpy as np
import pytest
from numpy.testing import assert_equal

import es_engine as es
from es_engine.optimizers import NSES, came_to_rest
from es_engine.optimizers.restarts import restart

pytestmark = pytest.mark.filterwarnings("error")

ADAPTIVE = [es.SNES, es.CMAES, es.SepCMAES, es.LMMAES]
ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(8, 8)))[0]


def ellipsoid(matrix, condition=1e6):
    return (matrix - 1) ** 2 @ np.geomspace(1, condition, matrix.shape[1])


def until_stop(advance, optimizer, f):
    """Search until the optimizer gives reasons to stop, and return their names."""
    while not optimizer.stop() and optimizer.generation < 3000:
        advance(optimizer, 1, f)
    return [reason.split(":")[0] for reason in optimizer.stop()]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("cls", "generations"), [(es.SNES, 400), (es.SepCMAES, 250), (es.CMAES, 400)])
def test_adaptive_searches_reach_1e_8_on_an_ellipsoid(cls, generations, seed, advance):
    rotation = ROTATION if cls is es.CMAES else np.eye(8)
    optimizer = advance(cls(np.zeros(8), sigma=0.5, seed=seed), generations, lambda x: ellipsoid(x @ rotation))
    assert optimizer.best_fitness < 1e-8


@pytest.mark.parametrize("cls", [es.OpenAIES, es.ARS, es.PGPE])
@pytest.mark.parametrize("step_rule", ["adam", "sgd", "clipup"])
def test_gradient_searches_descend_an_ellipsoid_with_every_step_rule(cls, step_rule, advance):
    options = {"sigma": 0.3, "step_rule": step_rule, "schedule": "cosine", "schedule_generations": 600}
    optimizer = advance(cls(np.zeros(8), learning_rate_final=1e-4, **options), 600, lambda x: ellipsoid(x, 100))
    assert ellipsoid(optimizer.mean[None], 100) < 1e-2 * ellipsoid(np.zeros((1, 8)), 100)


@pytest.mark.parametrize("cls", ADAPTIVE)
@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_units_do_not_matter(cls, unit, advance):
    optimizer = cls(np.zeros(3), sigma=1e-20)
    assert until_stop(advance, optimizer, lambda x: unit * ellipsoid(x * 1e20, 10)) == ["steps converged"]
    assert optimizer.best_fitness < 1e-20 * unit


@pytest.mark.parametrize("cls", ADAPTIVE)
def test_reasons_to_stop(cls, advance):
    rng = np.random.default_rng(0)
    assert until_stop(advance, cls(np.zeros(3)), lambda x: 5 + ellipsoid(x, 10))[0] in ("fitness converged", "flat")
    assert until_stop(advance, cls(np.zeros(3)), lambda x: x.sum(axis=1)) == ["divergence"]
    assert until_stop(advance, cls(np.zeros(3)), lambda x: rng.normal(size=len(x))) == ["stagnation"]


def test_a_search_has_come_to_rest_if_it_finished_and_did_not_break_down(advance):
    finished, diverged, failed = (es.CMAES(np.zeros(3)) for _ in range(3))
    assert not came_to_rest(finished.stop())
    until_stop(advance, finished, ellipsoid)
    until_stop(advance, diverged, lambda x: x.sum(axis=1))
    while not failed.stop():
        failed.ask()
        failed.skip()
    assert came_to_rest(finished.stop())
    assert not came_to_rest(diverged.stop())
    assert not came_to_rest(failed.stop())


def test_cma_says_when_its_covariance_is_ill_conditioned(advance):
    tilted = until_stop(advance, es.CMAES(np.zeros(2)), lambda x: ellipsoid(x @ [[1, 1], [1, -1]], 1e20))
    assert tilted == ["ill-conditioned"]


@pytest.mark.parametrize("cls", ADAPTIVE)
@pytest.mark.parametrize("f", [lambda x: np.abs(x[:, 0] + x[:, 1]), lambda x: np.abs(x).sum(axis=1), lambda x: x[:, 0]])
def test_a_search_that_ignores_its_stop_stays_finite(cls, f, advance):
    optimizer = advance(cls(np.ones(2), population=30), 1500, f)
    assert np.isfinite(optimizer.ask()).all()
    assert optimizer.best_fitness < 1e-9


@pytest.mark.parametrize("cls", ADAPTIVE)
@pytest.mark.parametrize("sigma", [0.1, 100])
def test_bounds_cost_no_precision(cls, sigma, advance):
    optimizer = cls(np.zeros(6), sigma=sigma, bounds=(-2, [0.5, 0.5, 0.5, 3, 3, 1.01]))
    until_stop(advance, optimizer, lambda x: ellipsoid(x, 100))
    np.testing.assert_allclose(optimizer.best, [0.5, 0.5, 0.5, 1, 1, 1], atol=1e-5)


@pytest.mark.parametrize("cls", [es.CMAES, es.SepCMAES])
def test_restarts_double_the_population_and_resume(cls, advance, tmp_path):
    def rastrigin(x):
        return (x**2 + 10 * (1 - np.cos(2 * np.pi * x))).sum(axis=1)

    optimizer = cls(np.full(3, 3.0), sigma=2, restarts=5)
    while optimizer.restarted < 2:
        advance(optimizer, 1, rastrigin)
    assert_equal((optimizer.population, optimizer.sigma, optimizer.mean), (28, 2, [3, 3, 3]))
    optimizer.save(tmp_path / "optimizer.h5")
    loaded = es.load_optimizer(tmp_path / "optimizer.h5")
    for each in (optimizer, loaded):
        assert until_stop(advance, each, rastrigin)
    assert_equal(loaded.state(), optimizer.state())
    assert (optimizer.restarted, optimizer.population) == (5, 224)
    assert optimizer.best_fitness < 1e-8


def test_ipop_leaves_a_subclass_its_attributes_and_does_not_call_its_constructor(advance):
    constructed = []

    class Fixed(es.CMAES):
        def __init__(self, x0):
            super().__init__(x0, population=6, restarts=1)
            self.notes = []
            constructed.append(self)

    optimizer = Fixed(np.zeros(2))
    optimizer.notes.append("kept")
    advance(optimizer, 10, lambda x: np.zeros(len(x)))
    assert (optimizer.restarted, optimizer.population, optimizer.generation) == (1, 12, 10)
    assert optimizer.notes == ["kept"]
    assert len(constructed) == 1


def test_a_restart_keeps_only_the_attributes_that_it_is_told_to(advance):
    optimizer = advance(es.SNES(np.zeros(2)), 3)
    optimizer.added_later = True
    restart(optimizer, np.ones(2), seed=1, keep=["evaluations"])
    assert (optimizer.generation, optimizer.evaluations) == (0, 3 * optimizer.population)
    assert not hasattr(optimizer, "added_later")


def test_full_cma_refuses_what_is_too_large_and_names_the_separable_form():
    with pytest.raises(es.UsageError, match=r"at most 4,096 parameters, got 1,000,000.*SepCMAES.*sep-cma"):
        es.CMAES(np.zeros(1_000_000))
    with pytest.raises(es.UsageError, match=r"population must be at most.*SepCMAES"):
        es.CMAES(np.zeros(1000), population=1_000_000)


@pytest.mark.parametrize("agents", [1, 3])
def test_novelty_search_keeps_leaving_what_it_has_seen(agents, advance):
    optimizer = advance(NSES(np.zeros(4), agents=agents), 150, lambda x: np.zeros(len(x)))
    assert np.linalg.norm(optimizer.archive, axis=1).max() > 2 / agents


def test_novelty_search_checks_its_behaviours(advance):
    optimizer = advance(NSES(np.zeros(4), population=4))
    optimizer.ask()
    before = optimizer.state()
    for behaviours in (None, np.zeros((3, 2)), np.zeros((4, 3)), np.zeros((4, 0))):
        with pytest.raises(es.UsageError, match="behaviours"):
            optimizer.tell(range(4), behaviours=behaviours)
    assert_equal(optimizer.state(), before)
    optimizer.tell([0, 0, np.nan, 0], behaviours=[[np.nan, 0], [np.inf, 0], [1, 1], [5, 5]])
    assert optimizer.archive[-1].tolist() == [5, 5]
