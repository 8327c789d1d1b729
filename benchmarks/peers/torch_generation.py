"""Times generations on a PyTorch module in one library: `torch_generation.py LIBRARY ALGORITHM POPULATION GENERATIONS`.

The objective gets a module with a candidate's weights. Its own time is taken out, so what remains is the library's.
Each function below takes the objective, and a function to call after each generation.
"""

import json
import sys
import time
from statistics import median

import torch
from torch import nn

SIGMA = 0.02
LEARNING_RATE = 0.01
UNTIMED_GENERATIONS = 2  # They cover compilation and the filling of tables.


def make_model():
    """It has 1,007,970 parameters."""
    return nn.Sequential(nn.Linear(784, 768), nn.ReLU(), nn.Linear(768, 520), nn.ReLU(), nn.Linear(520, 10))


def es_engine(objective, on_generation, algorithm, population, generations):
    import es_engine as es

    options = {"learning_rate": LEARNING_RATE} if algorithm == "pgpe" else {}
    es.minimize(
        objective,
        make_model(),
        algorithm=algorithm,
        sigma=SIGMA,
        population=population,
        max_generations=generations,
        callback=lambda optimizer: on_generation(),
        **options,
    )


def evotorch(objective, on_generation, algorithm, population, generations):
    from evotorch.algorithms import PGPE, SNES
    from evotorch.neuroevolution import NEProblem

    problem = NEProblem("min", make_model(), objective)
    start = {"center_init": nn.utils.parameters_to_vector(make_model().parameters()).detach(), "stdev_init": SIGMA}
    if algorithm == "pgpe":
        searcher = PGPE(
            problem, popsize=population, center_learning_rate=LEARNING_RATE, stdev_learning_rate=0.1, **start
        )
    else:
        searcher = SNES(problem, popsize=population, **start)
    with torch.no_grad():
        for _ in range(generations):
            searcher.step()
            on_generation()


def main(library, algorithm, population, generations):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    images = torch.randn(16, 784)
    inside = 0.0
    marks = []

    def objective(module):
        nonlocal inside
        start = time.process_time()
        value = float(module(images).square().mean())
        inside += time.process_time() - start
        return value

    def on_generation():
        marks.append(time.process_time() - inside)

    run = {"es-engine": es_engine, "EvoTorch": evotorch}[library]
    run(objective, on_generation, algorithm, int(population), UNTIMED_GENERATIONS + int(generations))
    seconds = [marks[index] - marks[index - 1] for index in range(UNTIMED_GENERATIONS, len(marks))]
    print(json.dumps({"seconds": median(seconds)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
