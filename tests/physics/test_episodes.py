"""Whole episodes in the lanes."""

import numpy as np
import pytest

from es_engine.rollouts.results import EpisodeOptions
from es_engine.rollouts.runners.choice import RUNNERS
from es_engine.rollouts.runners.simd import SimdRunner
from es_engine.training.config.parse import read_request
from es_engine.training.preparation import prepare
from es_native.episodes import FAILURE
from es_native.failure import Failure
from es_native.physics.compiler import Processor


def problem_of(env, **settings):
    return prepare(read_request(env, {"preset": "none", "policy": "linear", "physics": "simd"} | settings)).problem


def candidates(problem, count, sigma):
    """Random weights, and an episode for each."""
    weights = sigma * np.random.default_rng(0).standard_normal((count, len(problem.policies.weights)), np.float32)
    return weights, np.repeat(np.arange(count)[:, None], 3, axis=1)


def bits(results):
    """All results of each episode as integers, so that equal means equal to the bit."""
    return np.hstack([results.scores, results.moments[0], results.behaviours]).view(np.int64)


@pytest.mark.parametrize(
    ("env", "policy", "sigma"),
    [("Hopper-v5", "lstm:3", 0.5), ("Ant-v5", "linear", 0.1), ("Humanoid-v5", "linear", 0.01)],
)
def test_an_episode_does_not_depend_on_its_lane_its_neighbours_or_those_before_it(env, policy, sigma):
    problem = problem_of(env, policy=policy)
    weights, episodes = candidates(problem, 40, sigma)
    options = EpisodeOptions(problem.policies.filters, 150, noise=0.05, behaviours=True)
    runner = SimdRunner(problem.runner_spec)
    together = runner.run(weights, episodes, options)
    assert len(set(together.lengths)) > 4
    assert not together.failed.any()
    order = np.random.default_rng(1).permutation(40)
    for rows in np.split(order, [1, 4, 15]):
        for each in (runner, SimdRunner(problem.runner_spec)):
            np.testing.assert_array_equal(bits(each.run(weights, episodes[rows], options)), bits(together)[rows])


def test_an_unstable_lane_fails_and_leaves_the_others_alone(edited):
    problem = problem_of(
        "HalfCheetah-v5", env_args={"xml_file": edited("half_cheetah", 'gear="120"', 'gear="1e14"')}, physics="mujoco"
    )
    weights, episodes = candidates(problem, 20, 0.1)
    # Only every third candidate drives the motor with the huge gear.
    first_action = np.arange(weights.shape[1]) % 6 == 0
    weights[np.ix_(np.arange(20) % 3 > 0, first_action)] = 0
    options = EpisodeOptions(problem.policies.filters, 50)
    runner = SimdRunner(problem.runner_spec)
    results = runner.run(weights, episodes, options)
    assert results.scores[:, FAILURE].tolist() == [Failure.NONE if row % 3 else Failure.UNSTABLE for row in range(20)]
    valid = ~results.failed
    np.testing.assert_array_equal(bits(runner.run(weights, episodes[valid], options)), bits(results)[valid])


@pytest.mark.parametrize(("env", "policy"), [("Hopper-v5", "gru:4"), ("Swimmer-v5", "mlp:5"), ("Ant-v5", "linear")])
def test_from_the_same_start_an_episode_is_gymnasiums(env, policy):
    problem = problem_of(env, policy=policy, env_args={"reset_noise_scale": 0})
    weights, episodes = candidates(problem, 3, 0.03)
    options = EpisodeOptions(problem.policies.filters, 12, shift=0.25, clip=(-1.0, 0.9), behaviours=True)
    found, expected = (
        RUNNERS[name](problem.runner_spec).run(weights, episodes, options) for name in ("simd", "gymnasium")
    )
    np.testing.assert_allclose(found.scores, expected.scores, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(found.moments[0], expected.moments[0], atol=2e-3)
    np.testing.assert_allclose(found.behaviours, expected.behaviours, atol=2e-3)


@pytest.mark.slow
def test_a_network_that_the_kernels_cannot_run_still_trains_in_the_lanes():
    keras = pytest.importorskip("keras")
    layers = [keras.Input((None, 11)), keras.layers.GRU(4, reset_after=False), keras.layers.Dense(3)]
    problem = problem_of("Hopper-v5", policy=keras.Sequential(layers), env_args={"reset_noise_scale": 0})
    assert next(iter(problem.runner_spec.architectures.values())).network.fallback_reason
    weights, episodes = candidates(problem, 20, 0.1)
    options = EpisodeOptions(problem.policies.filters, 12)
    found, expected = (
        RUNNERS[name](problem.runner_spec).run(weights, episodes, options) for name in ("simd", "gymnasium")
    )
    np.testing.assert_allclose(found.scores, expected.scores, rtol=1e-4)


@pytest.mark.parametrize(
    ("vectors", "ranks", "each"), [(32, 1, 32), (32, 2, 16), (32, 3, 11), (32, 64, 1), (100, 2, 25), (1, 1, 1)]
)
def test_each_rank_gets_few_long_ranges(vectors, ranks, each):
    assert SimdRunner.grain(vectors, ranks) == each


def test_a_processor_with_sixteen_lanes_gives_the_same_episodes(monkeypatch):
    problem = problem_of("Hopper-v5")
    weights, episodes = candidates(problem, 40, 0.3)
    options = EpisodeOptions(problem.policies.filters, 150)
    expected = bits(SimdRunner(problem.runner_spec).run(weights, episodes, options))
    monkeypatch.setattr(Processor, "width", 16)
    runner = SimdRunner(problem.runner_spec)
    for count in (5, 40, 3):  # a narrow vector, and then the wide one
        np.testing.assert_array_equal(bits(runner.run(weights, episodes[:count], options)), expected[:count])
