"""Training with an optimizer: fitness, the filter, failures and growth."""

import itertools
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import es_engine as es
from es_engine.optimizers import ALGORITHMS

LINE = f"{Path(__file__).with_name('toys.py')}:Line"


def train(out="run", **settings):
    return es.train(LINE, out=out, quiet=True, **{"policy": "linear", "population": 16, "generations": 4} | settings)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_algorithm_learns_and_resumes_to_the_bit(algorithm, outcome):
    settings = {"algorithm": algorithm, "eval_every": 4, "eval_episodes": 2, "actions": {"noise": 0.01}}
    whole = train("whole", generations=30, **settings)
    train("parts", generations=5, **settings)
    train("parts", generations=30, **settings)
    assert outcome("parts") == outcome("whole")
    assert whole.metrics[-1]["return_mean"] > whole.metrics[0]["return_mean"] + 1 or algorithm.startswith("ns")


@pytest.mark.parametrize("scale", [1e-150, 1.0, 1e150])
def test_the_filter_counts_every_training_observation_at_any_scale(scale):
    run = train(env_args={"scale": scale}, eval_every=1)
    seen = run.centre.filter
    assert seen.count == run.metrics[-1]["timesteps"] == 4 * 16 * 10
    assert (seen.mean[1] / scale, seen.std[1] / scale) == pytest.approx((4.5, np.arange(10).std()))


def test_a_fraction_of_the_episodes_feeds_the_filter():
    assert train(filter={"share": 0.25}).centre.filter.count == 4 * 4 * 10


def test_a_reused_observation_buffer_changes_nothing(outcome):
    train("fresh")
    train("reused", env_args={"reuse": True})
    assert outcome("reused") == outcome("fresh")


@pytest.mark.parametrize("fault", ["reward", "huge reward", "observation"])
def test_a_failed_episode_is_counted_and_feeds_nothing(fault):
    run = train(env_args={"fault": fault, "chance": 0.3}, rollout={"shared_seed": False})
    failed = sum(line["failed_episodes"] for line in run.metrics)
    assert 0 < failed < 64
    assert run.centre.filter.count == (64 - failed) * 10
    assert np.isfinite([*run.centre.weights, *run.centre.filter.moments, run.metrics[-1]["return_max"]]).all()


def test_generations_of_failures_take_no_step_and_then_end_the_run():
    with pytest.raises(es.EngineError, match="for 5 generations: a reward was NaN"):
        train(env_args={"fault": "reward"}, policy="mlp:4", generations=20)
    run = es.train("run", generations=4, quiet=True)
    assert [(line["update_size"], line["return_mean"]) for line in run.metrics] == [(0, None)] * 4
    assert run.centre.filter.count == 0


def test_the_population_grows_by_whole_batches():
    assert [line["population"] for line in train(rollout={"min_steps": 400}).metrics] == [48] * 4


def test_the_step_limit_is_the_smaller_one_and_may_grow():
    def lengths(out, **rollout):
        run = es.train("Pendulum-v1", preset="none", population=4, generations=4, rollout=rollout, out=out, quiet=True)
        return [line["length_mean"] for line in run.metrics]

    assert lengths("short", max_steps=50) == [50] * 4
    assert lengths("long", max_steps=900) == [200] * 4
    assert lengths("growing", first_max_steps=100, growth_steps=800) == [100, 150, 200, 200]


def test_a_stalled_search_restarts_and_resumes_to_the_bit(outcome):
    settings = {"restart": {"patience": 800, "gain": 0.5}, "algorithm": "cma"}
    assert train("whole", generations=30, **settings).metrics[-1]["restarts"] >= 2
    train("parts", generations=13, **settings)
    train("parts", generations=30, **settings)
    assert outcome("parts") == outcome("whole")


def test_costs_that_add_up_in_growing_episodes_are_no_stall():
    def make():  # each step costs a little less than the last
        steps = itertools.count(10_000)
        return gymnasium.wrappers.TransformReward(gymnasium.make("Pendulum-v1"), lambda _: -1e4 / next(steps))

    settings = {"rollout": {"first_max_steps": 20, "growth_steps": 6000}, "restart": {"patience": 2000, "gain": 0}}
    run = es.train(make, policy="linear", population=4, timesteps=6000, out="run", quiet=True, **settings)
    assert run.metrics[-1]["return_mean"] < 4 * run.metrics[0]["return_mean"] < 0
    assert run.metrics[-1]["restarts"] == 0


def test_no_global_generator_is_touched():
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    train()
    np.testing.assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002
