"""What `es-train TASK --seed N` reaches: the saved policy's mean return over 100 fresh Gymnasium episodes.

The runs stay in --out, so the same command resumes them, and `es-plot` draws them.
"""

from pathlib import Path
from typing import NamedTuple

import es_engine as es
import harness

TASKS = {  # the return that counts as solved, and the number of seeds
    "CartPole-v1": (475, 5),
    "InvertedPendulum-v5": (950, 5),
    "Pendulum-v1": (-170, 5),
    "Acrobot-v1": (-90, 5),
    "MountainCar-v0": (-115, 5),
    "MountainCarContinuous-v0": (90, 5),
    "Swimmer-v5": (325, 5),
    "HalfCheetah-v5": (3430, 5),
    "Hopper-v5": (3120, 5),
    "Walker2d-v5": (4390, 3),
    "Ant-v5": (3580, 1),
    "Humanoid-v5": (6000, 1),
}


class SeedOutcome(NamedTuple):
    """What one run reached, and what that took."""

    mean_return: float
    steps: int
    seconds: float


def measure(task, seed, arguments):
    out = arguments.out / f"{task}-{arguments.preset}-s{seed}"
    run = es.train(task, preset=arguments.preset, seed=seed, out=out, timesteps=arguments.timesteps, quiet=True)
    mean = es.evaluate(out, episodes=100, seed=0)["return_mean"]
    print(f"{task}, seed {seed}: {mean:,.1f} after {run.latest['timesteps']:,} steps", flush=True)
    return SeedOutcome(mean, run.latest["timesteps"], run.latest["wall_time"])


def task_row(task, arguments):
    solved_at, seed_count = TASKS[task]
    if arguments.quick:
        seed_count = 1
    seeds = arguments.seeds or range(seed_count)
    outcomes = [measure(task, seed, arguments) for seed in seeds]
    solved = sum(outcome.mean_return >= solved_at for outcome in outcomes)
    return [
        task,
        solved_at,
        f"{solved} of {len(outcomes)}",
        ", ".join(f"{outcome.mean_return:.0f}" for outcome in outcomes),
        ", ".join(f"{outcome.steps / 1e6:.2f}" for outcome in outcomes),
        ", ".join(f"{outcome.seconds:.1f}" for outcome in outcomes),
    ]


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--preset", default="default")
    parser.add_argument("--seeds", nargs="+", type=int, help="default: 0, 1, 2 and so on")
    parser.add_argument("--timesteps", type=float, help="in place of the preset's stops")
    parser.add_argument("--out", type=Path, default=Path("runs/learning"))
    arguments = parser.parse_args()
    rows = [task_row(task, arguments) for task in arguments.tasks]
    harness.table(["task", "solved at", "seeds", "returns", "million steps", "seconds"], rows)


if __name__ == "__main__":
    main()
