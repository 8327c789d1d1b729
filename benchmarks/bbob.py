"""es.minimize against pycma on three of COCO's suites: targets hit and processor time, with equal budgets."""

import contextlib
import site
import tempfile
import time
import warnings
from collections import Counter
from itertools import product

import numpy as np

import es_engine as es
import harness

TARGETS = np.logspace(2, -8, 51)  # COCO's, above the optimum
SIGMA = 2.0
SIGMA_PER_RANGE = 0.2  # on bbob-mixint, whose parameters have different ranges
RESTARTS = 9
BBOB_GROUPS = {
    "separable": range(1, 6),
    "moderate": range(6, 10),
    "ill-conditioned": range(10, 15),
    "multimodal": range(15, 20),
    "weakly structured": range(20, 25),
}
CONSTRAINED_GROUPS = {"separable": range(1, 19), "ill-conditioned": range(19, 43), "multimodal": range(43, 55)}


class BudgetedProblem:
    """A problem that remembers the best feasible value within the budget, whatever the optimizer reports or spends."""

    def __init__(self, suite, function, dimension, instance, budget):
        import cocoex

        self._suite = cocoex.Suite(suite, f"instances: {instance}", f"dimensions: {dimension}")
        self.coco = self._suite.get_problem_by_function_dimension_instance(function, dimension, instance)
        self.budget = budget
        self.best = np.inf
        self.optimum = self._optimum()
        self.target = self.optimum + TARGETS[-1]
        self._evaluations = 0
        self._is_constrained = self.coco.number_of_constraints > 0

    def __call__(self, x):
        value = self.coco(x)
        self._evaluations += 1
        is_better = value < self.best and self._evaluations <= self.budget
        if is_better and (not self._is_constrained or self.coco.constraint(x).max() <= 0):
            self.best = value
        return value

    def _optimum(self):
        """COCO tells the best point only through a file."""
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            self.coco._best_parameter("print")
            return self.coco(np.loadtxt("._bbob_problem_best_parameter.txt"))


def pycma_options(f, rng):
    seed = int(rng.integers(1, 2**30))
    return {"maxfevals": f.budget, "seed": seed, "verbose": -9, "verb_log": 0, "verb_disp": 0}


def our_options(f, rng):
    return {"max_evaluations": f.budget, "target": f.target, "seed": int(rng.integers(1, 2**30))}


def ours_on_bbob(f, rng):
    x0 = rng.uniform(-4, 4, f.coco.dimension)
    es.minimize(f, x0, sigma=SIGMA, **our_options(f, rng))


def pycma_on_bbob(f, rng):
    """Each restart gets a new start from the region of the optimum, as in pycma's own runs on COCO."""
    import cma

    def x0():
        return rng.uniform(-4, 4, f.coco.dimension)

    options = pycma_options(f, rng) | {"ftarget": f.target}
    cma.fmin2(f, x0, SIGMA, options, restarts=RESTARTS, bipop=True)


def ours_on_mixint(f, rng):
    problem = f.coco
    space = {}
    for index, (low, high) in enumerate(zip(problem.lower_bounds, problem.upper_bounds, strict=True)):
        kind = es.Integer if index < problem.number_of_integer_variables else es.Real
        space[f"x{index}"] = kind(low, high)
    es.minimize(lambda point: f(list(point.values())), space, **our_options(f, rng))


def pycma_on_mixint(f, rng):
    import cma

    problem = f.coco
    low, high = problem.lower_bounds, problem.upper_bounds
    integers = list(range(problem.number_of_integer_variables))
    options = pycma_options(f, rng) | {"ftarget": f.target, "bounds": [low, high], "integer_variables": integers}
    options["CMA_stds"] = high - low
    cma.fmin2(f, lambda: rng.uniform(low, high), SIGMA_PER_RANGE, options, restarts=RESTARTS, bipop=True)


def ours_on_constrained(f, rng):
    es.minimize(f, f.coco.initial_solution, sigma=SIGMA, constraints=f.coco.constraint, **our_options(f, rng))


def pycma_on_constrained(f, rng):
    """Each restart is a call of its own, with twice the population, so that the multipliers begin again too."""
    import cma

    population = 4 + int(3 * np.log(f.coco.dimension))
    evaluations = 0
    while evaluations < f.budget and f.best > f.target:
        options = pycma_options(f, rng) | {"maxfevals": f.budget - evaluations, "popsize": population}
        options["termination_callback"] = lambda search: f.best <= f.target
        _, search = cma.fmin_con2(f, f.coco.initial_solution, SIGMA, f.coco.constraint, options=options)
        evaluations += search.countevals
        population *= 2


# For each suite: its groups of functions, its dimensions, the evaluations for each dimension, and the two solvers.
SUITES = {
    "bbob": (BBOB_GROUPS, (10, 20), 5000, {"our": ours_on_bbob, "pycma": pycma_on_bbob}),
    "bbob-mixint": (BBOB_GROUPS, (5, 10), 2000, {"our": ours_on_mixint, "pycma": pycma_on_mixint}),
    "bbob-constrained": (
        CONSTRAINED_GROUPS,
        (5, 10),
        1000,
        {"our": ours_on_constrained, "pycma": pycma_on_constrained},
    ),
}


def attempt(solver, suite, function, dimension, instance, budget, seed):
    """The targets hit, and the processor time with the function's included."""
    problem = BudgetedProblem(suite, function, dimension, instance, budget)
    rng = np.random.default_rng([seed, function, dimension, instance])
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        solver(problem, rng)
    seconds = time.process_time() - start
    return int((problem.best <= problem.optimum + TARGETS).sum()), seconds


def measure_group(suite, functions, dimension, instances, budget, seed):
    """The number of targets, and each side's hits and seconds, summed over the functions and their instances."""
    totals = Counter()
    for function, instance in product(functions, instances):
        totals["targets"] += len(TARGETS)
        for side, solver in SUITES[suite][-1].items():
            hits, seconds = attempt(solver, suite, function, dimension, instance, budget * dimension, seed)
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
        f"{totals['pycma seconds'] / totals['our seconds']:.1f}",
    ]


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--suite", choices=SUITES, default="bbob")
    parser.add_argument("--instances", type=int, default=5)
    parser.add_argument("--first-instance", type=int, default=16, help="the optimizer was tuned on earlier ones")
    parser.add_argument("--budget", type=int, help="evaluations for each dimension")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    harness.one_core()
    site.addsitedir(harness.peer("peers/packages.py"))  # both sides take turns in one process, on the same NumPy
    suite = arguments.suite
    groups, dimensions, usual_budget, solvers = SUITES[suite]
    first = arguments.first_instance
    instances = range(first, first + (1 if arguments.quick else arguments.instances))
    budget = 100 if arguments.quick else arguments.budget or usual_budget
    for solver in solvers.values():  # loads the imports and the kernels before anything is timed
        attempt(solver, suite, function=1, dimension=5, instance=1, budget=100, seed=0)

    rows = []
    overall = Counter()
    for dimension in dimensions:
        for group, functions in groups.items():
            totals = measure_group(suite, functions, dimension, instances, budget, arguments.seed)
            rows.append(table_row(dimension, group, totals))
            overall.update(totals)
    rows.append(table_row("both", "all", overall))
    headers = ["Dimensions", "Functions", "Targets", "Hit", "by pycma", "Ratio", "Seconds", "of pycma", "Times faster"]
    harness.table(headers, rows)


if __name__ == "__main__":
    main()
