import sys
import time
from pathlib import Path

import numpy as np
import pytest

import es_engine as es
from es_engine.optimizers.candidates import MatrixPlan
from es_engine.rl.sampling.job import SamplingJob
from es_engine.rollouts.worker import RolloutWorker

SCRIPT = """
import sys
import es_engine as es

sampler = es.Sampler(sys.argv[1], "linear", steps=12, envs=3, background=1)  # and never closed
if sampler.is_master:
    es.Batch.concatenate([sampler.sample() for _ in range(50)]).save("batch.h5")
"""


def test_three_ranks_give_the_batches_of_one_and_take_no_step_twice(sampler, columns):
    keywords, log = {"policy": "gru:3", "steps": 180, "envs": 6}, Path("steps.log")
    one = sampler(**keywords, env_args={"length": 100})
    three = sampler(**keywords, env_args={"length": 100, "log": str(log.absolute())}, workers=3)
    deadline, settled = time.monotonic() + 120, 0
    while settled < 3:  # each rank first has to take its environments over
        log.write_text("")
        assert columns(three.sample()) == columns(one.sample())
        steps = log.read_text().splitlines()
        settled += len(set(steps)) == 3 and len(steps) == 180
        assert time.monotonic() < deadline
    assert three.metrics() == one.metrics()
    assert three.filter_samples().moments.tolist() == one.filter_samples().moments.tolist()


def test_under_mpirun_the_master_alone_gets_the_batches(sampler, counting, columns, launch):
    Path("script.py").write_text(SCRIPT)
    job = launch([sys.executable, "script.py", f"{counting}:Counter"], ranks=2)
    alone = sampler(steps=12, envs=3)
    expected = es.Batch.concatenate([alone.sample() for _ in range(50)])
    assert job.finish(180) == 0, job.output
    assert columns(es.Batch.load("batch.h5")) == columns(expected)


@pytest.mark.parametrize("seeded", [True, False])
def test_any_worker_can_take_an_episode_over_or_run_it_again(sampler, columns, seeded):
    made = sampler(policy="gru:3", steps=3, env_args={"seeded": seeded})
    rules = (MatrixPlan(made.policy.weights[None]), made._conditions(10), made._explorations(), 1, 3, 0)
    workers, cursors = [RolloutWorker(made._setup) for _ in range(3)], ()
    for turn in np.random.default_rng(0).integers(3, size=12):
        job = SamplingJob(*rules, whole=False, cursors=cursors, travels=True)
        if cursors and not seeded:
            with pytest.raises(es.UsageError, match="does not repeat an episode"):
                RolloutWorker(made._setup)(job, 0, 1)
            return
        (harvest,), (again,) = workers[turn](job, 0, 1), workers[turn // 2](job, 0, 1)
        assert not seeded or columns(harvest.batches[0]) == columns(again.batches[0]) == columns(made.sample())
        cursors = [harvest.cursor]
