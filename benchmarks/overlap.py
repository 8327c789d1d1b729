"""Time to a target on 32 ranks, with and without overlap, when each call sleeps for a log-normal time (σ = 1)."""

import json
import math
import subprocess
import sys
import time
import zlib

import numpy as np

import es_engine as es
import harness
from es_engine.cluster import find_mpirun, launcher_rank

RANKS = 32
DIMENSION = 10
TARGET = 1e-6
OVERLAPS = (0, 1, 2)


def sphere(x):
    return x @ x


def ellipsoid(x):
    return x**2 @ np.logspace(0, 6, len(x))


def rosenbrock(x):
    z = x / 4 + 1
    return np.sum(100 * (z[1:] - z[:-1] ** 2) ** 2 + (1 - z[:-1]) ** 2)


FUNCTIONS = {"sphere": sphere, "ellipsoid": ellipsoid, "Rosenbrock": rosenbrock}


def sleeping(x, function, median_seconds):
    """The time follows from x, and says nothing of the value."""
    time.sleep(median_seconds * np.random.default_rng(zlib.crc32(x.tobytes())).lognormal(0, 1))
    return function(x)


def on_each_rank(seeds, median_seconds):
    """The first rank prints the seconds and the generations of each search."""
    es.minimize(sphere, np.ones(DIMENSION), max_generations=2)  # This loads the kernels on every rank.
    for name, function in FUNCTIONS.items():
        for overlap in OVERLAPS:
            for seed in seeds:
                x0 = np.random.default_rng(seed).uniform(-4, 4, DIMENSION)
                keywords = {"sigma": 2, "population": RANKS, "target": TARGET, "overlap": overlap, "seed": seed}
                began = time.perf_counter()
                result = es.minimize(sleeping, x0, args=(function, median_seconds), **keywords)
                assert result.success
                if launcher_rank() == 0:
                    print(json.dumps([name, overlap, time.perf_counter() - began, result.nit]), flush=True)


def table_rows(searches):
    """Each figure is a geometric mean over the seeds."""

    def mean(names, overlap, column):
        figures = [search[column] for search in searches if search[0] in names and search[1] == overlap]
        return math.exp(np.log(figures).mean())

    for label, names in [*((name, [name]) for name in FUNCTIONS), ("all", FUNCTIONS)]:
        for overlap in OVERLAPS:
            seconds = mean(names, overlap, 2)
            speedup = mean(names, 0, 2) / seconds
            yield [label, overlap, f"{mean(names, overlap, 3):.0f}", f"{seconds:.1f}", f"{speedup:.2f}"]


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--median", type=float, default=0.01, help="the median seconds of a call")
    parser.add_argument("--as-rank", action="store_true", help="for this script's own use")
    arguments = parser.parse_args()
    if arguments.as_rank:
        count = 1 if arguments.quick else arguments.seeds
        on_each_rank(range(arguments.first_seed, arguments.first_seed + count), arguments.median)
        return
    command = [find_mpirun(), "-n", str(RANKS), sys.executable, __file__, "--as-rank", *sys.argv[1:]]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    searches = [json.loads(line) for line in output.splitlines()]
    harness.table(["Function", "Overlap", "Generations", "Seconds", "Times sooner"], list(table_rows(searches)))


if __name__ == "__main__":
    main()
