"""BIPOP, learning-rate adaptation and injected points."""

import numpy as np
import pytest

import es_engine as es


def bowl(x):
    return ((x - 1) ** 2).sum(axis=-1)


def rastrigin(x):
    return (x**2 + 10 - 10 * np.cos(2 * np.pi * x)).sum(axis=-1)


def descents(**keywords):
    """The population and the evaluations of each."""
    found = []

    def callback(optimizer):
        if optimizer.restarted == len(found):
            found.append((optimizer.population, optimizer.evaluations))

    es.minimize(lambda x: rastrigin(x) + 1, np.full(4, 3.0), batched=True, sigma=2, callback=callback, **keywords)
    populations, starts = zip(*found, strict=True)
    return populations, np.diff(starts)


def test_with_a_budget_small_descents_come_between_ever_larger_ones():
    populations, _ = descents(max_evaluations=40_000)
    records = sorted(set(np.maximum.accumulate(populations)))
    assert len(records) >= 4
    assert len(populations) > 2 * len(records)


def test_a_number_of_restarts_alone_still_means_ipop():
    assert descents(restarts=3, max_evaluations=10**6)[0] == (8, 16, 32, 64)


@pytest.mark.parametrize(
    "keywords", [{}, {"algorithm": "sep-cma"}, {"overlap": 2}, {"constraints": lambda x: -x[:, 0]}]
)
def test_bipop_resumes_to_the_bit(keywords):
    keywords |= {"batched": True, "sigma": 2, "record_calls": False}
    whole = es.minimize(rastrigin, np.full(3, 3.0), max_evaluations=12_000, **keywords)
    for budget in (2500, 4000, 7000, 12_000):
        parts = es.minimize(rastrigin, np.full(3, 3.0), max_evaluations=budget, checkpoint="search.h5", **keywords)
    assert "restarts" in whole.message
    np.testing.assert_equal(dict(parts), dict(whole))


def test_the_default_budget_is_no_failure_after_convergence():
    result = es.minimize(bowl, np.zeros(2), batched=True)
    assert (result.success, result.status) == (True, 0)
    assert result.message.startswith("converged")


@pytest.mark.slow
def test_adapted_learning_rates_see_through_noise():
    def distance(seed, **options):
        rng = np.random.default_rng(seed)
        optimizer = es.CMAES(np.full(5, 4.0), sigma=2, seed=seed, **options)
        for _ in range(1500):
            x = np.asarray(optimizer.ask())
            optimizer.tell(bowl(x) + rng.standard_normal(len(x)))
        return bowl(optimizer.mean)

    adapted = np.median([distance(seed, adapt_learning_rates=True) for seed in range(3)])
    assert adapted < np.median([distance(seed) for seed in range(3)]) / 5


def test_adapted_learning_rates_resume_to_the_bit():
    keywords = {"adapt_learning_rates": True, "bounds": (-2, 2)}
    for generations in (7, 20):
        parts = es.minimize(bowl, np.zeros(3), max_generations=generations, checkpoint="search.h5", **keywords)
    assert parts.mean.tobytes() == es.minimize(bowl, np.zeros(3), max_generations=20, **keywords).mean.tobytes()


def test_injected_points_are_asked_exactly_and_survive_a_save():
    points = np.linspace(0.1, 0.9, 15).reshape(5, 3)
    optimizer = es.CMAES(np.zeros(3), population=6, bounds=(0, 1))
    optimizer.ask()
    optimizer.inject(points)
    asked = []
    for _ in range(3):
        optimizer.save("search.h5")
        optimizer = es.load_optimizer("search.h5")
        asked.append(np.asarray(optimizer.ask()))
        optimizer.tell(bowl(asked[-1]))
    assert [*asked[1][:3].tolist(), *asked[2][:2].tolist()] == points.tolist()


def test_a_far_point_that_is_best_moves_the_search_only_a_usual_step():
    optimizer = es.CMAES(np.zeros(3), sigma=1e-6)
    optimizer.inject([np.ones(3)])
    optimizer.tell(bowl(np.asarray(optimizer.ask())))
    assert optimizer.best.tolist() == [1, 1, 1]
    assert 0 < optimizer.mean.sum() < 1e-5


def test_a_resume_injects_only_the_new_points():
    calls = []

    def f(x):
        calls.append(x.tolist())
        return bowl(x)

    for generations, points in [(2, [[5, 5]]), (4, [[5, 5], [6, 6]])]:
        es.minimize(f, [0, 0], inject=points, max_generations=generations, out="run")
    assert (calls.count([5, 5]), calls.count([6, 6])) == (1, 1)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"inject": [1, 2]}, "list of points of 2 finite numbers"),
        ({"inject": [[1, 2]], "bounds": (0, 1)}, "within the bounds"),
        ({"inject": [[1, 2]], "algorithm": "snes"}, "SNES cannot inject"),
    ],
)
def test_a_point_that_cannot_be_injected_is_refused(keywords, message):
    with pytest.raises(es.UsageError, match=message):
        es.minimize(bowl, [0, 0], **keywords)


@pytest.mark.filterwarnings("ignore:every fitness is NaN")
def test_a_restart_where_f_is_undefined_does_not_end_the_search():
    result = es.minimize(lambda x: bowl(x) + 1 if x @ x < 9 else np.nan, [0, 0], sigma=3, max_evaluations=15_000)
    assert result.nfev > 14_000


def test_the_converged_search_of_a_space_goes_on_with_a_budget():
    def fit(**keywords):
        return es.minimize(lambda x: 1 + x["a"] ** 2, {"a": es.Real(-1, 2)}, record_calls=False, **keywords)

    assert "restart" not in fit(checkpoint="search.h5").message
    assert fit(checkpoint="search.h5", max_evaluations=2000) == fit(max_evaluations=2000)


def test_points_that_the_budget_does_not_reach_are_counted():
    with pytest.warns(RuntimeWarning, match="before it tried 2 injected points"):
        es.minimize(bowl, [0, 0], inject=np.arange(10).reshape(5, 2), max_generations=1)
