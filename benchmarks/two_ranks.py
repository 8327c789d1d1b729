"""`mpirun -n 2` against `-n 1`, in turns, and the time of `es-train` with a cold and a warm cache."""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import harness

BIN = Path(sys.executable).parent
ARS = "--preset none --algorithm ars --policy linear --population 256"
SNES = (
    "--preset none --algorithm snes --set optimizer.sigma_learning_rate=0 "
    "--set network.bias=false --set rollout.shared_seed=true"
)
WORK = {
    "Hopper, population 256": f"Hopper-v5 {ARS} --sigma 0.025 --set rollout.reward_shift=1 --generations 160",
    "Humanoid, population 256": f"Humanoid-v5 {ARS} --sigma 0.0075 --set rollout.reward_shift=5 --generations 80",
    "Hopper, SNES": (
        f"Hopper-v5 {SNES} --population 48 --sigma 0.04 --generations 120 --set rollout.reward_shift=1 "
        "--set rollout.first_max_steps=400 --set rollout.growth_steps=1.2e6"
    ),
    "Humanoid, SNES": (
        f"Humanoid-v5 {SNES} --population 256 --sigma 0.008 --generations 30 --set rollout.reward_shift=4 "
        "--set rollout.first_max_steps=200 --set rollout.growth_steps=4e7 --set actions.squash=clip --set filter.clip=5"
    ),
    "HalfCheetah on MuJoCo": "HalfCheetah-v5 --physics mujoco --generations 40",
}


def rate(ranks, arguments):
    """Training steps a second of wall time, with the run's own evaluation, once every rank has started."""
    with tempfile.TemporaryDirectory() as out:
        command = [BIN / "mpirun", "-n", str(ranks), BIN / "es-train", *arguments.split()]
        subprocess.run([*command, "--out", out, "--quiet"], check=True)
        lines = [json.loads(line) for line in Path(out, "metrics.jsonl").read_text().splitlines()]
    first = lines[len(lines) // 2]
    last = lines[-1]
    return (last["timesteps"] - first["timesteps"]) / (last["wall_time"] - first["wall_time"])


def rate_of_two_jobs(arguments):
    """The most that two cores can give: they may share a physical core, or its power."""
    with ThreadPoolExecutor(2) as threads:
        return sum(threads.map(rate, [1, 1], [arguments] * 2))


def seconds_of_plain_command(cache):
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        subprocess.run(
            [BIN / "es-train", "--quiet"], cwd=folder, env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True
        )
        return time.perf_counter() - began


def median_and_range(values):
    return f"{median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def measure_row(name, arguments, turns):
    """The three cases take turns, so that a change in the machine's load hits them alike."""
    one_rank_rates = []
    two_rank_gains = []
    two_job_gains = []
    for _ in range(turns):
        one_rank = rate(1, arguments)
        one_rank_rates.append(one_rank)
        two_rank_gains.append(rate(2, arguments) / one_rank)
        two_job_gains.append(rate_of_two_jobs(arguments) / one_rank)
    return [name, f"{median(one_rank_rates):,.0f}", median_and_range(two_rank_gains), median_and_range(two_job_gains)]


def report_start_up(turns):
    with tempfile.TemporaryDirectory() as cache:
        cold = seconds_of_plain_command(cache)
        warm = median(seconds_of_plain_command(cache) for _ in range(turns))
    harness.table(["es-train, cold cache", "warm cache"], [[f"{cold:.1f} s", f"{warm:.1f} s"]])


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("only", nargs="*", help="measure only the rows whose name holds one of these words")
    options = parser.parse_args()
    turns = 1 if options.quick else 7
    rows = []
    for name, arguments in WORK.items():
        if options.only and not any(word in name for word in options.only):
            continue
        row = measure_row(name, arguments, turns)
        print(*row, sep="  ", file=sys.stderr, flush=True)
        rows.append(row)
    harness.table(["work", "-n 1, steps/s", "-n 2", "two separate jobs"], rows)
    if not options.only:
        report_start_up(turns)


if __name__ == "__main__":
    main()
