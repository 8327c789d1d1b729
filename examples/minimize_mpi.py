"""Fit a damped oscillation to data. Both commands find the same answer. The second one uses four cores.

python examples/minimize_mpi.py
mpirun -n 4 python examples/minimize_mpi.py
"""

import numpy as np

import es_engine as es

TIMES = np.linspace(0, 10, 200)


def oscillation(parameters):
    amplitude, damping, frequency, phase = parameters
    return amplitude * np.exp(-damping * TIMES) * np.cos(frequency * TIMES + phase)


def misfit(parameters, data):
    return np.mean((oscillation(parameters) - data) ** 2)


if __name__ == "__main__":
    data = oscillation([2.0, 0.3, 4.0, 1.0])
    lower = [0, 0, 0, -np.pi]
    upper = [5, 2, 10, np.pi]
    x0 = [1, 1, 1, 0]
    result = es.minimize(misfit, x0, args=(data,), sigma=2.0, bounds=(lower, upper), population=16, target=1e-14)

    # Every rank gets the result and prints it. The line is written in one piece, so that lines do not mix.
    line = f"{result.nfev} evaluations, misfit {result.fun:.3e}, parameters {result.x.round(4)}\n"
    print(line, end="")
