"""How `minimize` calls `f`: its batches, what it may return and change, and a resume after it was edited."""

import array
import os
import threading
import time
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_equal

import es_engine as es

pytestmark = pytest.mark.filterwarnings("error")


def minimize(f, **keywords):
    return es.minimize(f, np.zeros(4), **{"population": 8, "max_generations": 6} | keywords)


def distance(x, goal=1.0):
    return ((x - goal) ** 2).sum(axis=-1)


def edited(source, **names):
    """The function `f` that this script defines."""
    namespace = {"__name__": "__main__", "np": np, "os": os, **names}
    exec(source, namespace)
    return namespace["f"]


def forget_function(path):
    """Make a checkpoint like one of release 0.1.0."""
    es.load_optimizer(path).save(path)


@pytest.mark.parametrize(
    ("population", "sizes"), [(8, [8]), (10, [6, 4]), (16, [8, 8]), (100, [10] * 10), (1024, [32] * 32)]
)
def test_the_default_batches(population, sizes):
    seen = []
    minimize(lambda rows: seen.append(len(rows)) or distance(rows), batched=True, population=population)
    assert seen == sizes * 6


@pytest.mark.slow
@pytest.mark.parametrize("keywords", [{"workers": 2}, {"on_error": "fail"}, {"timeout": 60}])
def test_batches_do_not_depend_on_where_they_run(keywords):
    def f(rows):
        time.sleep(0.02)
        return (rows**2).sum(axis=1) + rows.mean()

    options = {"batched": True, "population": 40, "max_generations": 10}
    assert_equal(minimize(f, **options, **keywords), minimize(f, **options))


def test_a_search_of_the_first_release_keeps_whole_generations():
    seen = []
    options = {"batched": True, "population": 40, "checkpoint": "search.h5"}
    minimize(distance, **options)
    forget_function("search.h5")
    for generations in (8, 10):
        minimize(lambda rows: seen.append(len(rows)) or distance(rows), **options, max_generations=generations)
    assert set(seen) == {40}


@pytest.mark.parametrize("form", [Decimal, Fraction, np.longdouble, np.array, np.ma.array, lambda value: [value]])
def test_a_value_may_have_any_form_that_float_takes(form):
    expected = minimize(distance)
    assert_equal(minimize(lambda x: form(distance(x))), expected)
    assert_equal(minimize(lambda rows: map(form, distance(rows)), batched=True), expected)


def test_a_masked_value_is_a_failure():
    expected = minimize(lambda x: np.nan if x[0] < 0 else distance(x))
    assert_equal(minimize(lambda x: np.ma.masked if x[0] < 0 else distance(x)), expected)
    assert_equal(minimize(lambda rows: np.ma.array(distance(rows), mask=rows[:, 0] < 0), batched=True), expected)


@pytest.mark.parametrize("batch_size", [None, 3])
@pytest.mark.parametrize("algorithm", ["cma", "openai"])
def test_f_may_change_its_arguments_and_reuse_its_result(algorithm, batch_size):
    buffer = np.empty(3)

    def f(x, start):
        x -= 1
        start += 1
        if batch_size is None:
            return (x**2).sum()
        return np.sum(x**2, axis=1, out=buffer[: len(x)])

    x0 = np.zeros(4)
    options = {"algorithm": algorithm, "population": 8, "max_generations": 6, "batch_size": batch_size}
    assert_equal(es.minimize(f, x0, args=(x0,), **options), minimize(distance, **options))


EDITS = {
    "f": ("def f(x): return x @ x", "def f(x): return x @ x + 1"),
    "GOAL": ("GOAL = 1\ndef f(x): return x @ x + GOAL", "GOAL = 2\ndef f(x): return x @ x + GOAL"),
    "data": tuple(
        f"class Model:\n def cost(self, x): return x @ self.data\nm = Model(); m.data = np.ones(4) * {k}; f = m.cost"
        for k in (1, 2)
    ),
    "data.txt": tuple(
        f"np.savetxt('data.txt', [{k}])\ndef f(x): return x @ x + np.loadtxt('data.txt')" for k in (1, 2)
    ),
}


@pytest.mark.parametrize("name", EDITS)
def test_a_resume_after_an_edit_is_refused_and_changes_nothing(name):
    before, after = EDITS[name]
    minimize(edited(before), out="run")
    files = {path: path.read_bytes() for path in Path("run").iterdir()}
    with pytest.raises(es.UsageError, match=f"{name}.* changed since .* overwrite=True"):
        minimize(edited(after), out="run", max_generations=9)
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == files
    assert_equal(minimize(edited(before), out="run", max_generations=9), minimize(edited(before), max_generations=9))


