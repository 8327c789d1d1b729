"""The forms of `bounds`, and parameters that they fix."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import es_engine as es
from es_engine.optimizers.restarts import restart

pytestmark = pytest.mark.filterwarnings("error")

INF = np.inf


def box_of(x0, bounds):
    box = es.SNES(x0, bounds=bounds).bounds
    return [np.broadcast_to(side, len(x0)).tolist() for side in (box.lower, box.upper)]


@pytest.mark.parametrize(
    ("x0", "bounds", "box"),
    [
        ([0], [(0, 1)], [[0], [1]]),
        ([0], ([0], [1]), [[0], [1]]),
        ([0, 0, 0], [(0, 1), (None, 2), (-3, None)], [[0, -INF, -3], [1, 2, INF]]),
        ([0, 0, 0], np.array([[0, 1], [2, 3], [4, 4]]), [[0, 2, 4], [1, 3, 4]]),
        ([0, 0, 0], zip([0, 2, 4], [1, 3, 5], strict=True), [[0, 2, 4], [1, 3, 5]]),
        ([0, 0, 0], [(0, 1)], [[0, 0, 0], [1, 1, 1]]),
        ([0, 0, 0], SimpleNamespace(lb=np.array([0]), ub=np.array([1, 2, INF])), [[0, 0, 0], [1, 2, INF]]),
        ([0.5, 30], {"lb": [0, 1], "ub": [20, 50]}, [[0, 1], [20, 50]]),
        ([0, 0], (-1, None), [[-1, -1], [INF, INF]]),
        ([1, 1], [(0, None), (0, None)], [[0, 0], [INF, INF]]),
        ([0, 0], [(-5, 5), (-1, 1)], [[-5, -1], [5, 1]]),
        ([0.5, 0.5], [[0, 1], [0, 1]], [[0, 0], [1, 1]]),
        ([0.5, 3], np.array([[0, 1], [0, 5]]), [[0, 0], [1, 5]]),
        ([0.5, 10], [(0, 1), (2, 20)][::-1], [[2, 0], [20, 1]]),
        ([0, 0], ([-5, -5], [5, 5]), [[-5, -5], [5, 5]]),
        ([9, 9], [(-5, -5), (5, 5)], [[-5, -5], [5, 5]]),
        ([2, 5], ([-5, 0], [10, 15]), [[-5, 0], [10, 15]]),
        ([0.5, 1.5], ([0, 1], [1, 2]), [[0, 1], [1, 2]]),
    ],
)
def test_a_form_that_is_clear_gives_no_warning(x0, bounds, box):
    assert box_of(x0, bounds) == box


@pytest.mark.parametrize("form", [tuple, np.array, lambda rows: [list(row) for row in rows]])
@pytest.mark.parametrize("x0", [[0.5, 30], [-9, -9]])
def test_two_by_two_means_lower_and_upper_and_warns(form, x0):
    with pytest.warns(RuntimeWarning, match=r"read as dict\(lb=\[0.0, 1.0\].*or else dict\(lb=\[0.0, 20.0\]"):
        assert box_of(x0, form([(0, 1), (20, 50)])) == [[0, 1], [20, 50]]


def test_a_list_of_two_tuples_means_pairs_and_warns():
    with pytest.warns(RuntimeWarning, match="ambiguous"):
        assert box_of([0.5, 30], [(0, 1), (20, 50)]) == [[0, 20], [1, 50]]


@pytest.mark.parametrize(("lower", "upper"), [([0, 1], [20, 50]), ([0, 1], [0, 50])])
def test_a_box_is_loaded_and_restarted_as_it_was_without_a_warning(lower, upper, tmp_path):
    options = {"bounds": {"lb": lower, "ub": upper}, "checkpoint": tmp_path / "search.h5"}
    for generations in (1, 2):
        es.minimize(np.sum, [0, 30], max_generations=generations, **options)
    optimizer = es.load_optimizer(tmp_path / "search.h5")
    restart(optimizer, [0, 30], seed=1)
    assert_equal((optimizer.bounds.lower, optimizer.bounds.upper), (lower, upper))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_equal_bounds_fix_a_parameter(cls, dtype, advance):
    optimizer = cls(np.zeros(3, dtype), bounds=([-5, 0.1, -5], [5, 0.1, 5]))
    for _ in range(200):
        assert (np.asarray(optimizer.ask())[:, 1] == dtype(0.1)).all()
        advance(optimizer)
    assert optimizer.mean[1] == dtype(0.1)
    if not cls.uses_behaviour:
        assert_allclose(optimizer.best, [1, 0.1, 1], atol=0.03)


@pytest.mark.parametrize("algorithm", ["cma", "sep-cma", "lm-ma-es", "snes"])
def test_fixed_parameters_cost_no_evaluations(algorithm):
    def search(fixed):
        bounds = [(-5, 5)] * 3 + [(2, 2)] * fixed
        options = {"bounds": bounds, "sigma": [1] * 3 + [0] * fixed, "algorithm": algorithm, "target": 1e-12}
        return es.minimize(lambda x: ((x[:3] - 1) ** 2).sum(), np.zeros(3 + fixed), **options)

    assert search(40).nfev < 1.3 * search(0).nfev


@pytest.mark.parametrize("algorithm", ["cma", "sep-cma", "snes", "openai", "ars", "pgpe", "lm-ma-es", "ga"])
def test_with_every_parameter_fixed_one_generation_is_enough(algorithm):
    result = es.minimize(np.sum, np.zeros(3), bounds=([1, 2, 3], [1, 2, 3]), algorithm=algorithm)
    assert_equal((result.x, result.fun, result.nit, result.success), ([1, 2, 3], 6, 1, True))
