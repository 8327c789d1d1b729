"""HalfCheetah under `mpirun -n 2` against `-n 1`, in turns, and the time of `es-train` with a cold and a warm cache."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import harness

BIN = Path(sys.executable).parent


def rate(ranks):
    """Training steps a second of wall time, from the third generation on, with the preset's own evaluation."""
    with tempfile.TemporaryDirectory() as out:
        command = [BIN / "mpirun", "-n", str(ranks), BIN / "es-train", "HalfCheetah-v5", "--timesteps", "2.5e5"]
        subprocess.run([*command, "--out", out, "--quiet"], check=True)
        lines = [json.loads(line) for line in Path(out, "metrics.jsonl").read_text().splitlines()]
    return (lines[-1]["timesteps"] - lines[1]["timesteps"]) / (lines[-1]["wall_time"] - lines[1]["wall_time"])


def seconds_of_plain_command(cache):
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        subprocess.run(
            [BIN / "es-train", "--quiet"], cwd=folder, env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True
        )
        return time.perf_counter() - began


def main():
    turns = 1 if harness.parser(__doc__).parse_args().quick else 5
    pairs = [(rate(1), rate(2)) for _ in range(turns)]
    rates = [f"{median(column):,.0f}" for column in zip(*pairs, strict=True)]
    harness.table(["-n 1, steps/s", "-n 2, steps/s", "ratio"], [[*rates, f"{median(b / a for a, b in pairs):.2f}"]])
    with tempfile.TemporaryDirectory() as cache:
        cold, *warm = (seconds_of_plain_command(cache) for _ in range(1 + turns))
    harness.table(["es-train, cold cache", "warm cache"], [[f"{cold:.1f} s", f"{median(warm):.1f} s"]])


if __name__ == "__main__":
    main()
