"""The SIMD simulator against `--physics mujoco` on one core: whole generations of ARS, with the filter and the update.

Both sides run the same generations, from an untrained policy and from a trained one. They run on one core at the same
time, so that a drift in the machine's speed affects both. Each is timed by its own processor time.
"""

import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import harmonic_mean, median
from typing import NamedTuple

import es_engine as es
import harness
from robots import ROBOTS, add_arguments, trained_policy

POPULATION = 256
FEWEST_TIMED_STEPS = 60_000
# The fast side sleeps this many times as long as it ran. Otherwise it would double the wall time of the slow side.
SLEEP_RATIO = 2
VECTOR_ENV_SECONDS = 1.0
REPEATS = 5


class Stopwatch(es.Callback):
    """Times a run's generations, and stops it. The first is left out: it loads the kernels and writes a checkpoint."""

    def __init__(self, generations):
        self.generations = generations  # None stands for as many as FEWEST_TIMED_STEPS takes
        self.rate = None  # steps a second
        self.episode_length = None

    def on_checkpoint(self, run):
        if run.generation == 1:
            self.began = time.process_time()
            self.before = dict(run.latest)

    def on_generation(self, run):
        if run.generation == 1:
            return
        steps = run.latest["timesteps"] - self.before["timesteps"]
        episodes = run.latest["episodes"] - self.before["episodes"]
        self.rate = steps / (time.process_time() - self.began)
        self.episode_length = steps / episodes
        if self.generations is None and steps >= FEWEST_TIMED_STEPS:
            self.generations = run.generation
        if run.generation == self.generations:
            run.stop()


class Subject(NamedTuple):
    """What to train, and the size of the perturbations."""

    env: str
    sigma: float


def stock(name):
    return Subject(f"{name}-v5", ROBOTS[name].sigma)


def timed_run(subject, physics, start, generations=None, policy="linear"):
    """Train, and return the `Stopwatch`. `start` is a saved policy, or None for an untrained one."""
    settings = {"algorithm": "ars", "population": POPULATION, "sigma": subject.sigma, "learning_rate": 0.002}
    settings |= {"warm_start": start} if start else {"policy": policy}
    settings["rollout"] = {"first_max_steps": 20, "growth_steps": 1}  # only the first generation is cut short
    stopwatch = Stopwatch(generations)
    with tempfile.TemporaryDirectory() as out:
        fixed = {"preset": "none", "timesteps": 1e15, "eval_every": 0, "checkpoint_every": "10h", "quiet": True}
        es.train(subject.env, physics=physics, out=out, callbacks=stopwatch, **fixed, **settings)
    return stopwatch


def against_mujoco(subject, start):
    """The mean length of an episode, the SIMD simulator's steps a second, and MuJoCo's."""
    generations = timed_run(subject, "simd", start).generations
    simd_runs = []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        mujoco_run = process.submit(timed_run, subject, "mujoco", start, generations)
        while not mujoco_run.done():
            began = time.process_time()
            simd_runs.append(timed_run(subject, "simd", start, generations))
            time.sleep(SLEEP_RATIO * (time.process_time() - began))
    simd_rate = harmonic_mean(run.rate for run in simd_runs)  # the runs all have the same steps
    return simd_runs[0].episode_length, simd_rate, mujoco_run.result().rate


def simd_envs(name):
    envs = es.make_vec(f"{name}-v5", POPULATION, physics="simd")
    envs.reset(seed=0)
    return envs


def vector_env_rate(envs):
    """Steps a second under random actions. Drawing the actions is not timed."""
    actions = [envs.action_space.sample() for _ in range(20)]
    steps = 0
    began = time.process_time()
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
            length, simd_rate, mujoco_rate = against_mujoco(stock(name), start)
            row += [f"{length:.0f}", f"{simd_rate:,.0f}", f"{mujoco_rate:,.0f}", f"{simd_rate / mujoco_rate:.0f}"]
        rows.append(row)
        print(*row, sep="  ", file=sys.stderr, flush=True)
    headers = ["robot"]
    for stage in ("early", "trained"):
        headers += [f"{stage} {column}" for column in ("episode", "simd", "mujoco", "ratio")]
    harness.table(headers, rows)


def report_other_uses(arguments):
    """The speed of an MLP and of `es.make_vec`, as fractions of an untrained linear policy's. Each is a median."""
    rows = []
    for name in arguments.robots:
        envs = simd_envs(name)
        mlp_fractions = []
        vector_fractions = []
        vector_rates = []
        for _ in range(REPEATS):
            linear_rate = timed_run(stock(name), "simd", None).rate
            mlp_rate = timed_run(stock(name), "simd", None, policy="mlp:64,64").rate
            vector_rate = vector_env_rate(envs)
            mlp_fractions.append(mlp_rate / linear_rate)
            vector_fractions.append(vector_rate / linear_rate)
            vector_rates.append(vector_rate)
        fractions = [f"{median(mlp_fractions):.2f}", f"{median(vector_fractions):.2f}"]
        rows.append([name, *fractions, f"{median(vector_rates):,.0f}"])
    harness.table(["robot", "mlp:64,64", "make_vec", "make_vec, steps/s"], rows)


def report_peers(arguments):
    """Random actions in 256 environments, as multiples of the bare `mj_step` in the peer's own process."""
    rows = []
    for name in arguments.robots:
        envs = simd_envs(name)
        # Our rate is measured before and after the peer's, in case the machine's speed drifts.
        rate_before = vector_env_rate(envs)
        bare_rate, envpool_rate = harness.peer("peers/simulators.py", name, "envpool")
        our_rate = (rate_before + vector_env_rate(envs)) / 2
        bare_rate_beside_mjx, mjx_rate = harness.peer("peers/simulators.py", name, "mjx")
        mjx_ratio = f"{mjx_rate / bare_rate_beside_mjx:.3f}" if mjx_rate else "cannot run it"
        row = [name, f"{bare_rate:,.0f}", f"{our_rate / bare_rate:.0f}", f"{envpool_rate / bare_rate:.2f}", mjx_ratio]
        rows.append(row)
        print(*row, sep="  ", file=sys.stderr, flush=True)
    harness.table(["robot", "mj_step, steps/s", "es.make_vec", "EnvPool", "MJX"], rows)


def main():
    reports = {"training": report_training, "shares": report_other_uses, "peers": report_peers}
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
