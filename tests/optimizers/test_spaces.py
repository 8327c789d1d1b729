"""Named real, logarithmic, integer and categorical parameters, through ask and tell."""

import collections
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import es_engine as es
from es_engine.optimizers.parameters import parameter_from
from es_engine.optimizers.space import Space

SPACE = {"rate": es.Real(1e-5, 1, log=True), "cells": es.Integer(2, 60), "solver": es.Choice("rk4", "euler", "heun")}
ADAPTIVE = [es.CMAES, es.SepCMAES, es.SNES, es.LMMAES]


def misfit(point):
    return (math.log10(point["rate"]) + 3) ** 2 + (point["cells"] - 17) ** 2 / 100 + (point["solver"] != "heun")


def search(optimizer, f, generations):
    for _ in range(generations):
        candidates = optimizer.ask()
        optimizer.tell([f(point) for point in candidates], behaviours=np.asarray(candidates))
    return optimizer


def test_every_algorithm_gives_points_of_the_space_and_resumes(cls):
    optimizer = search(cls(SPACE, population=8), misfit, 5)
    optimizer.ask()
    optimizer.save("space.h5")
    loaded = search(es.load_optimizer("space.h5"), misfit, 5)
    assert list(loaded.ask()) == list(search(optimizer, misfit, 5).ask())
    for point in [*loaded.ask(), loaded.ask()[0], *loaded.ask()[1:3], loaded.best, loaded.mean]:
        assert [type(value) for value in point.values()] == [float, int, str]
        assert 1e-5 <= point["rate"] <= 1
        assert 2 <= point["cells"] <= 60
    assert misfit(loaded.best) == loaded.best_fitness


@pytest.mark.parametrize("algorithm", ADAPTIVE)
@pytest.mark.parametrize("seed", range(3))
def test_a_mixed_optimum_is_found_and_the_search_ends_there(algorithm, seed):
    result = es.minimize(lambda point: misfit(point) + 1, SPACE, algorithm=algorithm, seed=seed)
    assert result.x == {"rate": pytest.approx(1e-3), "cells": 17, "solver": "heun"}
    assert (result.success, result.status) == (True, 0)
    assert result.nfev < 3000


def test_units_do_not_matter():
    def trace(unit):
        space = {"a": es.Real(-3 * unit, 5 * unit), "b": es.Real(unit, 1000 * unit, log=True), "c": es.Real(0, 1)}
        result = es.minimize(lambda x: (x["a"] / unit) ** 2 + x["b"] / unit + x["c"], space, max_generations=30)
        return result.fun, result.x["a"] / unit

    assert trace(1e-30) == pytest.approx(trace(1e20), rel=1e-6)


@pytest.mark.parametrize("algorithm", ADAPTIVE)
@pytest.mark.parametrize("first", [0, 10, 20])
def test_an_integer_and_a_choice_still_move_after_the_search_has_settled(algorithm, first):
    def towards(number, letter):
        return lambda x: abs(x["n"] - number) + (x["letter"] != letter) + x["r"] ** 2

    space = {"n": es.Integer(0, 20), "letter": es.Choice(*"abcd"), "r": es.Real(-1, 1)}
    optimizer = search(algorithm(space), towards(first, "a"), 200)
    assert (optimizer.mean["n"], optimizer.mean["letter"]) == (first, "a")
    search(optimizer, towards(abs(first - 3), "d"), 300)
    assert (optimizer.mean["n"], optimizer.mean["letter"]) == (abs(first - 3), "d")


@pytest.mark.parametrize(
    "space", [{"a": es.Integer(0, 9), "b": es.Integer(0, 1)}, {"a": es.Choice(range(10)), "b": es.Choice(0, 1)}]
)
def test_a_space_without_a_real_parameter_converges(space):
    result = es.minimize(lambda x: abs(x["a"] - 7) + (1 - x["b"]), space)
    assert (result.x, result.success) == ({"a": 7, "b": 1}, True)
    assert result.nfev < 1000


