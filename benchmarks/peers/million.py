"""Times generations of OpenAI-ES in one library: `million.py LIBRARY PARAMETERS POPULATION GENERATIONS`.

A generation is one ask, the sum of squares of every candidate, and one tell: mirrored sampling, centred ranks and Adam,
in float32. Each function below returns one that runs a generation.
"""

import json
import resource
import sys
import time
from statistics import median

SIGMA = 0.02
LEARNING_RATE = 0.01


def es_engine(parameters, population):
    import numpy as np

    import es_engine as es

    x0 = np.ones(parameters, np.float32)
    optimizer = es.OpenAIES(x0, sigma=SIGMA, learning_rate=LEARNING_RATE, population=population)

    def generation():
        optimizer.tell([x @ x for x in optimizer.ask()])

    return generation


def evotorch(parameters, population):
    """EvoTorch has no class of this name: its nearest is PGPE with Adam and a fixed std."""
    import torch
    from evotorch import Problem
    from evotorch.algorithms import PGPE

    torch.set_num_threads(1)

    def squares(matrix):
        return torch.linalg.vector_norm(matrix, dim=1) ** 2

    problem = Problem("min", squares, solution_length=parameters, initial_bounds=(-1, 1), vectorized=True, seed=0)
    rates = {"center_learning_rate": LEARNING_RATE, "stdev_learning_rate": 0.0}
    searcher = PGPE(
        problem, popsize=population, center_init=torch.ones(parameters), stdev_init=SIGMA, optimizer="adam", **rates
    )
    return searcher.step


def evosax(parameters, population):
    """The whole generation under one `jit`, which lets XLA fuse it."""
    import jax
    import jax.numpy as jnp
    import optax
    from evosax.algorithms import Open_ES

    x0 = jnp.ones(parameters)
    strategy = Open_ES(population, x0, optimizer=optax.adam(LEARNING_RATE), std_schedule=optax.constant_schedule(SIGMA))
    settings = strategy.default_params
    carry = jax.random.key(0), strategy.init(jax.random.key(1), x0, settings)

    @jax.jit
    def step(key, state):
        key, ask_key, tell_key = jax.random.split(key, 3)
        candidates, state = strategy.ask(ask_key, state, settings)
        fitness = jnp.sum(candidates**2, axis=1)
        state, _ = strategy.tell(tell_key, candidates, fitness, state, settings)
        return key, state

    def generation():
        nonlocal carry
        carry = jax.block_until_ready(step(*carry))

    return generation


def main(library, parameters, population, generations):
    make = {"es-engine": es_engine, "EvoTorch": evotorch, "evosax": evosax}[library]
    generation = make(int(parameters), int(population))
    generation()
    generation()  # two untimed generations cover compilation and the filling of tables
    seconds = []
    for _ in range(int(generations)):
        start = time.process_time()
        generation()
        seconds.append(time.process_time() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if sys.platform != "darwin":
        peak *= 1024  # Linux counts in kilobytes, and macOS in bytes
    print(json.dumps({"seconds": median(seconds), "bytes": peak}))


if __name__ == "__main__":
    main(*sys.argv[1:])
