"""Steps a second on one core, over whole generations with the filter on, against a yardstick and the other libraries.

Each row is a real run. It is measured early in training, and again once its episodes average 100 steps. A measurement
takes turns between the run and its yardstick, in processor time, and gives the median ratio of the turns. gymnax
and the other libraries have their own process, on the same core, just before or after the run.
"""

import sys
import tempfile
import time
from statistics import median

import es_engine as es
import harness
import yardsticks

ROBOTS = ["InvertedPendulum", "Swimmer", "Hopper", "HalfCheetah", "Walker2d", "Ant", "Humanoid"]
LIBRARIES = {"NumPy loop": "numpy", "EvoTorch": "evotorch", "sb3-contrib ARS": "sb3"}
LONG = 100
# Humanoid needs millions of steps to stay up for so long, so its long episodes are ones that go on after a fall.
PROLONGED = {"Humanoid-v5": {"terminate_when_unhealthy": False, "max_episode_steps": LONG}}


class Turns(es.Callback):
    """Times the run's own loop, logging included, and between turns lets the yardstick run."""

    def __init__(self, yardstick, turns, only_early):
        self.yardstick, self.turns = yardstick, turns
        self.early, self.long = [], []  # for each turn: episode length, our rate, the yardstick's
        self.awaited = self.early if only_early else self.long
        self.began, self.before = 0.0, {}

    def on_generation(self, run):
        seconds = time.process_time() - self.began
        if run.generation > 2:  # the first two compile, and write a checkpoint
            if seconds < self.yardstick.turn_seconds:
                return
            steps, episodes = (run.latest[total] - self.before[total] for total in ("timesteps", "episodes"))
            turns = self.long if steps >= LONG * episodes else self.early
            if len(turns) < self.turns:
                turns.append((steps / episodes, steps / seconds, self.yardstick.rate(run)))
        if len(self.awaited) == self.turns:
            run.stop()
        self.yardstick.prepare(run)
        self.before, self.began = dict(run.latest), time.process_time()


def cases():
    """The work, its environment, its yardstick and its settings."""
    for name in ROBOTS:
        sigma = 0.0075 if name == "Humanoid" else 0.025
        settings = {"algorithm": yardsticks.recording(es.ARS), "policy": "linear", "population": 32, "sigma": sigma}
        if name in ("Swimmer", "HalfCheetah", "Ant"):  # their episodes are long from the start
            settings["population"] = 8
        yield f"{name}, linear", f"{name}-v5", yardsticks.BareSimulator, settings
    settings = {"algorithm": yardsticks.recording(es.OpenAIES), "policy": "mlp:256,256", "population": 64}
    yield (
        "Humanoid, mlp:256,256",
        "Humanoid-v5",
        yardsticks.BareSimulator,
        settings | {"sigma": 0.02, "learning_rate": 0.005},
    )
    for policy in ("mlp:64,64", "mlp:32,32", "linear"):
        yield f"Pendulum, {policy}", "Pendulum-v1", yardsticks.Gymnax, {"policy": policy, "population": 256}
    settings = {"algorithm": "ars", "policy": "linear", "population": 32, "compile": False}
    yield "CartPole, linear, --no-compile", "CartPole-v1", yardsticks.BareSteps, settings
    settings = {"policy": "mlp:32,32", "population": 256}
    yield "arm example, mlp:32,32", f"{yardsticks.ARM}:arm", yardsticks.PythonArm, settings


def watch(env, kind, settings, turns, only_early=False):
    watcher = Turns(kind(env, settings), turns, only_early)
    settings = settings | {"physics": "mujoco"}  # physics.py measures the SIMD simulator
    with tempfile.TemporaryDirectory() as out:
        es.train(env, preset="none", timesteps=1e15, eval_every=0, out=out, quiet=True, callbacks=watcher, **settings)
    return watcher


def measure(env, kind, settings, turns):
    first = last = watch(env, kind, settings, turns, only_early=env in PROLONGED)
    if env in PROLONGED:
        last = watch(env, kind, settings | {"env_args": PROLONGED[env]}, turns)
    cells = [kind.name]
    for rows in (last.long, first.early):
        ratio = rows and median(ours / theirs for _, ours, theirs in rows)
        length, rate = (rows and median(row[column] for row in rows) for column in (0, 1))
        cells += [f"{length:.0f}", f"{rate:,.0f}", f"{ratio:.2f}"] if rows else [""] * 3
    return cells


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("only", nargs="*", help="measure the rows whose name holds one of these words")
    parser.add_argument("--avx2", action="store_true", help="compile the kernels for AVX2 only")
    parser.add_argument("--no-libraries", action="store_true", help="leave out the columns of the other libraries")
    arguments = parser.parse_args()
    if arguments.avx2:
        harness.avx2_only()
    harness.one_core()
    libraries, rows = {} if arguments.no_libraries else LIBRARIES, []
    for label, env, kind, settings in cases():
        if not arguments.only or any(word in label for word in arguments.only):
            row = [label, *measure(env, kind, settings, 3 if arguments.quick else 7)]
            compared = libraries and settings["policy"] == "linear"
            rates = harness.peer("peers/rollouts.py", env, *libraries.values()) if compared else []
            rows.append(row + ([f"{rate:,.0f}" for rate in rates] or [""] * len(libraries)))
            print(*rows[-1], sep="  ", file=sys.stderr, flush=True)
    columns = ["episode", "steps/s", "ratio"]
    harness.table(["work", "against", *columns, *(f"early {name}" for name in columns), *libraries], rows)


if __name__ == "__main__":
    main()
