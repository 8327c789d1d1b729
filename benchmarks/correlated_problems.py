"""The two functions of correlated.py, on rows of candidates. The peers import this too, so it needs only NumPy."""

import numpy as np

SIGMA = 3.0
TARGET = 1e-10
MOST_EVALUATIONS_PER_PARAMETER = {"cigar": 4000, "rosenbrock": 20_000}


def problem(name, dimension, seed):
    """The function and the start. Both are as in Loshchilov, Glasmachers and Beyer (2019), section 4."""
    rng = np.random.default_rng(seed)
    x0 = rng.uniform(-5, 5, dimension)
    axis = rng.standard_normal(dimension)
    axis /= np.linalg.norm(axis)

    def cigar(rows):
        """Rotating a cigar only turns its long axis."""
        along = rows @ axis
        across = rows - along[:, None] * axis
        return along**2 + 1e6 * np.einsum("ij,ij->i", across, across)

    def rosenbrock(rows):
        valley = rows[:, :-1] ** 2 - rows[:, 1:]
        distance = rows[:, :-1] - 1
        return 100 * np.einsum("ij,ij->i", valley, valley) + np.einsum("ij,ij->i", distance, distance)

    return {"cigar": cigar, "rosenbrock": rosenbrock}[name], x0


def solve(name, dimension, seed, searcher):
    """The evaluations and the best value. `searcher(f, x0, seed)` yields the values of one generation at a time."""
    f, x0 = problem(name, dimension, seed)
    evaluations = 0
    best = np.inf
    for values in searcher(f, x0, seed):
        evaluations += len(values)
        best = min(best, float(values.min()))
        if best < TARGET or evaluations >= MOST_EVALUATIONS_PER_PARAMETER[name] * dimension:
            break
    return {"evaluations": evaluations, "best": best}
