"""CMA-ES against pycma on COCO's 24 BBOB functions: targets hit and processor time, with restarts and equal budgets."""

import site
import time
from collections import Counter

import numpy as np

import es_engine as es
import harness

TARGETS = np.logspace(2, -8, 51)  # COCO's, above the optimum
SIGMA = 2.0
RESTARTS = 9
GROUPS = {
    "separable": range(1, 6),
    "moderate": range(6, 10),
    "ill-conditioned": range(10, 15),
    "multimodal": range(15, 20),
    "weakly structured": range(20, 25),
}


class Tally:
    """A problem that remembers the best value within the budget, whatever the optimizer reports or overspends."""

    def __init__(self, problem, budget):
        self.problem, self.left, self.best = problem, budget, np.inf

    def __call__(self, x):
        value = self.problem(x)
        self.left -= 1
        if value < self.best and self.left >= 0:
            self.best = value
        return value


def ours(f, x0, budget, target, seed):
    es.minimize(f, x0, sigma=SIGMA, restarts=RESTARTS, max_evaluations=budget, target=target, seed=seed)


def pycma(f, x0, budget, target, seed):
    import cma

    options = {"maxfevals": budget, "ftarget": target, "seed": seed, "verbose": -9, "verb_log": 0, "verb_disp": 0}
    cma.fmin2(f, x0, SIGMA, options, restarts=RESTARTS)


def attempt(solver, function, dimension, instance, budget, seed):
    """The targets hit, and the processor time with the function's included."""
    import cocoex

    problem = cocoex.BareProblem("bbob", function, dimension, instance)
    rng = np.random.default_rng([seed, function, dimension, instance])
    x0, tally, optimum = rng.uniform(-4, 4, dimension), Tally(problem, budget), problem.best_value()
    start = time.process_time()
    solver(tally, x0, budget, optimum + TARGETS[-1], int(rng.integers(1, 2**30)))
    seconds = time.process_time() - start
    return int((tally.best <= optimum + TARGETS).sum()), seconds


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--instances", type=int, default=3)
    parser.add_argument("--budget", type=int, default=5000, help="evaluations a dimension")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    harness.one_core()
    site.addsitedir(harness.peer("peers/packages.py"))  # both sides take turns in one process, on the same NumPy
    instances, budget = (1, 300) if arguments.quick else (arguments.instances, arguments.budget)
    for solver in (ours, pycma):
        attempt(solver, 1, 2, 1, 100, 0)  # imports and kernels

    sums = {}
    for dimension in (10, 20):
        for group, functions in GROUPS.items():
            row = sums[dimension, group] = Counter(targets=len(TARGETS) * len(functions) * instances)
            for function in functions:
                for instance in range(1, instances + 1):
                    for solver in (ours, pycma):
                        hits, seconds = attempt(
                            solver, function, dimension, instance, budget * dimension, arguments.seed
                        )
                        row.update({(solver, "hits"): hits, (solver, "seconds"): seconds})
    sums["both", "all"] = sum(sums.values(), Counter())

    rows = []
    for key, row in sums.items():
        hits, seconds = ([row[solver, name] for solver in (ours, pycma)] for name in ("hits", "seconds"))
        times = [f"{each:.1f}" for each in seconds]
        ratios = f"{hits[0] / max(hits[1], 1):.3f}", f"{seconds[0] / seconds[1]:.2f}"
        rows.append([*key, row["targets"], *hits, ratios[0], *times, ratios[1]])
    headers = ["Dimensions", "Functions", "Targets", "Hit", "by pycma", "Ratio", "Seconds", "of pycma", "Ratio"]
    harness.table(headers, rows)


if __name__ == "__main__":
    main()
