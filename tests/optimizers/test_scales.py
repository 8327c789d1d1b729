"""The units of the parameters and of the fitness do not matter, and neither does the size of the population."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import es_engine as es

pytestmark = pytest.mark.filterwarnings("error")

ADAPTIVE = [es.SNES, es.CMAES, es.SepCMAES]
adaptive = pytest.mark.parametrize("cls", ADAPTIVE)


def bowl(matrix):
    return ((matrix - 0.3) ** 2).sum(axis=-1)


def descend(cls, f, x0, **options):
    """One descent, to its own end."""
    if cls is not es.SNES:
        options = {"restarts": 0} | options
    return es.minimize(f, x0, algorithm=cls, batched=True, **options)


@adaptive
@pytest.mark.parametrize("units", [[1e-12] * 3, [1e12] * 3, [1e-3, 1e5], [1e-12, 1, 1e12]], ids=str)
@pytest.mark.parametrize("given", ["x0", "bounds", "bounds and a large sigma", "sigmas"])
def test_parameters_may_have_any_units(cls, units, given):
    units = np.array(units)
    options = {"bounds": (0, units)} if "bounds" in given else {}
    if "sigma" in given:
        options["sigma"] = units / 4 if given == "sigmas" else units.max() / 4
    result = descend(cls, lambda x: bowl(x / units), units / 2, **options)
    assert result.success
    assert_allclose(result.x / units, 0.3, rtol=1e-7)


@adaptive
def test_a_tiny_optimum_is_not_taken_for_the_start_at_zero(cls):
    result = descend(cls, lambda x: bowl(x / 1e-18), np.zeros(3))
    assert_allclose(result.x, 0.3e-18, rtol=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_a_restart_widens_the_steps_that_had_no_effect(seed):
    units = np.array([1e-9, 1e9] * 5)  # so far apart that the first descent stalls for any seed and rounding
    stalled = descend(es.CMAES, lambda x: bowl(x / units), units / 2, seed=seed)
    assert not stalled.success
    assert "the steps of parameter 1 may have been too small" in stalled.message
    assert descend(es.CMAES, lambda x: bowl(x / units), units / 2, seed=seed, restarts=1).fun < 1e-15


@pytest.mark.parametrize(("factor", "offset"), [(1e-20, 0), (1e20, 0), (1, 1e12)])
def test_the_fitness_may_have_any_unit_and_offset(factor, offset):
    def rosenbrock(x):
        return (100 * (x[..., 1:] - x[..., :-1] ** 2) ** 2 + (1 - x[..., :-1]) ** 2).sum(axis=-1)

    result = descend(es.CMAES, lambda x: offset + factor * rosenbrock(x), np.zeros(4))
    assert result.success
    assert rosenbrock(result.x) < (1e-3 if offset else 1e-15)


@pytest.mark.parametrize("algorithm", ["openai", "ars", "pgpe"])
def test_a_gradient_search_fits_its_steps_into_a_tiny_box(algorithm):
    options = {"algorithm": algorithm, "bounds": (0, 1e-9), "max_generations": 50, "batched": True}
    assert es.minimize(lambda x: bowl(x / 1e-9), np.full(3, 5e-10), **options).fun < 1e-3


@adaptive
def test_each_parameter_may_have_its_own_sigma(cls, advance, tmp_path):
    sigma = [1e-15, 2.0, 3e12]
    optimizer = cls(np.zeros(3), sigma=sigma, population=600)
    assert_allclose(np.std(optimizer.ask(), axis=0), sigma, rtol=0.15)
    assert optimizer.options["sigma"] == sigma
    advance(optimizer, 2).save(tmp_path / "optimizer.h5")
    loaded = es.load_optimizer(tmp_path / "optimizer.h5")
    assert_equal(advance(loaded, 2).description(), advance(optimizer, 2).description())


def test_a_restart_begins_with_the_same_sigmas(advance):
    optimizer = es.CMAES(np.zeros(2), sigma=[1e-3, 50], population=200, restarts=1)
    advance(optimizer, 10, lambda x: np.zeros(len(x)))
    assert optimizer.restarted == 1
    assert_allclose(np.std(optimizer.ask(), axis=0), [1e-3, 50], rtol=0.15)


def test_bad_sigmas_are_refused(cls):
    for sigma in ([1, 2], [1, 0, 1], [1, np.nan, 1], [1, np.inf, 1], [[1, 1, 1]]):
        with pytest.raises(es.UsageError, match="sigma must be"):
            cls(np.zeros(3), sigma=sigma)
    if cls not in [*ADAPTIVE, es.LMMAES]:
        with pytest.raises(es.UsageError, match="use cma, sep-cma, lm-ma-es or snes"):
            cls(np.zeros(3), sigma=[1, 2, 3])


def test_a_loaded_optimizer_keeps_the_steps_that_followed_from_x0(cls, advance):
    optimizer = advance(cls([1e7, 1, 1, 1]), 2)
    optimizer.save("optimizer.h5")
    assert_equal(np.asarray(es.load_optimizer("optimizer.h5").ask()), np.asarray(optimizer.ask()))


def lopsided(matrix):
    return (np.where(matrix > 0, 1e3 * matrix, matrix) ** 2).sum(axis=1)


@adaptive
@pytest.mark.parametrize("population", [128, 1000])
def test_the_steps_of_a_large_population_do_not_run_away(cls, population, advance):
    optimizer = advance(cls(np.ones(40), sigma=1, population=population), 60, lopsided)
    assert np.std(optimizer.ask(), axis=0).max() < 10
    assert optimizer.best_fitness < 1e4


def test_a_state_of_the_first_release_keeps_its_damping(advance):
    optimizer = es.CMAES(np.ones(40), sigma=1, population=300)
    optimizer.load_state({key: value for key, value in optimizer.state().items() if key != "_revision"})
    assert advance(optimizer, 20, lopsided).sigma > 100


def test_the_callers_error_state_changes_nothing(cls):
    def search():
        x0 = np.array([1e-42, 0, 1], np.float32)
        optimizer = cls(x0, sigma=1e-170, population=4, bounds=([0, -1e-300, 1], 1))
        for _ in range(3):
            matrix = np.asarray(optimizer.ask())
            optimizer.tell([1e-310, np.nan, -2e-320, 1e305], behaviours=1e-200 * np.arange(4))
            assert not optimizer.stop()
        return matrix, optimizer.mean, optimizer.state()

    expected = search()
    with np.errstate(all="raise"):
        assert_equal(search(), expected)
