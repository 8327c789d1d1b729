"""lm-ma-es on a rotated cigar and on Rosenbrock: evaluations beside the paper's algorithm and evosax, and its cost."""

import math
import sys
import time
import tracemalloc

import numpy as np

import es_engine as es
import harness
from correlated_problems import MOST_EVALUATIONS_PER_PARAMETER, SIGMA, TARGET, solve


def ours(f, x0, seed):
    optimizer = es.LMMAES(x0, sigma=SIGMA, seed=seed)
    while not optimizer.stop():
        values = f(np.asarray(optimizer.ask()))
        optimizer.tell(values)
        yield values


def paper(f, x0, seed):
    """Algorithm 1 of the paper, with fresh Gaussian noise and none of es-engine's code."""
    rng = np.random.default_rng([seed, 1])
    n = len(x0)
    population = 4 + int(3 * math.log(n))
    weights = math.log(population // 2 + 0.5) - np.log(np.arange(1, population // 2 + 1))
    weights /= weights.sum()
    mu_w = 1 / (weights @ weights)
    c_sigma = 2 * population / n
    c_d = 1 / (1.5 ** np.arange(population) * n)
    c_c = population / (4.0 ** np.arange(population)[:, None] * n)
    mean, sigma, path, directions = x0.copy(), SIGMA, np.zeros(n), np.zeros((population, n))
    for generation in range(sys.maxsize):
        z = rng.standard_normal((population, n))
        d = z.copy()
        for rate, direction in zip(c_d[:generation], directions, strict=False):
            along = rate * (d @ direction)
            d *= 1 - rate
            d += along[:, None] * direction
        values = f(mean + sigma * d)
        best = np.argsort(values)[: len(weights)]
        mean += sigma * (weights @ d[best])
        z_w = weights @ z[best]
        path = (1 - c_sigma) * path + math.sqrt(mu_w * c_sigma * (2 - c_sigma)) * z_w
        directions = (1 - c_c) * directions + np.sqrt(mu_w * c_c * (2 - c_c)) * z_w
        sigma *= math.exp(c_sigma / 2 * (path @ path / n - 1))
        yield values


def result_text(searcher, name, dimension, seed):
    if searcher == "evosax":
        result = harness.peer("peers/correlated.py", name, dimension, seed)
    else:
        result = solve(name, dimension, seed, {"es-engine": ours, "paper": paper}[searcher])
    print(searcher, name, seed, result, file=sys.stderr, flush=True)
    miss = "" if result["best"] < TARGET else f" (only {result['best']:.2g})"
    return f"{result['evaluations']:,}{miss}"


def cost_row(dimension):
    """The time of a generation once all directions are in use, and the peak memory beyond the noise table."""
    es.LMMAES(np.ones(dimension)).ask()[0]  # builds the table
    tracemalloc.start()
    optimizer = es.LMMAES(np.ones(dimension))
    seconds = []
    for generation in range(optimizer.population + 3):
        candidates = optimizer.ask()
        began = time.perf_counter()
        is_timed = generation >= optimizer.population
        optimizer.tell([x @ x for x in candidates] if is_timed else range(len(candidates)))
        seconds.append(time.perf_counter() - began)
        if generation == optimizer.population:
            _, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
    per_candidate = min(seconds[-2:]) / optimizer.population
    unit = dimension * math.log(dimension)
    costs = [1e3 * per_candidate, 1e9 * per_candidate / unit, peak / 1e6, peak / unit]
    return [f"{dimension:,}", *(f"{cost:.3g}" for cost in costs)]


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--only", nargs="*", choices=["es-engine", "paper", "evosax", "cost"])
    parser.add_argument("--functions", nargs="+", default=list(MOST_EVALUATIONS_PER_PARAMETER))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    chosen = arguments.only or ["es-engine", "paper", "evosax", "cost"]
    dimension = 64 if arguments.quick else 1000
    rows = [
        [name, searcher, " / ".join(result_text(searcher, name, dimension, seed) for seed in arguments.seeds)]
        for name in arguments.functions
        for searcher in chosen
        if searcher != "cost"
    ]
    harness.table(["Function", "Optimizer", "Evaluations, by seed"], rows)
    if "cost" in chosen:
        dimensions = [1000, 10_000] if arguments.quick else [1000, 10_000, 100_000, 1_000_000]
        headers = ["Parameters n", "ms per candidate", "ns per n ln n", "MB", "Bytes per n ln n"]
        harness.table(headers, [cost_row(dimension) for dimension in dimensions])


if __name__ == "__main__":
    main()
