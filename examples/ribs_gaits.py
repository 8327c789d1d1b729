"""Find many gaits for Walker2d with pyribs' CMA-MAE, and draw them. It needs `pip install ribs matplotlib`.

python examples/ribs_gaits.py --workers 2
mpirun -n 4 python examples/ribs_gaits.py

It writes gaits.png, gaits.npz with every elite, and best-gait.h5 for es-eval and es-export.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from ribs.archives import GridArchive
from ribs.emitters import EvolutionStrategyEmitter
from ribs.schedulers import Scheduler

import es_engine as es

ENV = "Walker2d-v5"
KNEES = [3, 6]  # the angles of the right and the left knee, in an observation
CELLS = (15, 15)
RANGES = [(-1.5, 0.0), (-1.5, 0.0)]
# The fitness leaves out the bonus for staying up, which standing still would earn. It is that of the worst episode.
ROLLOUT = {"reward_shift": 1, "episodes": 4, "combine": "min"}


def fit_filter(evaluator):
    """Only before the search: an elite would act differently under another filter."""
    rng = np.random.default_rng(0)
    for seed in range(3):
        weights = rng.normal(0, 0.3, (256, evaluator.size))
        evaluator.update_filter(evaluator.evaluate(weights, seed=seed))


def search(evaluator, generations, seed):
    """Return the archive of the fittest weights for each pair of mean knee angles."""
    grid = {"solution_dim": evaluator.size, "dims": CELLS, "ranges": RANGES, "seed": seed}
    grid["extra_fields"] = {"episode_return": ((), float)}
    thresholds = GridArchive(learning_rate=0.01, threshold_min=0.0, **grid)
    elites = GridArchive(**grid)
    cma_mae = {"ranker": "imp", "selection_rule": "mu", "restart_rule": "basic", "es": "sep_cma_es", "batch_size": 64}
    emitters = [
        EvolutionStrategyEmitter(thresholds, x0=np.zeros(evaluator.size), sigma0=0.1, seed=2 * seed + index, **cma_mae)
        for index in range(2)
    ]
    scheduler = Scheduler(thresholds, emitters, result_archive=elites)
    for generation in range(generations):
        results = evaluator.evaluate(scheduler.ask(), seed=generation)
        # pyribs takes no NaN, which a failed episode gives.
        fitness = np.nan_to_num(results.fitness, nan=-1000)
        knees = np.nan_to_num(results.mean_observation[:, KNEES])
        scheduler.tell(fitness, knees, episode_return=np.nan_to_num(results.returns))
    return elites


def measured_again(evaluator, weights):
    """The mean return over 32 new episodes. The search has kept those that were lucky in its own."""
    return np.mean([evaluator.evaluate(weights, seed=100_000 + index).returns for index in range(8)], axis=0)


def draw(elites, returns, path):
    image = np.full(CELLS, np.nan)
    image.flat[elites.data("index")] = returns
    figure, axes = plt.subplots(figsize=(6, 4.8), layout="constrained")
    heat = axes.imshow(image.T, origin="lower", extent=np.ravel(RANGES))
    axes.set(xlabel="mean angle of the right knee (rad)", ylabel="mean angle of the left knee (rad)")
    axes.set_title(f"{len(elites)} policies for {ENV}")
    figure.colorbar(heat, label="return")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--generations", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()

    with es.Evaluator(ENV, policy="linear", rollout=ROLLOUT, workers=arguments.workers) as evaluator:
        if not evaluator.is_master:
            return
        fit_filter(evaluator)
        elites = search(evaluator, arguments.generations, arguments.seed)
        weights = elites.data("solution")
        returns = measured_again(evaluator, weights)
        best = np.nanargmax(returns)
        evaluator.policy(weights[best]).save("best-gait.h5")

    np.savez("gaits.npz", weights=weights, returns=returns, knees=elites.data("measures"))
    draw(elites, returns, "gaits.png")
    print(f"{len(elites)} elites, of which {np.sum(returns > 2000)} have a return above 2,000")
    print(f"the best has {returns[best]:,.0f}; replay it in MuJoCo with: es-eval best-gait.h5")


if __name__ == "__main__":
    main()
