"""The noise table, and the weighted sums of its windows."""

import pickle
import tracemalloc

import numpy as np
import pytest

import es_engine as es
from es_engine.cluster import shared_array
from es_engine.optimizers.noise import NoiseTable


def test_blocks_fill_in_any_order_with_standard_normals():
    recipe = NoiseTable(300_001)
    backwards = np.full(recipe.length, np.nan, np.float32)
    for block in reversed(range(recipe.blocks)):
        recipe.fill(block, backwards)
    np.testing.assert_array_equal(backwards, shared_array(recipe))
    np.testing.assert_allclose([np.mean(backwards**power) for power in (1, 2, 4)], [0, 1, 3], atol=0.05)
    assert len(np.unique(backwards)) > 0.98 * recipe.length


@pytest.mark.parametrize("unit", [1e-200, 1.0, 1e200])
def test_the_weighted_sum_takes_any_count_and_scale(unit):
    recipe = NoiseTable(5000)
    rng = np.random.default_rng(0)
    offsets = rng.integers(4900, size=13)
    weights = rng.normal(size=13)
    expected = weights @ [shared_array(recipe)[offset : offset + 100] for offset in offsets]
    np.testing.assert_allclose(recipe.weighted_sum(offsets, unit * weights, 100) / unit, expected, atol=1e-5)


@pytest.mark.parametrize("cls", [es.OpenAIES, es.ARS, es.PGPE, es.SNES, es.SepCMAES])
def test_a_large_generation_takes_little_memory_and_may_be_summed_in_parallel(cls):
    counts = []

    def parallel_map(job, count):
        counts.append(count)
        received = pickle.loads(pickle.dumps(job))
        return [received(start, min(start + 7, count)) for start in range(0, count, 7)]

    means = []
    for hook in (None, parallel_map):
        optimizer = cls(np.zeros(80_001, np.float32), population=16_000, table_size=1 << 20)
        optimizer.parallel_map = hook
        optimizer.ask()[0]  # fills the table before memory is traced
        tracemalloc.start()
        optimizer.tell(np.random.default_rng(0).normal(size=16_000))
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        if hook is not None:  # the first pass may also load the kernels
            assert peak_bytes < 30e6  # the matrix would take 5 GB
        assert len(pickle.dumps(optimizer.ask().plan)) < 1e6
        means.append(np.asarray([optimizer.mean, optimizer.ask()[0]]))
    assert counts
    np.testing.assert_array_equal(*means)


def test_another_table_warns_or_refuses_candidates_in_flight():
    optimizer = es.OpenAIES(np.zeros(3))
    with pytest.warns(RuntimeWarning, match="noise table"):
        optimizer.load_state(optimizer.state() | {"table_checksum": "other"})
    optimizer.ask()
    with pytest.raises(es.UsageError, match="cannot be rebuilt"):
        optimizer.load_state(optimizer.state() | {"table_checksum": "other"})


def test_mirrored_sampling_needs_an_even_population():
    with pytest.raises(es.UsageError, match="population must be even for mirrored sampling, got 7; use 6 or 8"):
        es.OpenAIES([0], population=7)
