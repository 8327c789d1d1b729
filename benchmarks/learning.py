"""What `es-train TASK --seed N` reaches: the saved policy's mean return over 100 fresh Gymnasium episodes.

The runs stay in --out, so the same command resumes them, and `es-plot` draws them.
"""

from pathlib import Path

import es_engine as es
import harness
from es_engine.cluster import open_pool
from es_engine.experiments.saved import evaluate_saved, load_problem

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


def measure(task, seed, arguments):
    out = arguments.out / f"{task}-{arguments.preset}-s{seed}"
    run = es.train(task, preset=arguments.preset, seed=seed, out=out, timesteps=arguments.timesteps, quiet=True)
    with open_pool() as pool:
        mean = evaluate_saved(pool, load_problem(out), 100, 0).evaluation.mean
    print(f"{task}, seed {seed}: {mean:,.1f} after {run.latest['timesteps']:,} steps", flush=True)
    return mean, run.latest["timesteps"], run.latest["wall_time"]


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--preset", default="default")
    parser.add_argument("--seeds", nargs="+", type=int, help="default: 0, 1, 2 and so on")
    parser.add_argument("--timesteps", type=float, help="in place of the preset's stops")
    parser.add_argument("--out", type=Path, default=Path("runs/learning"))
    arguments, rows = parser.parse_args(), []
    for task in arguments.tasks:
        solved, count = TASKS[task]
        seeds = arguments.seeds or range(1 if arguments.quick else count)
        returns, steps, seconds = zip(*(measure(task, seed, arguments) for seed in seeds), strict=True)
        hits = f"{sum(mean >= solved for mean in returns)} of {len(returns)}"
        columns = [(returns, 1, ".0f"), (steps, 1e6, ".2f"), (seconds, 1, ".1f")]
        rows.append([task, solved, hits, *(", ".join(f"{x / unit:{form}}" for x in xs) for xs, unit, form in columns)])
    harness.table(["task", "solved at", "seeds", "returns", "million steps", "seconds"], rows)


if __name__ == "__main__":
    main()