def test_a_space_of_fixed_values_takes_one_generation():
    result = es.minimize(lambda x: x["a"], {"a": es.Real(2, 2), "b": es.Choice("only")})
    assert (result.x, result.nit) == ({"a": 2.0, "b": "only"}, 1)


def test_the_start_is_the_first_candidate_to_the_bit():
    space = {
        "a": es.Real(1e-5, 1, log=True, start=0.003),
        "n": es.Integer(0, 9, start=9),
        "c": es.Choice(1, 2, start=2),
    }
    assert es.CMAES(space).ask()[0] == {"a": 0.003, "n": 9, "c": 2}
    assert es.SNES(space).mean == {"a": pytest.approx(0.003), "n": 9, "c": 2}


def test_steps_give_round_numbers_and_a_choice_may_be_any_object():
    space = {"a": es.Real(0, 1, step=0.1), "n": es.Integer(10, 50, step=20), "f": es.Choice(math.sin, None, (1, 2))}
    optimizer = es.CMAES(space, population=400, sigma=1)
    seen = {name: {point[name] for point in optimizer.ask()} for name in space}
    assert seen == {"a": {n / 10 for n in range(11)}, "n": {10, 30, 50}, "f": {math.sin, None, (1, 2)}}
    optimizer.save("objects.h5")
    assert {point["f"] for point in es.load_optimizer("objects.h5").ask()} == {"math:sin", None, (1, 2)}


def test_the_last_step_is_the_end_of_the_range():
    optimizer = es.CMAES({"a": es.Real(0, math.pi, step=math.pi / 25)}, population=400, sigma=1)
    assert max(point["a"] for point in optimizer.ask()) == math.pi


def test_a_choice_without_effect_stays_open():
    optimizer = es.CMAES({"a": es.Real(-1, 1), "c": es.Choice(*"xyz")}, population=40)
    counts = collections.Counter(point["c"] for point in search(optimizer, lambda x: x["a"] ** 2, 10).ask())
    assert len(counts) == 3


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.floats(1e-200, 1e200), st.floats(1.001, 1e50), st.booleans(), st.integers(1, 10**12), st.floats(-3, 3))
def test_any_coordinate_gives_a_value_in_its_range_and_comes_back(low, factor, log, count, coordinate):
    parameters = {"r": es.Real(low, low * factor, log=log), "n": es.Integer(1, 1 + count, log=log)}
    space = Space(parameters)
    (row,) = space.rows(np.array([[abs(coordinate) / 3, coordinate]]))
    point = space.point(row)
    assert space.row(point).tolist() == row.tolist()
    assert space.rows(space.coordinates(row)[None])[0] == pytest.approx(row, rel=1e-9, abs=0)
    assert {name: parameter_from(name, table) for name, table in space.tables().items()} == parameters


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: es.Real(2, 1), "low must not be above high"),
        (lambda: es.Real(0, 1, log=True), "log needs a low above 0"),
        (lambda: es.Real(0, math.inf), "high must be a number"),
        (lambda: es.Real(0, 1, start=2), "start must lie from 0.0 to 1.0"),
        (lambda: es.Integer(0, 2.5), "high must be a whole number"),
        (lambda: es.Integer(0, 5, step=2), "whole steps"),
        (es.Choice, "number of choices"),
        (lambda: es.Choice(0, 1, start=True), "start must be one of"),
        (lambda: es.CMAES({}), "number of parameters"),
        (lambda: es.CMAES({"a": (0, 1)}), r"for a range es\.Real"),
        (lambda: es.CMAES(SPACE, bounds=(0, 1)), "cannot go with bounds"),
        (lambda: es.CMAES(SPACE, sigma=5), "fraction of each range"),
        (lambda: es.CMAES(SPACE).inject([{"rate": 0.1, "cells": 3}]), "lacks solver"),
        (lambda: es.CMAES(SPACE).inject([{"rat": 0.1}]), "did you mean 'rate'"),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises(es.UsageError, match=message):
        make()
