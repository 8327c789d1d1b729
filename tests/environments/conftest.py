from pathlib import Path

import numpy as np
import pytest

from es_engine.cluster import open_pool
from es_engine.optimizers.candidates import MatrixPlan
from es_engine.references import load_module
from es_engine.rollouts.job import RolloutJob
from es_engine.rollouts.results import EpisodeOptions
from es_engine.rollouts.worker import RolloutWorker
from es_engine.training.config.parse import read_request
from es_engine.training.preparation import prepare

WORLDS = str(Path(__file__).with_name("worlds.py"))


@pytest.fixture(scope="session")
def worlds():
    return load_module(WORLDS)


@pytest.fixture(scope="session")
def world():
    """`world("Walk")` is the name by which a run finds that environment of worlds.py."""
    return lambda name: f"{WORLDS}:{name}"


@pytest.fixture(scope="session")
def problem_of():
    return lambda env, **settings: prepare(read_request(env, {"policy": "gru:3"} | settings)).problem


@pytest.fixture(scope="session")
def play(problem_of):
    """`play(env, **settings)` runs random candidate k with seed k, and returns the outcomes and the teams."""

    def run(env, count=8, noise=0.0, limit=None, workers=None, **settings):
        problem = problem_of(env, **settings)
        policies = problem.policies
        weights = np.random.default_rng(0).standard_normal((count, len(policies.weights)), np.float32)
        options = EpisodeOptions(policies.filters, limit or problem.limit, noise=noise, behaviours=True)
        with open_pool(workers) as pool:
            pool.install(RolloutWorker(problem.runner_spec))
            job = RolloutJob(problem.runner, MatrixPlan(weights), 1, options, 0, None, share=1)
            return job.map(pool, problem.runner_spec), [
                policies.at(row, policies.filters).for_users() for row in weights
            ]

    return run


@pytest.fixture(scope="session")
def by_hand():
    """`by_hand(env, policy, seed)` is the plain Gymnasium loop, and returns the rewards."""

    def run(env, policy, seed):
        policy.reset()
        (observation, _), rewards, done = env.reset(seed=seed), [], False
        while not done:
            action = policy.act(observation)
            assert env.action_space.contains(action)
            observation, reward, terminated, truncated, _ = env.step(action)
            rewards.append(reward)
            done = terminated or truncated
        return rewards

    return run