@pytest.mark.parametrize("noise", [0, 0.1])
def test_a_resume_with_other_args_is_refused(noise):
    rng = np.random.default_rng(0)

    def f(x, goal):
        return distance(x, goal) + noise * rng.normal()

    minimize(f, args=(1.0,), checkpoint="search.h5")
    with pytest.raises(es.UsageError, match=r"args\[0\] has changed"):
        minimize(f, args=(5.0,), checkpoint="search.h5")


def test_an_edit_that_leaves_the_values_alone_gives_one_warning():
    minimize(edited("def f(x): return x @ x"), checkpoint="search.h5")
    f = edited("def f(x): return x @ x if x[0] < 100 else np.nan")
    with pytest.warns(RuntimeWarning, match="has changed .* has its old values"):
        minimize(f, checkpoint="search.h5", max_generations=8)
    minimize(f, checkpoint="search.h5", max_generations=10)


def test_a_change_inside_a_librarys_object_is_refused():
    def f(x, weights):
        return (x**2) @ list(weights)

    minimize(f, args=(array.array("d", [1, 1, 1, 1]),), checkpoint="search.h5")
    with pytest.raises(es.UsageError, match=r"args\[0\] has changed"):
        minimize(f, args=(array.array("d", [1, 1, 1, 2]),), checkpoint="search.h5")


@pytest.mark.parametrize(
    ("place", "kept"),
    [({"out": "run"}, "run/set-aside/1/checkpoint.h5"), ({"checkpoint": "search.h5"}, "search.set-aside-1.h5")],
)
def test_overwrite_starts_anew_and_keeps_the_old_search(place, kept):
    old = minimize(distance, **place)
    assert_equal(minimize(distance, args=(5.0,), overwrite=True, **place), minimize(distance, args=(5.0,)))
    assert es.load_optimizer(kept).best_fitness == old.fun


def test_a_checkpoint_without_hashes_is_checked_by_its_best_value():
    rng = np.random.default_rng(0)
    minimize(distance, checkpoint="search.h5")
    forget_function("search.h5")
    with pytest.raises(es.UsageError, match="f or args has changed"):
        minimize(distance, args=(5.0,), checkpoint="search.h5")
    counts = iter([1, 1, 0, 2])  # noise whose first two draws are equal
    minimize(lambda x: distance(x) + next(counts), checkpoint="search.h5")
    minimize(lambda x: distance(x) + rng.normal(), checkpoint="search.h5")


def test_counters_caches_logs_noise_and_handles_cause_no_alarm_and_no_call():
    source = """
count, cache, rng = 0, {}, np.random.default_rng()
def f(x, lock, seen):
    global count
    count += 1
    seen.append(x)
    with lock, open("log.txt", "a") as log:
        print(count, file=log)
    return cache.setdefault(x.tobytes(), x @ x + rng.normal())
"""
    f = edited(source)
    args = (threading.Lock(), [])
    minimize(f, args=args, checkpoint="search.h5", max_generations=2)
    minimize(f, args=args, checkpoint="search.h5", max_generations=4)
    moved = edited(f"# a new comment\n\nBUDGET = 6\n{source}")
    result = minimize(moved, args=(threading.Lock(), []), checkpoint="search.h5")
    assert len(Path("log.txt").read_text().splitlines()) == result.nfev == 48


@pytest.mark.parametrize(
    ("value", "notice"),
    [("1e-20 * (x @ x + GOAL)", pytest.raises(es.UsageError)), ("1e9 + x @ x + GOAL", pytest.warns(RuntimeWarning))],
    ids=["unit", "offset"],
)
def test_the_scale_of_f_does_not_hide_a_change(value, notice):
    source = f"def f(x): return {value}"
    minimize(edited(source, GOAL=1), checkpoint="search.h5")
    with notice:
        minimize(edited(source, GOAL=2), checkpoint="search.h5", max_generations=9)


def test_ranks_that_the_default_batches_leave_idle_are_named():
    with pytest.warns(RuntimeWarning, match="3 ranks but a generation has only 1 call of f.*batch_size=2") as seen:
        es.minimize(lambda rows: rows.sum(axis=1), [0, 0], batched=True, population=6, max_generations=3, workers=3)
    assert len(seen) == 1
