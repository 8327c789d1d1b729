"""`success` is true only for a search that has converged, and the message says what went wrong."""

import numpy as np
import pytest

import es_engine as es

X0 = np.zeros(3)
searches = pytest.mark.parametrize(
    "options",
    [{"restarts": 0}, {"restarts": 2}, {"max_evaluations": 500}, {"algorithm": "snes"}, {"algorithm": "openai"}],
    ids=str,
)


def bowl(x):
    return ((x - 1) ** 2).sum(axis=-1)


@searches
@pytest.mark.parametrize(
    ("f", "x0"),
    [
        (lambda x: 7, X0),
        (lambda x: np.round(x - 9) @ np.round(x - 9), X0),
        (lambda x: 7 if x[0] < 0.1 else np.nan, X0),
        (lambda x: 1e20 + bowl(x), X0),
        (lambda x: bowl(x - 1e20), X0 + 1e20),
        (lambda x: bowl(x - 1e8), (X0 + 1e8).astype(np.float32)),
    ],
    ids=["constant", "stairs", "constant or NaN", "offset in f", "offset in x", "float32"],
)
def test_one_value_is_no_success(f, x0, options):
    result = es.minimize(f, x0, **options)
    assert not result.success
    assert result.status in (1, 3)
    assert "flat" in result.message
    assert "sigma" in result.message


@searches
@pytest.mark.parametrize("value", [np.inf, -np.inf])
def test_an_infinite_value_is_no_success(value, options):
    result = es.minimize(lambda x: value, X0, **options)
    assert not result.success
    assert "infinite" in result.message


def test_a_parameter_that_rounding_holds_still_is_named():
    x0 = np.array([0, 1e8], np.float32)
    result = es.minimize(lambda x: bowl(x - x0), x0, sigma=[1, 1e-3], restarts=0)
    assert (result.success, result.status) == (False, 3)
    assert "parameter 1 never moved, because float32 numbers near 1e+08 lie 8 apart" in result.message


def test_an_ill_conditioned_end_is_no_success():
    result = es.minimize(lambda x: 1e22 * (x[0] + x[1]) ** 2 + (x[0] - x[1] - 50) ** 2, [0, 0], restarts=1)
    assert (result.success, result.status) == (False, 3)
    assert result.message.startswith("ill-conditioned")


def test_noise_is_a_success_only_with_a_signal():
    rng = np.random.default_rng(0)
    assert not es.minimize(lambda x: rng.normal(), X0, restarts=0).success
    assert es.minimize(lambda x: bowl(x) + 0.01 * rng.normal(), X0, restarts=0).success


def test_a_search_without_an_evaluation_is_no_success():
    class Finished(es.SNES):
        def stop(self):
            return ["done: at once"]

    result = es.minimize(bowl, X0, algorithm=Finished)
    assert (result.nfev, result.success, result.status) == (0, False, 3)


@pytest.mark.parametrize("options", [{"restarts": 0}, {"max_evaluations": 5000}, {"algorithm": "snes"}], ids=str)
@pytest.mark.parametrize(
    ("f", "x0"),
    [
        (lambda x: np.maximum(0, bowl(x) - 0.5), X0),
        (lambda x: bowl(x) + 3, X0 + 1),
        (lambda x: bowl(x[:, :2]), X0),
        (lambda x: np.where(x[:, 0] < 0, np.inf, bowl(x)), X0),
    ],
    ids=["flat optimum", "start at the optimum", "unused parameter", "infinite region"],
)
def test_real_convergence_is_a_success(f, x0, options):
    assert es.minimize(f, x0, batched=True, **options).success


def test_a_resumed_search_remembers_how_its_descents_ended(tmp_path):
    for name, f in {"flat": lambda x: 7, "bowl": bowl}.items():
        first, again = (es.minimize(f, X0, max_evaluations=2000, checkpoint=tmp_path / name) for _ in range(2))
        assert (again.success, again.message) == (name == "bowl", first.message)


@pytest.mark.parametrize(
    "f",
    [lambda x: (x[0] + x[1] - 3) ** 2 + x[2] ** 2, lambda x: bowl(x[0] * np.exp(x[1] * np.arange(5) + x[2]))],
    ids=["sum", "product"],
)
def test_an_exact_fit_with_a_redundant_parameter_is_a_success(f):
    result = es.minimize(f, X0 + 0.5, restarts=0)
    assert result.success
    assert result.fun < 1e-25


def test_an_exact_fit_with_one_tiny_parameter_is_a_success():
    assert es.minimize(lambda x: np.sum((x - [1e-6, 50, 3]) ** 2 * [1e6, 1, 1]), X0, sigma=1, restarts=0).success
