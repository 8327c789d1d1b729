"""CMA-ES against pycma on COCO's 24 BBOB functions: targets hit and processor time, with restarts and equal budgets."""

import site
import time
from collections import Counter
from itertools import product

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


class BudgetedProblem:
    """A problem that remembers the best value within the budget, whatever the optimizer reports or overspends."""

    def __init__(self, problem, budget):
        self.problem = problem
        self.evaluations_left = budget
        self.best = np.inf

    def __call__(self, x):
        value = self.problem(x)
        self.evaluations_left -= 1
        if value < self.best and self.evaluations_left >= 0:
            self.best = value
        return value


def ours(f, x0, budget, target, seed):
    es.minimize(f, x0, sigma=SIGMA, restarts=RESTARTS, max_evaluations=budget, target=target, seed=seed)


def pycma(f, x0, budget, target, seed):
    import cma

    options = {"maxfevals": budget, "ftarget": target, "seed": seed, "verbose": -9, "verb_log": 0, "verb_disp": 0}
    cma.fmin2(f, x0, SIGMA, options, restarts=RESTARTS)


SOLVERS = {"our": ours, "pycma": pycma}


def attempt(solver, function, dimension, instance, budget, seed):
    """The targets hit, and the processor time with the function's included."""
    import cocoex

    problem = cocoex.BareProblem("bbob", function, dimension, instance)
    rng = np.random.default_rng([seed, function, dimension, instance])
    x0 = rng.uniform(-4, 4, dimension)
    budgeted = BudgetedProblem(problem, budget)
    optimum = problem.best_value()
    start = time.process_time()
    solver(budgeted, x0, budget, optimum + TARGETS[-1], int(rng.integers(1, 2**30)))
    seconds = time.process_time() - start
    return int((budgeted.best <= optimum + TARGETS).sum()), seconds


def measure_group(functions, dimension, instances, budget, seed):
    """The number of targets, and each side's hits and seconds, summed over the functions and their instances."""
    totals = Counter()
    for function, instance in product(functions, range(1, instances + 1)):
        totals["targets"] += len(TARGETS)
        for side, solver in SOLVERS.items():
            hits, seconds = attempt(solver, function, dimension, instance, budget * dimension, seed)
            totals[f"{side} hits"] += hits
            totals[f"{side} seconds"] += seconds
    return totals


def table_row(dimension, group, totals):
    return [
        dimension,
        group,
        totals["targets"],
        totals["our hits"],
        totals["pycma hits"],
        f"{totals['our hits'] / max(totals['pycma hits'], 1):.3f}",
        f"{totals['our seconds']:.1f}",
        f"{totals['pycma seconds']:.1f}",
        f"{totals['our seconds'] / totals['pycma seconds']:.2f}",
    ]


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--instances", type=int, default=3)
    parser.add_argument("--budget", type=int, default=5000, help="evaluations for each dimension")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    harness.one_core()
    site.addsitedir(harness.peer("peers/packages.py"))  # both sides take turns in one process, on the same NumPy
    instances = 1 if arguments.quick else arguments.instances
    budget = 300 if arguments.quick else arguments.budget
    for solver in SOLVERS.values():  # loads the imports and the kernels before anything is timed
        attempt(solver, function=1, dimension=2, instance=1, budget=100, seed=0)

    rows = []
    overall = Counter()
    for dimension in (10, 20):
        for group, functions in GROUPS.items():
            totals = measure_group(functions, dimension, instances, budget, arguments.seed)
            rows.append(table_row(dimension, group, totals))
            overall.update(totals)
    rows.append(table_row("both", "all", overall))
    headers = ["Dimensions", "Functions", "Targets", "Hit", "by pycma", "Ratio", "Seconds", "of pycma", "Ratio"]
    harness.table(headers, rows)


if __name__ == "__main__":
    main()
