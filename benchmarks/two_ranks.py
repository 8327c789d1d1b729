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


def rate(ranks):
    """Training steps a second of wall time, with the preset's own evaluation, once every rank has started."""
    with tempfile.TemporaryDirectory() as out:
        command = [BIN / "mpirun", "-n", str(ranks), BIN / "es-train", "HalfCheetah-v5", "--generations", "45"]
        subprocess.run([*command, "--out", out, "--quiet"], check=True)
        lines = [json.loads(line) for line in Path(out, "metrics.jsonl").read_text().splitlines()]
    return (lines[-1]["timesteps"] - lines[10]["timesteps"]) / (lines[-1]["wall_time"] - lines[10]["wall_time"])


def rate_of_two_jobs():
    """The most that two cores can give: they may share a physical core, or its power."""
    with ThreadPoolExecutor(2) as threads:
        return sum(threads.map(rate, [1, 1]))


def seconds_of_plain_command(cache):
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        subprocess.run(
            [BIN / "es-train", "--quiet"], cwd=folder, env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True
        )
        return time.perf_counter() - began


def main():
    turns = 1 if harness.parser(__doc__).parse_args().quick else 5
    rates = [(rate(1), rate(2), rate_of_two_jobs()) for _ in range(turns)]
    rows = [
        [name, f"{median(turn[k] for turn in rates):,.0f}", f"{median(turn[k] / turn[0] for turn in rates):.2f}"]
        for k, name in enumerate(["-n 1", "-n 2", "two separate jobs"])
    ]
    harness.table(["HalfCheetah", "steps/s", "ratio"], rows)
    with tempfile.TemporaryDirectory() as cache:
        cold, *warm = (seconds_of_plain_command(cache) for _ in range(1 + turns))
    harness.table(["es-train, cold cache", "warm cache"], [[f"{cold:.1f} s", f"{median(warm):.1f} s"]])


if __name__ == "__main__":
    main()
