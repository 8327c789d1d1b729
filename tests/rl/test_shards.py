"""The replay buffer in shards: its draws, its files, and the loss of a shard."""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import es_engine as es
from es_engine.cluster import open_pool
from es_engine.rl.replay_buffer import BufferSpec
from es_engine.rl.sharded_replay import ShardedReplay

AIM = f"{Path(__file__).with_name('aiming.py')}:Aim"


def numbered_transitions(errors):
    numbers = np.arange(len(errors), dtype=np.float32)
    vectors = dict.fromkeys(["observation", "action", "next_observation"], numbers[:, None])
    return vectors | {"reward": numbers, "discount": numbers, "error": np.array(errors, float)}


def connected(pool, shards, priority_exponent=1.0):
    class Worker:
        def __init__(self):
            self.kept = {}

        def __call__(self, job, start, stop):
            if job is None:
                return os.getpid()
            return time.sleep(job) if isinstance(job, float) else job.run(self, start, stop)

    pool.install(Worker())
    while pool.usage().ranks_ready < pool.size:
        time.sleep(0.01)
    replay = ShardedReplay(BufferSpec(4, 1, 1, priority_exponent), shards)
    replay.connect(pool)
    return replay


def frequencies(replay, count):
    _, drawn = replay.draw(300, 40, 1.0, np.random.default_rng(0))
    return np.bincount(drawn["reward"].astype(int).ravel(), minlength=count) / 12_000


@pytest.mark.parametrize("exponent", [0.0, 1.0])
def test_draws_follow_the_priorities_over_all_shards(exponent):
    errors = np.array([1, 20, 2, 3, 30, 1, 4, 10, 2, 5.0])  # The second shard has most of the priority.
    with open_pool() as pool:
        replay = connected(pool, 3, exponent)
        replay.add(numbered_transitions(errors))
        assert len(replay) == 10  # more than one shard holds
        priorities = errors**exponent
        np.testing.assert_allclose(frequencies(replay, 10), priorities / priorities.sum(), atol=0.004)

        slots, drawn = replay.draw(50, 40, 0.5, np.random.default_rng(1))
        own = priorities[drawn["reward"].astype(int)]
        np.testing.assert_allclose(drawn["weight"], np.sqrt(own.min(axis=1, keepdims=True) / own), rtol=1e-5)
        replay.update_priorities(slots, errors=10 - drawn["reward"])
        priorities = (10.0 - np.arange(10)) ** exponent
        np.testing.assert_allclose(frequencies(replay, 10), priorities / priorities.sum(), atol=0.004)


def test_a_killed_shard_costs_what_it_had_not_saved(tmp_path):
    with open_pool(3) as pool:
        replay = connected(pool, 2)
        replay.add(numbered_transitions([1, 2, 3, 4]))
        replay.save_files(tmp_path)
        replay.add(numbered_transitions([1, 2, 3, 4]))
        slots, drawn = replay.draw(5, 40, 1.0, np.random.default_rng(0))
        (pid,) = pool.submit_to(2, None).result()
        os.kill(pid, signal.SIGKILL)
        with pytest.warns(RuntimeWarning, match="replay shard 0 (was|is) lost"):
            replay.update_priorities(slots, drawn["reward"] + 1)
        deadline = time.monotonic() + 60
        while len(replay) != 6:
            assert time.monotonic() < deadline
            replay.add(numbered_transitions([]))
        np.testing.assert_allclose(frequencies(replay, 4), np.array([1, 4, 3, 8]) / 16, atol=0.004)


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_a_shard_outlasts_a_slow_episode_on_its_rank():
    with open_pool(2) as pool:
        replay = connected(pool, 1)
        replay.add(numbered_transitions([1, 2]))
        pool.submit(0.01, 1).result()
        pool.submit(5.0, 1)
        time.sleep(4)  # The rank is late by now.
        replay.add(numbered_transitions([1]))
        assert len(replay) == 3


def test_a_resume_goes_on_without_a_damaged_file(tmp_path):
    with open_pool() as pool:
        replay = connected(pool, 2)
        replay.add(numbered_transitions([1, 2, 3, 4]))
        replay.save_files(tmp_path)
        (tmp_path / "replay-shard-0.h5").write_text("damaged")
        resumed = connected(pool, 2)
        resumed.load_contents(replay.contents({}))
        resumed.load_files(tmp_path)
        with pytest.warns(RuntimeWarning, match="shard 0 begins without its saved transitions: .*damaged"):
            resumed.add(numbered_transitions([]))
        np.testing.assert_allclose(frequencies(resumed, 4), np.array([0, 2, 0, 4]) / 6, atol=0.004)


@pytest.mark.slow
@pytest.mark.parametrize(("shards", "ranks"), [(2, 4), (1, 3)])
def test_apex_outlives_a_rank_with_a_shard_and_resumes_on_one_rank(launch, shards, ranks):
    options = {"shards": shards, "envs": 1, "buffer_size": 400, "random_steps": 200, "gamma": 0.5, "steps": 100}
    options |= {"learning_rate": 0.01, "batch_size": 32}
    command = [Path(sys.executable).with_name("es-train"), AIM, "--algorithm", "apex-dqn", "--policy", "mlp:16"]
    command += ["--generations", 60, "--out", "run", "--set", "actions.bins=9", "--set", "env_args.pause=0.001"]
    command += [word for name, value in options.items() for word in ("--set", f"optimizer.{name}={value}")]
    job = launch(command, ranks=ranks, how="tolerant")
    metrics = Path("run/metrics.jsonl")
    job.wait_until(lambda: metrics.exists() and metrics.read_text().count("\n") >= 12, 120)
    for process in job.processes():
        variables = process.environ()
        is_last = variables.get("PMI_RANK", variables.get("OMPI_COMM_WORLD_RANK")) == str(ranks - 1)
        if is_last and not process.children():  # Under MPICH, the rank itself is a fork of the launched process.
            process.kill()
    assert job.finish(180) == 0, job.output
    assert job.output.count("replay shard 0 is lost") == 1

    lines = es.load_metrics("run")
    assert (lines[11]["replay_size"], lines[11]["replay_shards"]) == (400 * shards, shards)
    assert (lines[-1]["replay_size"], lines[-1]["replay_shards"]) == (400, 1)
    assert lines[-1]["eval_return"] > -2.5  # doing nothing gives about -4.6
    assert es.train("run", generations=61, quiet=True).latest["replay_size"] > 400

    es.train("run", generations=1, overwrite=True, quiet=True)
    assert len(list(Path("run/set-aside/1").glob("replay-shard-*.h5"))) == 2
    assert not list(Path("run").glob("replay-shard-*.h5"))
