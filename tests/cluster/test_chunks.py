"""The chunks of one map: their sizes, and their results under any order of answers and faults."""

import heapq
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from es_engine.cluster import Isolation
from es_engine.cluster.chunk_sizes import CostEstimate
from es_engine.cluster.chunks import LostItem, MapRun, MapSpec


def make_run(count, item_seconds, grain=1, isolation=None):
    cost = CostEstimate()
    cost.record(10**6, 10**6 * item_seconds)
    return MapRun(1, MapSpec(b"", None, count, grain, isolation), cost)


def next_chunk(run, ranks):
    for queue in (run.isolation_queue, run.retry_queue):
        if run.has_wanted(queue):
            return queue.popleft()
    return run.cut_chunk(ranks)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.integers(1, 60), st.integers(1, 5), st.integers(1, 6), st.booleans(), st.randoms(use_true_random=True))
def test_each_item_is_entered_exactly_once(count, grain, ranks, isolated, generator):
    run = make_run(count, 1e-3, grain, Isolation(on_lost=LostItem) if isolated else None)
    running = []
    while not run.ended:
        chunk = next_chunk(run, ranks)
        if chunk is not None:
            assert chunk.parent or chunk.start % grain == 0
            running.append(chunk)
            if generator.random() < 0.5:
                continue
        chunk = running.pop(generator.randrange(len(running)))
        match generator.choice(["answer", "answer", "late", "die"]):
            case "answer":
                run.complete(chunk, list(range(chunk.start, chunk.stop)))
            case "late":
                run.copy(chunk)
                running.append(chunk)
            case "die" if isolated:
                run.on_isolated_crash(chunk)
            case "die":
                run.copy(chunk, suspect=True)
    # A LostItem is a tuple that holds its index.
    assert [index for result in run.results() for index in result] == list(range(count))


def simulate(run, ranks, seconds):
    """The efficiency and the number of chunks, where messages take no time."""
    clocks = [0.0] * ranks
    chunks = 0
    while chunk := run.cut_chunk(ranks):
        heapq.heapreplace(clocks, clocks[0] + sum(seconds[chunk.start : chunk.stop]))
        chunks += 1
    return sum(seconds) / ranks / max(clocks), chunks


def test_chunks_shrink_so_that_ranks_finish_together():
    generator = random.Random(0)
    seconds = [generator.uniform(0.002, 0.02) for _ in range(2048)]
    efficiency, chunks = simulate(make_run(2048, 0.011), 16, seconds)
    assert efficiency > 0.98
    assert chunks < 500


def test_a_large_job_sends_long_items_one_by_one():
    efficiency, chunks = simulate(make_run(10_000, 0.25), 1440, [0.25] * 10_000)
    assert efficiency == pytest.approx(10_000 / 1440 / 7)
    assert chunks == 10_000


def test_a_large_job_sends_short_items_together():
    _, chunks = simulate(make_run(100_000, 0.001), 1440, [0.001] * 100_000)
    assert chunks < 1440 * 1.1


@pytest.mark.parametrize(("times", "holds_two"), [([0.1, 0.1], True), ([0.02, 0.2], False)])
def test_near_the_end_a_worker_holds_a_second_chunk_only_if_items_are_even(times, holds_two):
    run = make_run(100, 0.1)
    for seconds in times * 100:
        run.cost.record(1, seconds)
    assert run.allows_prefetch(64) == holds_two


@pytest.mark.parametrize(("ranks", "holds_two"), [(64, False), (1440, True)])
def test_a_worker_holds_a_second_long_chunk_only_if_many_ranks_queue_for_the_master(ranks, holds_two):
    run = make_run(10_000, 0.5)
    for _ in range(200):
        run.cost.record(1, 0.5)
    assert run.allows_prefetch(ranks) == holds_two
