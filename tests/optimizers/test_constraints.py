"""Constraints by the augmented Lagrangian, through `tell` and `minimize`."""

import numpy as np
import pytest

import es_engine as es


def bowl(x):
    return (x**2).sum(axis=-1)


def at_least_one(x):
    """Of the first three parameters. The optimum is then 3."""
    return 1 - x[..., :3]


def advance(optimizer, generations):
    for _ in range(generations):
        x = np.asarray(optimizer.ask())
        optimizer.tell(bowl(x), constraints=at_least_one(x), behaviours=x)
    return optimizer


@pytest.mark.parametrize("algorithm", ["cma", "sep-cma", "snes"])
@pytest.mark.parametrize(("f_unit", "g_units"), [(1, 1), (1e-12, np.array([1e9, 1, 1e-9]))])
def test_an_optimum_on_three_boundaries_is_found_in_any_units(algorithm, f_unit, g_units):
    result = es.minimize(
        lambda x: f_unit * bowl(x),
        np.zeros(5),
        constraints=lambda x: g_units * at_least_one(x),
        algorithm=algorithm,
        sigma=1,
        target=f_unit * (3 + 1e-6),
    )
    assert (result.success, result.feasible, result.maxcv) == (True, True, 0)
    assert result.x[:3].min() >= 1
    assert result.fun == f_unit * bowl(result.x)
    assert result.constraints.tolist() == (g_units * at_least_one(result.x)).tolist()
    assert result.nfev < 6000


def test_all_forms_of_the_constraints_give_the_same_search():
    forms = [
        (bowl, {"constraints": at_least_one}),
        (bowl, {"constraints": [lambda x: 1 - x[0], lambda x: 1 - x[1:3]]}),
        (bowl, {"constraints": at_least_one, "batched": True}),
        (lambda x: (bowl(x), at_least_one(x)), {"constraints": 3}),
        (lambda x: (bowl(x), *at_least_one(x)), {"constraints": 3}),
        (lambda x: (bowl(x), at_least_one(x)), {"constraints": 3, "batched": True}),
    ]
    means = {es.minimize(f, np.zeros(4), max_generations=30, **keywords).mean.tobytes() for f, keywords in forms}
    assert means == {advance(es.CMAES(np.zeros(4)), 30).mean.tobytes()}


def test_every_algorithm_resumes_and_takes_constraints_in_parts(cls):
    optimizer = advance(cls(np.full(4, 2.0), population=8), 3)
    x = np.asarray(optimizer.ask())
    optimizer.save("whole.h5")
    optimizer.tell(bowl(x[5:]), [5, 6, 7], constraints=at_least_one(x[5:]), behaviours=x[5:])
    optimizer.save("part.h5")
    parts = es.load_optimizer("part.h5")
    parts.tell(bowl(x[:5]), range(5), constraints=at_least_one(x[:5]), behaviours=x[:5])
    whole = advance(es.load_optimizer("whole.h5"), 4)
    assert advance(parts, 3).mean.tobytes() == whole.mean.tobytes()


@pytest.mark.parametrize(
    "budget", [{"restarts": 0}, {"max_evaluations": 3000}, {"target": 100, "max_generations": 200}]
)
def test_without_a_feasible_point_the_result_says_so_and_is_the_nearest(budget):
    result = es.minimize(bowl, np.zeros(2), constraints=lambda x: bowl(x - 3) + 1, **budget)
    assert (result.success, result.feasible) == (False, False)
    assert result.message.startswith("no feasible point was found")
    assert result.maxcv == pytest.approx(1, abs=1e-3)
    assert result.fun == bowl(result.x)


@pytest.mark.parametrize(
    "g",
    [
        lambda x: float(x[0] < 1),
        lambda x: np.inf if x[0] < 1 else -1.0,
        lambda x: np.nan if x[0] < 1 else 1 - x[0],
        lambda x: [1 - x[0], -np.inf, 0.0],
    ],
    ids=["a step", "infinite", "NaN", "constant"],
)
def test_odd_constraints_still_lead_to_the_boundary(g):
    result = es.minimize(bowl, [3, 3], constraints=g, sigma=1, max_evaluations=3000)
    assert 1 <= result.fun < 1.01


def test_maximising_and_a_space():
    optimizer = es.CMAES({"n": es.Integer(0, 20), "r": es.Real(0, 10)}, direction="max")
    for _ in range(200):
        points = optimizer.ask()
        optimizer.tell(
            [2 * p["n"] + p["r"] for p in points], constraints=[p["n"] + p["r"] ** 2 - 10.25 for p in points]
        )
    assert optimizer.best["n"] + optimizer.best["r"] ** 2 <= 10.25
    assert optimizer.best == {"n": 10, "r": pytest.approx(0.5, abs=1e-3)}


@pytest.mark.parametrize(
    ("f", "constraints", "message"),
    [
        (bowl, lambda x: x[0] > 0, "for a <= b, return a - b"),
        (bowl, {"type": "ineq", "fun": bowl}, "the other sign"),
        (bowl, 2, "f must return its value and 2 constraints"),
        (bowl, lambda x: x[x > 0] if x.max() > 0 else [0], "number of constraints must not change"),
        (lambda x: (1, 2), None, "pass their number as constraints"),
    ],
)
def test_a_mistake_is_named(f, constraints, message):
    with pytest.raises(es.UsageError, match=message):
        es.minimize(f, np.zeros(3), constraints=constraints)


def test_tell_needs_the_same_constraints_each_time():
    optimizer = advance(es.CMAES(np.zeros(4)), 1)
    with pytest.raises(es.UsageError, match="must keep its 3 constraints, got 0"):
        optimizer.tell(bowl(np.asarray(optimizer.ask())))
    assert advance(optimizer, 1).mean.tobytes() == advance(es.CMAES(np.zeros(4)), 2).mean.tobytes()


@pytest.mark.parametrize("undefined", [np.nan, np.inf])
def test_a_constraint_leads_out_of_a_region_where_f_has_no_value(undefined):
    def f(x):
        return undefined if x[0] < 0.9 else bowl(x)

    assert es.minimize(f, [0, 0], constraints=lambda x: 1 - x[0], sigma=0.05, target=1 + 1e-6).success


def test_a_resume_with_other_constraints_is_refused_before_it_spoils_the_search():
    def fit(limit, generations):
        constraints = None if limit is None else lambda x: limit - x[0]
        return es.minimize(bowl, [2, 2], constraints=constraints, max_generations=generations, out="run")

    fit(1, 3)
    with pytest.raises(es.UsageError, match="f or a constraint no longer gives the values"):
        fit(1.5, 6)
    with pytest.raises(es.UsageError, match="other constraints"):
        fit(None, 6)
    assert fit(1, 6).nit == 6
