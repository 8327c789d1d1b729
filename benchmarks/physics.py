"""The SIMD simulator against `--physics mujoco` on one core: whole generations of ARS, with the filter and the update.

Both sides run the same generations, from an untrained policy and from a trained one. They share one core at the same
time, so that a drift in the machine's speed meets both, and each is timed by its own processor time.
"""

import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median

import numpy as np

import es_engine as es
import harness
from robots import ROBOTS, add_arguments, trained_policy

POPULATION = 256
FEWEST_STEPS = 60_000  # that are timed
PAUSE = 2  # the quick side rests for so many times as long as it ran, or it would double the time of the slow one
VECTOR_ENV_SECONDS = 1.0


class Stopwatch(es.Callback):
    """Times the generations after the first, which loads the kernels and is followed by a checkpoint."""

    def __init__(self, generations):
        self.generations = generations  # or None, for as many as FEWEST_STEPS takes

    def on_checkpoint(self, run):
        if run.generation == 1:
            self.began, self.before = time.process_time(), dict(run.latest)

    def on_generation(self, run):
        if run.generation > 1:
            self.steps = run.latest["timesteps"] - self.before["timesteps"]
            self.rate = self.steps / (time.process_time() - self.began)
            self.length = self.steps / (run.latest["episodes"] - self.before["episodes"])
            if run.generation == self.generations or (not self.generations and self.steps >= FEWEST_STEPS):
                self.generations = run.generation
                run.stop()


def timed_run(name, physics, start, generations=None, policy="linear"):
    """`start` is a saved policy, or None."""
    settings = {"algorithm": "ars", "population": POPULATION, "sigma": ROBOTS[name].sigma, "learning_rate": 0.002}
    settings |= {"warm_start": start} if start else {"policy": policy}
    settings["rollout"] = {"first_max_steps": 20, "growth_steps": 1}  # only the first generation is cut short
    stopwatch = Stopwatch(generations)
    with tempfile.TemporaryDirectory() as out:
        fixed = {"preset": "none", "timesteps": 1e15, "eval_every": 0, "checkpoint_every": "10h", "quiet": True}
        es.train(f"{name}-v5", physics=physics, out=out, callbacks=stopwatch, **fixed, **settings)
    return stopwatch


def against_mujoco(name, start):
    """The mean length of an episode, and both rates."""
    generations = timed_run(name, "simd", start).generations
    runs = []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        slow = process.submit(timed_run, name, "mujoco", start, generations)
        while not slow.done():
            began = time.process_time()
            runs.append(timed_run(name, "simd", start, generations))
            time.sleep(PAUSE * (time.process_time() - began))
    return runs[0].length, len(runs) / sum(1 / run.rate for run in runs), slow.result().rate


def vector_env_rate(envs):
    """Of random actions, drawn beforehand."""
    actions = [envs.action_space.sample() for _ in range(20)]
    began, steps = time.process_time(), 0
    while time.process_time() - began < VECTOR_ENV_SECONDS:
        for action in actions:
            envs.step(action)
        steps += len(actions) * envs.num_envs
    return steps / (time.process_time() - began)


def report_training(arguments):
    rows = []
    for name in arguments.robots:
        row = [name]
        for start in (None, trained_policy(name, arguments.out)):
            length, ours, theirs = against_mujoco(name, start)
            row += [f"{length:.0f}", f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.0f}"]
        rows.append(row)
        print(*row, sep="  ", file=sys.stderr, flush=True)
    columns = ["episode", "simd", "mujoco", "ratio"]
    harness.table(["robot", *(f"{age} {column}" for age in ("early", "trained") for column in columns)], rows)


def report_shares(arguments):
    """What else runs on the simulator, as a share of the linear policy's early rate. The median of five turns."""
    rows = []
    for name in arguments.robots:
        envs = es.make_vec(f"{name}-v5", POPULATION, physics="simd")
        envs.reset(seed=0)
        turns = []
        for _ in range(5):
            linear = timed_run(name, "simd", None).rate
            others = np.array([timed_run(name, "simd", None, policy="mlp:64,64").rate, vector_env_rate(envs)])
            turns.append([*others / linear, others[1]])
        mlp, vector_env, rate = map(median, zip(*turns, strict=True))
        rows.append([name, f"{mlp:.2f}", f"{vector_env:.2f}", f"{rate:,.0f}"])
    harness.table(["robot", "mlp:64,64", "make_vec", "make_vec, steps/s"], rows)


def report_peers(arguments):
    """Random actions in 256 environments, as multiples of the bare `mj_step` in the peer's own process."""
    rows = []
    for name in arguments.robots:
        envs = es.make_vec(f"{name}-v5", POPULATION, physics="simd")
        envs.reset(seed=0)
        before = vector_env_rate(envs)
        bare, envpool = harness.peer("peers/simulators.py", name, "envpool")
        ours = (before + vector_env_rate(envs)) / 2 / bare
        bare_again, mjx = harness.peer("peers/simulators.py", name, "mjx")
        mjx_ratio = f"{mjx / bare_again:.3f}" if mjx else "cannot run it"
        rows.append([name, f"{bare:,.0f}", f"{ours:.0f}", f"{envpool / bare:.2f}", mjx_ratio])
        print(*rows[-1], sep="  ", file=sys.stderr, flush=True)
    harness.table(["robot", "mj_step, steps/s", "es.make_vec", "EnvPool", "MJX"], rows)


def main():
    reports = {"training": report_training, "shares": report_shares, "peers": report_peers}
    parser = add_arguments(harness.parser(__doc__))
    parser.add_argument("--only", choices=list(reports))
    parser.add_argument("--avx2", action="store_true", help="compile the simulator for AVX2 only")
    arguments = parser.parse_args()
    if arguments.avx2:
        harness.avx2_only()
    harness.one_core()
    for name, report in reports.items():
        if arguments.only in (None, name):
            report(arguments)


if __name__ == "__main__":
    main()
