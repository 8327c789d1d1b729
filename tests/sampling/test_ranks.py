"""Sampling on several workers gives the batches of one."""

import copy
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import es_engine as es
from es_engine.cluster import open_pool
from es_engine.optimizers.candidates import MatrixPlan
from es_engine.rl.sampling.exploration import Stochastic
from es_engine.rl.sampling.job import SamplingJob
from es_engine.rollouts.envs.factory import EnvFactory
from es_engine.rollouts.results import EpisodeOptions
from es_engine.rollouts.runners.base import RunnerSpec
from es_engine.rollouts.settings import RolloutSettings
from es_engine.rollouts.worker import RolloutWorker

SCRIPT = """
import sys
import es_engine as es

sampler = es.Sampler(sys.argv[1], "linear", steps=12, envs=3, background=1)  # and never closed
if sampler.is_master:
    es.Batch.concatenate([sampler.sample() for _ in range(50)]).save("batch.h5")
"""


def test_three_ranks_give_the_batches_of_one_and_take_no_step_twice(make_sampler, columns):
    keywords = {"policy": "gru:3", "steps": 180, "envs": 6}
    log = Path("steps.log")
    one = make_sampler(**keywords, env_args={"length": 100})
    three = make_sampler(**keywords, env_args={"length": 100, "log": str(log.absolute())}, workers=3)
    deadline = time.monotonic() + 120
    batches_without_replay = 0
    while batches_without_replay < 3:  # A worker that starts late must first replay the episodes that it takes over.
        log.write_text("")
        assert columns(three.sample()) == columns(one.sample())
        steps = log.read_text().splitlines()
        if len(set(steps)) == 3 and len(steps) == 180:
            batches_without_replay += 1
        assert time.monotonic() < deadline
    assert three.metrics() == one.metrics()
    assert three.filter_samples().moments.tolist() == one.filter_samples().moments.tolist()


def test_under_mpirun_the_master_alone_gets_the_batches(make_sampler, counting, columns, launch):
    Path("script.py").write_text(SCRIPT)
    job = launch([sys.executable, "script.py", f"{counting}:Counter"], ranks=2)
    alone = make_sampler(steps=12, envs=3)
    expected = es.Batch.concatenate([alone.sample() for _ in range(50)])
    assert job.finish(180) == 0, job.output
    assert columns(es.Batch.load("batch.h5")) == columns(expected)


def paused_job(sampler, counting, **env_args):
    """A job of three steps with the sampler's policy, and the `RunnerSpec` for its workers."""
    policy = sampler.policy
    env_factory = EnvFactory(f"{counting}:Counter", env_args)
    job = SamplingJob(
        plan=MatrixPlan(policy.weights[None]),
        options=EpisodeOptions((policy.filter,), limit=10),
        explorations=(Stochastic(policy.architecture.actions, sampler.deviation),),
        envs=1,
        steps=3,
        seed=0,
        whole_episodes=False,
        log_actions=True,
    )
    return job, RunnerSpec(env_factory, {"default": policy.architecture}, RolloutSettings())


def test_any_worker_can_take_an_episode_over_or_run_it_again(make_sampler, counting, columns):
    sampler = make_sampler(policy="gru:3", steps=3)
    job, runner_spec = paused_job(sampler, counting)
    workers = [copy.deepcopy(RolloutWorker(runner_spec)) for _ in range(3)]  # A copy has its own environment.
    for turn in np.random.default_rng(0).integers(3, size=12):
        (result,) = workers[turn](job, 0, 1)
        (again,) = workers[turn // 2](job, 0, 1)
        assert columns(result.batches[0]) == columns(again.batches[0]) == columns(sampler.sample())
        job = replace(job, progress=[result.progress])


def test_an_episode_that_does_not_repeat_cannot_be_taken_over(make_sampler, counting):
    job, runner_spec = paused_job(make_sampler(policy="gru:3"), counting, seeded=False)
    (result,) = RolloutWorker(runner_spec)(job, 0, 1)
    with pytest.raises(es.UsageError, match="does not repeat an episode"):
        RolloutWorker(runner_spec)(replace(job, progress=[result.progress]), 0, 1)


def test_a_job_for_one_environment_gives_its_part_and_a_summary(make_sampler, counting, columns):
    job, runner_spec = paused_job(make_sampler(), counting)
    job = replace(job, envs=3, whole_episodes=True)
    single = replace(job, only_env=2, summarise=lambda result: result.batches[0]["reward"].sum())
    with open_pool() as pool:
        pool.install(RolloutWorker(runner_spec))
        expected = job.map(pool, runner_spec)[2]
        ((found,),) = single.submit(pool, runner_spec).result()
    assert columns(found.batches[0]) == columns(expected.batches[0])
    assert found.summary == 55
