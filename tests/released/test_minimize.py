"""`es.minimize` behaves as it did in release 0.1.0."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from released_cases import X0
from released_user import bowl

import es_engine as es


def by_true(optimizer):
    return optimizer.generation == 3


def by_numpy_true(optimizer):
    return np.int64(optimizer.generation) == 3


def by_raising(optimizer):
    if optimizer.generation == 3:
        raise StopIteration


@pytest.mark.parametrize("callback", [by_true, by_numpy_true, by_raising])
def test_a_callback_ends_the_search(callback):
    result = es.minimize(bowl, X0, callback=callback)
    assert (result.nit, result.status, result.success) == (3, 2, False)
    assert result.message == "the callback ended the search"


def test_a_callback_gets_the_optimizer_and_a_count_does_not_end_the_search():
    seen = []

    def callback(optimizer):
        seen.append((type(optimizer), optimizer.generation))
        return 12

    es.minimize(bowl, X0, callback=callback, max_generations=2)
    assert seen == [(es.CMAES, 1), (es.CMAES, 2)]


@pytest.mark.parametrize(
    ("keywords", "status", "success", "message"),
    [
        ({"target": 1e-3}, 0, True, "reached the target 0.001"),
        ({"restarts": 0}, 0, True, "converged"),
        ({"max_generations": 2}, 1, False, "reached max_generations (2)"),
        ({"max_evaluations": 20}, 1, False, "another generation would exceed max_evaluations (20)"),
        ({"max_evaluations": 3000}, 1, True, "restart"),
        ({"restarts": 0, "target": -1}, 3, False, "converged"),
    ],
)
def test_the_result_says_how_it_ended(keywords, status, success, message):
    result = es.minimize(bowl, X0, **keywords)
    assert (result.status, result.success) == (status, success)
    assert message in result.message
    assert result.fun == bowl(result.x)
    assert result.nfev <= keywords.get("max_evaluations", 30_000)


def test_a_function_that_always_fails_ends_the_search():
    with pytest.warns(RuntimeWarning, match="NaN"):
        result = es.minimize(lambda x: np.nan, X0, algorithm="openai")
    assert (result.nit, result.status, result.success) == (10, 3, False)
    assert result.message.startswith("failed")


def test_nothing_is_written_or_printed_unasked(capfd):
    es.minimize(bowl, X0, max_generations=3)
    assert os.listdir() == []
    assert capfd.readouterr() == ("", "")


def test_the_checkpoint_is_one_file_of_an_optimizer():
    result = es.minimize(bowl, X0, max_generations=3, checkpoint="search.h5", checkpoint_every="5m")
    optimizer = es.load_optimizer("search.h5")
    assert os.listdir() == ["search.h5"]
    assert (optimizer.generation, optimizer.best_fitness) == (3, result.fun)


def test_the_checkpoint_of_another_search_is_refused():
    es.minimize(bowl, X0, max_generations=3, checkpoint="search.h5")
    with pytest.raises(es.UsageError):
        es.minimize(bowl, X0, algorithm="snes", max_generations=6, checkpoint="search.h5")
    assert es.load_optimizer("search.h5").generation == 3


@pytest.mark.parametrize("kind", [ZeroDivisionError, KeyboardInterrupt])
@pytest.mark.parametrize("place", ["f", "callback"])
def test_an_exception_arrives_as_itself_and_the_search_resumes(kind, place):
    error = kind("mine")
    calls = []

    def f(x):
        calls.append(x)
        if place == "f" and len(calls) == 15:
            raise error
        return bowl(x)

    def callback(optimizer):
        if place == "callback" and optimizer.generation == 2:
            raise error

    keywords = {"population": 6, "max_generations": 5}
    with pytest.raises(kind) as caught:
        es.minimize(f, X0, callback=callback, checkpoint="search.h5", **keywords)
    assert caught.value is error
    assert es.load_optimizer("search.h5").generation == 2
    resumed = es.minimize(bowl, X0, checkpoint="search.h5", **keywords)
    np.testing.assert_equal(dict(resumed), dict(es.minimize(bowl, X0, **keywords)))


def test_it_runs_in_another_thread():
    with ThreadPoolExecutor(1) as threads:
        result = threads.submit(es.minimize, bowl, X0, max_generations=5).result()
    np.testing.assert_equal(dict(result), dict(es.minimize(bowl, X0, max_generations=5)))


def test_a_batched_function_gets_its_rows_and_arguments():
    shapes = []

    def f(rows, scale):
        shapes.append(rows.shape)
        return [scale * bowl(x) for x in rows]

    result = es.minimize(f, X0, args=(2,), population=6, batch_size=4, max_generations=1)
    assert shapes == [(4, 3), (2, 3)]
    assert result.fun == 2 * bowl(result.x)
