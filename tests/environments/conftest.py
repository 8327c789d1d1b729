from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from es_engine.cluster import open_pool
from es_engine.optimizers.candidates import MatrixPlan
from es_engine.references import load_module
from es_engine.rollouts.job import RolloutJob
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults
from es_engine.rollouts.worker import RolloutWorker
from es_engine.training.config.parse import read_request
from es_engine.training.preparation import prepare

TOY_ENVS = str(Path(__file__).with_name("toy_envs.py"))


class Rollouts(NamedTuple):
    """The episodes of random candidates, and each candidate as the policy that a user would get."""

    results: EpisodeResults
    policies: list


@pytest.fixture(scope="session")
def toy_envs():
    return load_module(TOY_ENVS)


@pytest.fixture(scope="session")
def toy():
    """`toy("Walk")` is the name by which a run finds that environment of toy_envs.py."""
    return lambda name: f"{TOY_ENVS}:{name}"


@pytest.fixture(scope="session")
def problem_of():
    """`problem_of(env, **settings)` prepares a run without training it."""

    def make(env, **settings):
        request = read_request(env, {"policy": "gru:3"} | settings)
        return prepare(request).problem

    return make


@pytest.fixture(scope="session")
def roll_out(problem_of):
    """`roll_out(env, **settings)` runs random candidate k with seed k, and returns the `Rollouts`."""

    def run(env, count=8, noise=0.0, limit=None, workers=None, **settings):
        problem = problem_of(env, **settings)
        policies = problem.policies
        weights = np.random.default_rng(0).standard_normal((count, len(policies.weights)), np.float32)
        job = RolloutJob(
            runner=problem.runner,
            plan=MatrixPlan(weights),
            repeats=1,
            options=EpisodeOptions(policies.filters, limit or problem.limit, noise=noise, behaviours=True),
            seed=0,
            purpose=None,
            filter_fraction=1,
        )
        with open_pool(workers) as pool:
            pool.install(RolloutWorker(problem.runner_spec))
            results = job.map(pool, problem.runner_spec)
        return Rollouts(results, [policies.at(row, policies.filters).for_users() for row in weights])

    return run


@pytest.fixture(scope="session")
def plain_episode():
    """`plain_episode(env, policy, seed)` is the usual Gymnasium loop, and returns the rewards."""

    def run(env, policy, seed):
        policy.reset()
        observation, _ = env.reset(seed=seed)
        rewards = []
        done = False
        while not done:
            action = policy.act(observation)
            assert env.action_space.contains(action)
            observation, reward, terminated, truncated, _ = env.step(action)
            rewards.append(reward)
            done = terminated or truncated
        return rewards

    return run
