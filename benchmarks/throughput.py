"""Steps a second on one core, over whole generations with the filter on, against a baseline and the other libraries.

Each row is a real run. It is measured early in training, and again once its episodes average 100 steps. A measurement
alternates between the run and its baseline, in processor time, and gives the median ratio of those pairs. gymnax
and the other libraries have their own process, on the same core, just before or after the run.
"""

import sys
import tempfile
import time
from statistics import median
from typing import NamedTuple

import baselines
import es_engine as es
import harness

ROBOTS = ["InvertedPendulum", "Swimmer", "Hopper", "HalfCheetah", "Walker2d", "Ant", "Humanoid"]
LIBRARIES = {"NumPy loop": "numpy", "EvoTorch": "evotorch", "sb3-contrib ARS": "sb3"}
LONG_EPISODE = 100  # steps
WARM_UP_GENERATIONS = 2  # they compile the kernels and write a checkpoint
# Humanoid needs millions of steps to stay up for so long, so its long episodes are ones that go on after a fall.
LONG_EPISODE_ARGS = {"Humanoid-v5": {"terminate_when_unhealthy": False, "max_episode_steps": LONG_EPISODE}}


class ThroughputCase(NamedTuple):
    """What one row of the table measures."""

    label: str
    env: str
    baseline: type[baselines.Baseline]
    settings: dict


class RatePair(NamedTuple):
    """The steps a second of a stretch of the run, and those of the baseline right after it."""

    episode_length: float
    rate: float
    baseline_rate: float


class AlternatingTimer(es.Callback):
    """Times stretches of the run's own loop, logging included, and runs the baseline between them."""

    def __init__(self, baseline, pair_count, only_early):
        self.baseline = baseline
        self.pair_count = pair_count
        self.early_pairs = []
        self.long_pairs = []
        self.awaited_pairs = self.early_pairs if only_early else self.long_pairs
        self.began = 0.0
        self.before = {}

    def on_generation(self, run):
        seconds = time.process_time() - self.began
        if run.generation > WARM_UP_GENERATIONS:
            if seconds < self.baseline.least_run_seconds:
                return
            self.record_pair(run, seconds)
        if len(self.awaited_pairs) == self.pair_count:
            run.stop()
        self.baseline.prepare(run)
        self.before = dict(run.latest)
        self.began = time.process_time()

    def record_pair(self, run, seconds):
        steps = run.latest["timesteps"] - self.before["timesteps"]
        episodes = run.latest["episodes"] - self.before["episodes"]
        pairs = self.long_pairs if steps >= LONG_EPISODE * episodes else self.early_pairs
        if len(pairs) < self.pair_count:
            pairs.append(RatePair(steps / episodes, steps / seconds, self.baseline.rate(run)))


def cases():
    for name in ROBOTS:
        starts_with_long_episodes = name in ("Swimmer", "HalfCheetah", "Ant")
        settings = {
            "algorithm": baselines.keeping_candidates(es.ARS),
            "policy": "linear",
            "population": 8 if starts_with_long_episodes else 32,
            "sigma": 0.0075 if name == "Humanoid" else 0.025,
        }
        yield ThroughputCase(f"{name}, linear", f"{name}-v5", baselines.BareSimulator, settings)

    settings = {
        "algorithm": baselines.keeping_candidates(es.OpenAIES),
        "policy": "mlp:256,256",
        "population": 64,
        "sigma": 0.02,
        "learning_rate": 0.005,
    }
    yield ThroughputCase("Humanoid, mlp:256,256", "Humanoid-v5", baselines.BareSimulator, settings)

    for policy in ("mlp:64,64", "mlp:32,32", "linear"):
        settings = {"algorithm": "openai", "policy": policy, "population": 256}
        yield ThroughputCase(f"Pendulum, {policy}", "Pendulum-v1", baselines.Gymnax, settings)

    settings = {"algorithm": "ars", "policy": "linear", "population": 32, "compile": False}
    yield ThroughputCase("CartPole, linear, --no-compile", "CartPole-v1", baselines.BareSteps, settings)

    settings = {"algorithm": "openai", "policy": "mlp:32,32", "population": 256}
    yield ThroughputCase("arm example, mlp:32,32", f"{baselines.ARM}:arm", baselines.PythonArm, settings)


def timed_run(case, settings, pair_count, only_early=False):
    """Train until the timer has its pairs, and return the timer."""
    timer = AlternatingTimer(case.baseline(case.env, settings), pair_count, only_early)
    # physics.py measures the SIMD simulator.
    fixed = {"physics": "mujoco", "preset": "none", "timesteps": 1e15, "eval_every": 0, "quiet": True}
    with tempfile.TemporaryDirectory() as out:
        es.train(case.env, out=out, callbacks=timer, **fixed, **settings)
    return timer


def engine_cells(case, pair_count):
    """The cells for long episodes, then those for early ones."""
    if case.env in LONG_EPISODE_ARGS:
        early_pairs = timed_run(case, case.settings, pair_count, only_early=True).early_pairs
        long_settings = case.settings | {"env_args": LONG_EPISODE_ARGS[case.env]}
        long_pairs = timed_run(case, long_settings, pair_count).long_pairs
    else:
        timer = timed_run(case, case.settings, pair_count)
        early_pairs = timer.early_pairs
        long_pairs = timer.long_pairs
    return [*median_cells(long_pairs), *median_cells(early_pairs)]


def median_cells(pairs):
    if not pairs:
        return ["", "", ""]
    episode_length = median(pair.episode_length for pair in pairs)
    rate = median(pair.rate for pair in pairs)
    ratio = median(pair.rate / pair.baseline_rate for pair in pairs)
    return [f"{episode_length:.0f}", f"{rate:,.0f}", f"{ratio:.2f}"]


def library_cells(case, libraries):
    """The other libraries are measured on linear policies only."""
    if not libraries or case.settings["policy"] != "linear":
        return ["" for _ in libraries]
    rates = harness.peer("peers/rollouts.py", case.env, *libraries.values())
    return [f"{rate:,.0f}" for rate in rates]


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("only", nargs="*", help="measure the rows whose name holds one of these words")
    parser.add_argument("--avx2", action="store_true", help="compile the kernels for AVX2 only")
    parser.add_argument("--no-libraries", action="store_true", help="leave out the columns of the other libraries")
    arguments = parser.parse_args()
    if arguments.avx2:
        harness.avx2_only()
    harness.one_core()
    libraries = {} if arguments.no_libraries else LIBRARIES
    pair_count = 3 if arguments.quick else 7
    rows = []
    for case in cases():
        if arguments.only and not any(word in case.label for word in arguments.only):
            continue
        row = [case.label, case.baseline.name, *engine_cells(case, pair_count), *library_cells(case, libraries)]
        rows.append(row)
        print(*row, sep="  ", file=sys.stderr, flush=True)
    columns = ["episode", "steps/s", "ratio"]
    early_columns = [f"early {name}" for name in columns]
    harness.table(["work", "against", *columns, *early_columns, *libraries], rows)


if __name__ == "__main__":
    main()
