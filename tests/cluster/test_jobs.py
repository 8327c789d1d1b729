"""The books of a map, under any order of answers and faults."""

import heapq
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from es_engine.cluster.costs import Cost
from es_engine.cluster.jobs import Hole, Job, next_wanted


def make_job(count, per_item, grain=1, guarded=False):
    cost = Cost()
    cost.record(10**6, 10**6 * per_item)
    job = Job(1, b"", count, grain, cost, None, lenient=True)
    job.guarded = guarded
    return job


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.integers(1, 60), st.integers(1, 5), st.integers(1, 6), st.booleans(), st.randoms(use_true_random=True))
def test_each_item_is_entered_exactly_once(count, grain, ranks, guarded, generator):
    job = make_job(count, 1e-3, grain, guarded)
    out = []
    while not job.finished:
        if piece := next_wanted(job.last_resorts) or next_wanted(job.retries) or job.take(ranks):
            assert piece.original or piece.start % grain == 0
            out.append(piece)
            if generator.random() < 0.5:
                continue
        piece = out.pop(generator.randrange(len(out)))
        match generator.choice(["answer", "answer", "overdue", "die"]):
            case "answer":
                job.settle(piece, list(range(piece.start, piece.stop)))
            case "overdue":
                job.repeat(piece)
                out.append(piece)
            case "die" if piece.original and piece.repeated:
                job.bury(piece)
            case "die":
                job.repeat(piece, dangerous=True)
    assert [index for part in job.parts() for index in (part if not isinstance(part, Hole) else [part.item])] == list(
        range(count)
    )


def simulate(job, ranks, seconds):
    """The efficiency and the number of ranges, where messages take no time."""
    clocks, ranges = [0.0] * ranks, 0
    while piece := job.take(ranks):
        heapq.heapreplace(clocks, clocks[0] + sum(seconds[piece.start : piece.stop]))
        ranges += 1
    return sum(seconds) / ranks / max(clocks), ranges


def test_ranges_shrink_so_that_ranks_finish_together():
    generator = random.Random(0)
    seconds = [generator.uniform(0.002, 0.02) for _ in range(2048)]
    efficiency, ranges = simulate(make_job(2048, 0.011), 16, seconds)
    assert efficiency > 0.98
    assert ranges < 500


def test_a_large_job_sends_long_items_one_by_one_and_short_ones_together():
    assert simulate(make_job(10_000, 0.25), 1440, [0.25] * 10_000) == (pytest.approx(10_000 / 1440 / 7), 10_000)
    assert simulate(make_job(100_000, 0.001), 1440, [0.001] * 100_000)[1] < 1440 * 1.1


@pytest.mark.parametrize(("times", "holds_two"), [([0.1, 0.1], True), ([0.02, 0.2], False)])
def test_near_the_end_a_rank_holds_a_second_range_only_if_items_are_even(times, holds_two):
    job = make_job(100, 0.1)
    for seconds in times * 100:
        job.cost.record(1, seconds)
    assert job.has_plenty(64) == holds_two
