"""The seeds and the handling of faults that the rollout job and the sampling job have in common."""

from dataclasses import replace

import numpy as np
import pytest

from es_engine.optimizers.candidates import MatrixPlan
from es_engine.rl.sampling.exploration import Exploration
from es_engine.rl.sampling.job import MOST_FAILURES, SamplingJob
from es_engine.rollouts.job import RolloutJob
from es_engine.rollouts.results import EpisodeOptions
from es_engine.rollouts.worker import RolloutWorker
from es_engine.search.time_limit import GRACE_SECONDS
from es_native.episodes import FAILURE
from es_native.failure import Failure


def jobs_for(problem, **keywords):
    """Both jobs for three candidates of the same weights, with one episode each."""
    plan = MatrixPlan(np.tile(problem.policies.weights, (3, 1)))
    common = {"plan": plan, "options": EpisodeOptions(problem.policies.filters, 50), "seed": 5, **keywords}
    rollout = RolloutJob(runner=problem.runner, repeats=1, **common)
    sampling = SamplingJob(explorations=(Exploration(),), envs=3, steps=1, **common)
    return rollout, sampling


@pytest.mark.parametrize(("shared_seed", "distinct_returns"), [(False, 3), (True, 1)])
def test_both_jobs_give_an_episode_the_same_seed(shared_seed, distinct_returns, problem_of, toy):
    problem = problem_of(toy("Walk"))
    rollout, sampling = jobs_for(problem, generation=2, shared_seed=shared_seed)
    worker = RolloutWorker(problem.runner_spec)
    returns = worker(rollout, 0, 3).returns.tolist()
    assert [result.results.returns.item() for result in worker(sampling, 0, 3)] == returns
    assert len(set(returns)) == distinct_returns


def test_the_pool_isolates_items_only_when_the_settings_ask(problem_of, toy):
    problem = problem_of(toy("Walk"))
    for job in jobs_for(problem):
        assert job.isolation(problem.runner_spec) is None


def test_the_pools_time_limit_allows_for_every_attempt(problem_of, toy):
    problem = problem_of(toy("Walk"), rollout={"timeout": 2})
    rollout, sampling = jobs_for(problem)
    assert rollout.isolation(problem.runner_spec).timeout == 2 * 2 + GRACE_SECONDS
    assert sampling.isolation(problem.runner_spec).timeout == (1 + MOST_FAILURES) * 2 + GRACE_SECONDS
    assert rollout.isolation(problem.runner_spec).on_lost is None
    assert replace(rollout, runner="compiled").isolation(problem.runner_spec) is None


def test_a_lost_item_fails_and_does_not_feed_the_filter(problem_of, toy):
    problem = problem_of(toy("Walk"), rollout={"on_error": "fail"})
    rollout, sampling = jobs_for(problem)
    (sampled,) = sampling.isolation(problem.runner_spec).on_lost(1)
    assert sampled.steps == 0
    for results in (rollout.isolation(problem.runner_spec).on_lost(1), sampled.results):
        assert results.scores[:, FAILURE].tolist() == [Failure.LOST]
        assert len(results.moments[0]) == 0
