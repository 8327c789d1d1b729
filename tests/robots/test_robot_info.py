"""A robot's `info` on each path, and a sweep of its fields, against its Gymnasium environment."""

import numpy as np
import pytest

import es_engine as es

SETTINGS = {"generations": 2, "population": 32, "eval_every": 1, "eval_episodes": 20, "quiet": True}
NAMES = ["speed", "target"]  # not in the robot's own order


def info_of(line):
    return {key: value for key, value in line.items() if key.startswith("info_")}


@pytest.mark.parametrize("physics", ["simd", "mujoco"])
def test_the_fused_loop_reports_what_the_environment_does(crawler, physics):
    stepped = es.train(crawler, compile=False, info=NAMES, out="stepped", **SETTINGS)
    fused = es.train(crawler, physics=physics, info=NAMES, out="fused", **SETTINGS)
    plain = es.train(crawler, physics=physics, out="plain", **SETTINGS)
    assert len(info_of(stepped.latest)) == 4
    for line, expected in zip(fused.metrics, stepped.metrics, strict=True):
        assert info_of(line) == pytest.approx(info_of(expected), abs=1e-4)
    np.testing.assert_array_equal(fused.centre.weights, plain.centre.weights)


def test_a_sweep_of_the_masses_gives_the_figures_of_the_environment(crawler):
    run = es.train(crawler, compile=False, info="speed", **SETTINGS)
    policy = es.load_policy(run)
    results = es.evaluate(run, episodes=1, seed=3, sweep="body_mass=0.5:2:2")["results"]
    for factor, result in zip((0.5, 2), results, strict=True):
        env = crawler(body_mass=factor)
        observation, _ = env.reset(seed=3)
        speeds = []
        terminated = truncated = False
        while not (terminated or truncated):
            observation, _, terminated, truncated, info = env.step(policy.act(observation))
            speeds.append(info["speed"])
        expected = {"info_mean/speed": np.mean(speeds), "info_last/speed": speeds[-1]}
        assert info_of(result) == pytest.approx(expected, abs=1e-6)
    assert info_of(results[0]) != pytest.approx(info_of(results[1]), abs=1e-4)
