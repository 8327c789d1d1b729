"""HalfCheetah under `mpirun -n 2` against `-n 1`, in turns, and the time of `es-train` with a cold and a warm cache."""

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
EPISODES = {
    "1,000 steps": ["--generations", "5", "--set", "rollout.first_max_steps=1000"],
    "100 to 150 steps, as the preset begins": ["--generations", "40"],
}


def rate(ranks, arguments):
    """Training steps a second of wall time, with the preset's own evaluation, once every rank has started."""
    with tempfile.TemporaryDirectory() as out:
        command = [BIN / "mpirun", "-n", str(ranks), BIN / "es-train", "HalfCheetah-v5", *arguments]
        subprocess.run([*command, "--out", out, "--quiet"], check=True)
        lines = [json.loads(line) for line in Path(out, "metrics.jsonl").read_text().splitlines()]
    first, last = lines[len(lines) // 4], lines[-1]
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


def main():
    turns = 1 if harness.parser(__doc__).parse_args().quick else 5
    rows = []
    for name, arguments in EPISODES.items():
        rates = [(rate(1, arguments), rate(2, arguments), rate_of_two_jobs(arguments)) for _ in range(turns)]
        ratios = [f"{median(turn[k] / turn[0] for turn in rates):.2f}" for k in (1, 2)]
        rows.append([name, f"{median(turn[0] for turn in rates):,.0f}", *ratios])
    harness.table(["episodes", "-n 1, steps/s", "-n 2", "two separate jobs"], rows)
    with tempfile.TemporaryDirectory() as cache:
        cold, *warm = (seconds_of_plain_command(cache) for _ in range(1 + turns))
    harness.table(["es-train, cold cache", "warm cache"], [[f"{cold:.1f} s", f"{median(warm):.1f} s"]])


if __name__ == "__main__":
    main()
