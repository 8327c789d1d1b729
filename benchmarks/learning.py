"""What `es-train TASK --seed N` reaches, and what that costs.

A return is the saved policy's mean over 100 Gymnasium episodes. A cost is the run's processor time, with the start of
the process and all evaluations, in the steps that `mj_step` alone would do in that time.
Each task is a comparison in --out, so the same command resumes it.
"""

import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium

import baselines
import es_engine as es
import harness

TASKS = {  # the return that counts as solved, and the number of seeds
    "CartPole-v1": (475, 5),
    "InvertedPendulum-v5": (950, 5),
    "Pendulum-v1": (-175, 10),
    "Acrobot-v1": (-90, 5),
    "MountainCar-v0": (-115, 5),
    "MountainCarContinuous-v0": (90, 5),
    "InvertedDoublePendulum-v5": (9100, 5),
    "Swimmer-v5": (325, 10),
    "HalfCheetah-v5": (4500, 10),
    "Hopper-v5": (3120, 10),
    "Walker2d-v5": (4390, 10),
    "Ant-v5": (3580, 5),
    "Humanoid-v5": (6000, 5),
}


def start_seconds(task, preset):
    """Compile the task's kernels, and return the processor time of a warm process that trains one generation."""
    with tempfile.TemporaryDirectory() as folder:
        command = [Path(sys.executable).with_name("es-train"), task, "--preset", preset, "--generations", "1"]
        subprocess.run([*command, "--quiet", "--out", f"{folder}/cold"], check=True)
        before = children_seconds()
        subprocess.run([*command, "--quiet", "--eval-every", "0", "--out", f"{folder}/warm"], check=True)
        return children_seconds() - before


def children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def spread(values, digits):
    """The median and the range."""
    if not values:
        return ""
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def task_row(task, arguments):
    threshold = gymnasium.spec(task).reward_threshold
    solved_at, seeds = TASKS.get(task, (threshold, 5))
    seeds = 1 if arguments.quick else arguments.seeds or seeds
    start = start_seconds(task, arguments.preset)
    comparison = es.compare(
        task,
        algorithm=arguments.algorithm,
        preset=arguments.preset,
        seeds=seeds,
        episodes=100,
        timesteps=arguments.timesteps,
        workers=arguments.workers,
        out=arguments.out / "-".join(filter(None, [task, arguments.preset, arguments.algorithm])),
    )
    runs = comparison.results
    returns = [run["return_mean"] for run in runs]
    seconds = [start + run["processor_seconds"] for run in runs if run["processor_seconds"] is not None]
    costs = []
    if "mujoco" in gymnasium.spec(task).entry_point:
        rate = baselines.mj_step_rate(task, es.load_policy(comparison.folder / runs[0]["folder"]))
        costs = [each * rate / 1e6 for each in seconds]
    return [
        task,
        "" if solved_at is None else f"{solved_at:g}",
        "" if solved_at is None else f"{sum(each >= solved_at for each in returns)} of {len(runs)}",
        ", ".join(f"{each:.4g}" if abs(each) < 100 else f"{each:.0f}" for each in returns),
        spread([run["timesteps"] / 1e6 for run in runs], 1),
        spread(seconds, 0),
        ", ".join(f"{cost:.2f}" for cost in costs),
    ]


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--preset", default="default")
    parser.add_argument("--algorithm", help="in place of the preset's")
    parser.add_argument("--seeds", type=int, help="how many, from 0 on")
    parser.add_argument("--timesteps", type=float, help="in place of the preset's stops")
    parser.add_argument("--workers", type=int, help="runs at the same time")
    parser.add_argument("--out", type=Path, default=Path("runs/learning"))
    arguments = parser.parse_args()
    rows = [task_row(task, arguments) for task in arguments.tasks]
    harness.table(["task", "solved at", "seeds", "returns", "million steps", "seconds", "costs, millions"], rows)


if __name__ == "__main__":
    main()
