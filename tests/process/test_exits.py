"""A simulator that ends its process, and one that forks."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import es_engine as es

slow = pytest.mark.slow


def slow_cases(*cases):
    return [pytest.param(*case, marks=slow) for case in cases]


@pytest.mark.parametrize(
    ("entry", "how", "habit"),
    [
        ("es-train", "alone", "exit c 0"),
        ("es.minimize", "alone", "exit os 75"),
        ("es.minimize", "mpirun", "exit c 0"),
        *slow_cases(
            ("es.train", "workers", "exit c 75"),
            ("es.Sampler", "alone", "exit c 75"),
            ("es-train", "mpirun", "exit os 0"),
            ("es-train", "workers", "exit sys 0"),
            ("es.train", "alone", "exit sys 75"),
            ("es-check", "alone", "exit c 0"),
        ),
    ],
)
def test_an_exit_is_a_failure_that_names_the_episode_or_the_candidate(start, entry, how, habit):
    job = start(entry, how, habit)
    assert job.finish(120) not in (0, 75), job.output
    assert re.search(r"x = \[1\.[1-9]" if entry == "es.minimize" else r"seed \d*7\b", job.output), job.output


@slow
@pytest.mark.parametrize(
    ("habit", "when", "subject"),
    [("exit c 0", "import", "the import of"), ("exit sys 75", "init", "the constructor of")],
)
def test_an_exit_before_the_first_episode_is_a_failure(start, habit, when, subject):
    job = start("es.train", habit=habit, when=when)
    assert job.finish() == 1
    assert subject in job.output


@slow
def test_an_exit_in_an_evaluation_is_a_failure(start):
    assert start("es-train", generations=1).finish() == 0
    job = start("es-eval", habit="exit c 0")
    assert job.finish() == 1
    assert "seed 7 " in job.output


@pytest.mark.parametrize(
    "call",
    [
        "es.minimize(lambda x: 0.0, [0.0], callback=lambda _: sys.exit(75))",
        "es.minimize(lambda x: 0.0, [0.0], callbacks=lambda _: os._exit(75))",
        "es.minimize(lambda x: signal.raise_signal(signal.SIGTERM), [0.0], checkpoint='c.h5')",
        "es.minimize(lambda x: 0.0, [0.0], max_generations=1); ctypes.CDLL(None).exit(75)",
    ],
)
def test_the_script_itself_may_exit_as_it_likes(call):
    imports = "import ctypes, os, signal, sys, es_engine as es; signal.signal(15, lambda *_: sys.exit(75)); "
    done = subprocess.run([sys.executable, "-c", imports + call], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (75, "")


def test_a_simulators_own_watchdog_cannot_end_the_script_quietly():
    def f(x):
        previous = signal.signal(signal.SIGUSR2, lambda *_: sys.exit(0))
        try:
            signal.raise_signal(signal.SIGUSR2)
        finally:
            signal.signal(signal.SIGUSR2, previous)

    with pytest.raises(es.EngineError, match="tried to end the process"):
        es.minimize(f, [0.0])


@pytest.mark.parametrize("caught", [SystemExit, es.EngineError])
def test_a_script_can_catch_a_simulators_exit(caught):
    with pytest.raises(caught, match=r"x = .* tried to end the process, by SystemExit\(0\)"):
        es.minimize(lambda x: sys.exit(0), [0.0])


@pytest.mark.parametrize(
    ("entry", "how", "when", "ending", "status"),
    [
        ("es-train", "alone", "episode", "exits", 7),
        ("es.minimize", "workers", "episode", "returns", 0),
        *slow_cases(
            ("es-train", "mpirun", "episode", "raises", 1),
            ("es-train", "workers", "import", "returns", 0),
            ("es-train", "alone", "init", "returns", 0),
            ("es.Sampler", "mpirun", "episode", "exits", 7),
        ),
    ],
)
def test_a_forked_child_ends_where_it_leaves_the_users_code(start, entry, how, when, ending, status):
    job = start(entry, how, f"fork {ending}", when, pause=0.02)
    assert job.finish(120) == 0, job.output
    assert [path.name for path in Path().glob("child-*")] == [f"child-{status}"]
    if entry in ("es-train", "es.minimize"):
        lines = Path("run/metrics.jsonl").read_text().splitlines()
        assert len(lines) == 10


_FORKS_IN_C = """
import ctypes, numba, es_engine as es

def from_libc(name, *arguments):
    return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_long] * len(arguments))((name, ctypes.CDLL(None)))

fork, end, usleep = from_libc("fork"), from_libc("exit", "status"), from_libc("usleep", "time")
waitpid = from_libc("waitpid", "pid", "status", "options")

@numba.njit
def f(x):
    usleep(300_000)  # Meanwhile the engine's threads ask for the GIL.
    child = fork()
    if child == 0:
        end(0)
    return waitpid(child, 0, 0)

es.minimize(f, [0.0], population=4, max_generations=1, out="run")
"""


def test_a_child_that_compiled_code_forks_can_exit_without_the_gil(launch):
    job = launch([sys.executable, "-c", _FORKS_IN_C], how="alone")
    assert (job.finish(), job.output) == (0, "")


def rank_pid(job, rank):
    job.wait_until(lambda: list(Path().glob(f"rank-{rank}-*")), 120)
    return int(next(Path().glob(f"rank-{rank}-*")).name.rpartition("-")[2])


def engine_processes(job):
    return [process for process in job.processes() if not Path(f"server-{process.pid}").exists()]


def ranks(job):
    """A launcher may stay for as long as a server holds its pipes."""
    pids = {int(path.name.rpartition("-")[2]) for path in Path().glob("rank-*")}
    return [each for each in engine_processes(job) if each.pid in pids and each.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize("how", ["workers", *slow_cases(["mpirun"], ["tolerant"])])
def test_the_workers_end_with_the_master_although_its_children_live(start, how):
    job = start("es-train", how, "server", "init", generations=10**6, pause=0.005)
    rank_pid(job, 1)
    os.kill(rank_pid(job, 0), signal.SIGKILL)
    job.wait_until(lambda: not ranks(job))
    job.wait_until(lambda: not engine_processes(job))


@slow
@pytest.mark.parametrize("how", ["workers", "tolerant"])
def test_a_workers_death_is_noticed_although_its_child_lives(start, how):
    job = start("es-train", how, "server", "init", generations=10**6, flags=["--log-level=info"], pause=0.005)
    os.kill(rank_pid(job, 1), signal.SIGKILL)
    job.wait_until(lambda: "rank 1 has died" in job.output)
