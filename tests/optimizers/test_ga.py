"""The genetic algorithm against selection and mutation in plain Python."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import es_engine as es
from es_engine.cluster import shared_array


def parent_of_each_child(optimizer, parents, children):
    """Each child must be one of these parents plus sigma times a window of the table."""
    candidates = optimizer.ask()
    table = shared_array(optimizer.tables[0])
    found = []
    for child, offset in zip(candidates[:children], candidates.plan.offsets, strict=False):
        mutation = optimizer.sigma * table[offset : offset + len(child)].astype(float)
        (parent,) = [index for index, parent in enumerate(parents) if np.allclose(child, parent + mutation)]
        found.append(parent)
    return found


def test_children_come_from_the_best_and_the_elite_is_kept():
    optimizer = es.GA(np.ones(5), population=60, parents=4, sigma=0.3)
    parents = [np.ones(5)]
    for _ in range(6):
        matrix = np.asarray(optimizer.ask())
        assert set(parent_of_each_child(optimizer, parents, 59)) == set(range(len(parents)))
        assert_array_equal(matrix[59], parents[0])
        optimizer.tell([x @ x for x in matrix])
        parents = sorted(matrix, key=lambda x: x @ x)[:4]
        assert_array_equal(optimizer.mean, parents[0])


def test_only_a_finalist_with_the_best_mean_becomes_the_elite():
    optimizer = es.GA(np.zeros(5), population=60, parents=4, elite_fraction=0.5, direction="max")
    first = np.asarray(optimizer.ask())  # 50 children, and ten trials of x0
    optimizer.tell([*range(50), *[-1] * 10])
    assert_array_equal(optimizer.mean, np.zeros(5))

    second = np.asarray(optimizer.ask())  # 30 children, and ten trials for each of three finalists
    finalists = [np.zeros(5), first[49], first[48]]
    assert_array_equal(second[30:], np.repeat(finalists, 10, axis=0))
    lucky_once = [90, *[0] * 9]
    optimizer.tell([100, *[0] * 29, *[1] * 10, *lucky_once, *[10] * 10])
    assert_array_equal(optimizer.mean, first[48])
    parents = [first[48], second[0], first[49], np.zeros(5)]
    assert set(parent_of_each_child(optimizer, parents, 30)) == {0, 1, 2, 3}
    assert_array_equal(optimizer.ask()[30::10], parents[:3])


@pytest.mark.parametrize("population", range(2, 14))
def test_any_population_has_children(population, advance):
    optimizer = advance(es.GA(np.zeros(3), population=population, elite_fraction=0.9), 30)
    assert ((optimizer.mean - 1) ** 2).sum() < 3


def test_a_generation_holds_and_sends_only_the_parents():
    optimizer = es.GA(np.zeros(20_000, np.float32), population=1000)
    parent_bytes = 20 * 20_000 * 4
    optimizer.ask()[0]  # fills the table before memory is traced
    tracemalloc.start()
    for _ in range(2):
        optimizer.tell([x[0] for x in optimizer.ask()])
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 3 * parent_bytes
    assert parent_bytes < len(pickle.dumps(optimizer.ask().plan)) < 1.1 * parent_bytes


@pytest.mark.parametrize("env", ["CartPole-v1", pytest.param("Swimmer-v5", marks=pytest.mark.slow)])
def test_it_solves_a_task(env):
    run = es.train(env, algorithm="ga", quiet=True)
    assert run.eval_return >= {"CartPole-v1": 475, "Swimmer-v5": 360}[env]


def test_one_seed_for_all_candidates_leaves_no_trials():
    run = es.train("CartPole-v1", algorithm="ga", generations=1, rollout={"shared_seed": "yes"}, quiet=True)
    assert run.settings["optimizer"]["elite_fraction"] == 0


def test_too_many_large_parents_are_refused():
    with pytest.raises(es.UsageError, match="1,000 parents of 300,000 parameters pass the limit"):
        es.GA(np.zeros(300_000), population=1000, parents=1000)
