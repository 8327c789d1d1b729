"""Ranks and whole jobs that stop, die or fail."""

import random
import re
import time

import pytest

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("how", "trouble", "nodes"),
    [
        ("tolerant", "SIGKILL", 1),
        pytest.param("workers", "SIGKILL", 1, marks=slow),
        pytest.param("tolerant", "SIGKILL", 2, marks=slow),
        pytest.param("mpirun", "SIGSTOP", 1, marks=slow),
        pytest.param("mpirun", "SIGSTOP", 2, marks=slow),
        pytest.param("workers", "SIGSTOP", 1, marks=slow),
        pytest.param("mpirun", "slow", 1, marks=slow),
    ],
)
def test_a_lost_or_slow_worker_changes_nothing(runs, tmp_path, how, trouble, nodes):
    job = runs.start(trouble=trouble, how=how, ranks=2 * nodes, nodes=nodes)
    assert job.finish(90) == 0, job.output
    assert (tmp_path / "struck").exists()
    is_replaced = (how, trouble) == ("workers", "SIGKILL")
    assert job.output.count("a worker died and was replaced (1 so far)") == (1 if is_replaced else 0)
    assert job.output.count("ranks died or fell silent") == (0 if is_replaced or trouble == "slow" else 1)
    runs.assert_undisturbed()


@slow
def test_a_resume_covers_a_launcher_that_ends_the_job(runs):
    assert runs.start(trouble="SIGKILL", how="mpirun", ranks=2).finish() not in (0, 1, 2, 75)
    runs.train()
    runs.assert_undisturbed()


def test_an_exception_on_a_rank_is_reported_once_with_its_seed(runs, tmp_path):
    job = runs.start(trouble="raise", how="mpirun", ranks=2)
    job.wait_until((tmp_path / "struck").exists, 60)
    assert job.finish() == 1
    assert job.output.count("Traceback") == 1
    assert re.search(r"(?s)rank 1 failed.*no luck with (\d+)\nin the episode with seed \1", job.output)
    runs.train()
    runs.assert_undisturbed()


@slow
@pytest.mark.parametrize(("trouble", "timeout"), [("poison", 0), ("poison-freeze", 0.2)])
def test_a_poisonous_episode_fails_and_the_run_goes_on(runs, trouble, timeout):
    flags = ["--set", "rollout.on_error=fail", "--set", f"rollout.timeout={timeout}"]
    job = runs.start(*flags, trouble=trouble, how="workers", generations=12)
    assert job.finish(180) == 0, job.output
    assert 0 < sum(line["failed_episodes"] for line in runs.lines()) < 10


@slow
def test_an_episode_that_ends_the_run_by_a_crash_is_named_by_its_seed(runs):
    flags = ["--set", "rollout.timeout=60", "--log-level", "info"]
    job = runs.start(*flags, trouble="poison", how="workers", generations=12)
    assert job.finish(90) == 1, job.output
    named = re.search(r"error: an episode with seed (\d+) crashed .* With rollout.on_error", job.output)
    assert int(named[1]) % 50 == 7
    assert re.search(r" rank 0 INFO \S+ (started|forked) the isolated worker as process", job.output)
    assert re.search(r" isolated worker INFO \S+ serving the master", job.output)


@slow
def test_making_the_environment_is_outside_an_episodes_time_limit(runs):
    job = runs.start("--set", "rollout.timeout=0.2", trouble="slow-start", how="mpirun", ranks=2)
    assert job.finish(120) == 0, job.output


def test_the_wrong_launcher_is_refused_before_anything_is_written(runs):
    job = runs.start(variables={"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "4"})
    assert job.finish() == 2
    assert "--mpi=pmi2" in job.output
    assert not runs.folder.exists()


@pytest.mark.parametrize(("seed", "kills"), [(0, 2), *(pytest.param(seed, 5, marks=slow) for seed in range(1, 11))])
def test_a_job_that_is_killed_again_and_again_ends_as_if_it_never_was(runs, seed, kills):
    """A checkpoint is written every generation, which is most of the job's time."""
    generator = random.Random(seed)
    for _ in range(kills):
        how = generator.choice(["alone", "mpirun", "workers"]) if seed else "alone"
        job = runs.start("--checkpoint-every", "0", how=how, ranks=2, generations=10**6)
        if seed and generator.random() < 0.2:
            time.sleep(generator.uniform(0, 2))  # during the start
        else:
            wanted = len(runs.lines()) + generator.randrange(1, 5)
            job.wait_until(lambda wanted=wanted: len(runs.lines()) >= wanted, 60)
            time.sleep(generator.uniform(0, 0.05))
        job.kill()
        job.finish()
        print("killed inside a write:", bool(list(runs.folder.glob(".*.part"))))
    generations = len(runs.lines()) + 5
    runs.train(generations)
    runs.assert_undisturbed(generations)
