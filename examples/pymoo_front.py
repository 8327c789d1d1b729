"""Trade a cheetah's speed against its energy with pymoo's NSGA-II. It needs `pip install pymoo`.

python examples/pymoo_front.py --workers 2
"""

import argparse

import numpy as np
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.core.problem import Problem
from pymoo.optimize import minimize

import es_engine as es

SPEED = 8  # the forward velocity of the torso, in an observation
STEPS = 300
# Each step's reward is then minus the sum of the squared torques, which stands for the energy.
ONLY_EFFORT = {"forward_reward_weight": 0.0, "ctrl_cost_weight": 1.0}


def speed_and_energy(results):
    return results.mean_observation[:, SPEED], -results.returns / results.lengths


class Gaits(Problem):
    """pymoo minimises, and gives a whole generation at once."""

    def __init__(self, evaluator):
        super().__init__(n_var=evaluator.size, n_obj=2, xl=-0.3, xu=0.3)
        self.evaluator = evaluator

    def _evaluate(self, weights, out):
        speed, energy = speed_and_energy(self.evaluator.evaluate(weights, seed=0))
        out["F"] = np.nan_to_num(np.column_stack([-speed, energy]), nan=1000)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--generations", type=int, default=200)
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()

    settings = {"env_args": ONLY_EFFORT, "rollout": {"max_steps": STEPS, "episodes": 4}}
    with es.Evaluator("HalfCheetah-v5", workers=arguments.workers, **settings) as evaluator:
        if not evaluator.is_master:
            return
        random_weights = np.random.default_rng(0).normal(0, 0.1, (64, evaluator.size))
        evaluator.update_filter(evaluator.evaluate(random_weights))
        found = minimize(Gaits(evaluator), NSGA2(pop_size=96), ("n_gen", arguments.generations), seed=0)
        front = found.X[found.F[:, 1].argsort()]
        shown = front[np.unique(np.linspace(0, len(front) - 1, 8).astype(int))]
        speeds, energies = speed_and_energy(evaluator.evaluate(shown, seed=1))

    print(f"{len(front)} policies on the front. Some of them, on new episodes:")
    for speed, energy in zip(speeds, energies, strict=True):
        print(f"{speed:5.2f} m/s for an energy of {energy:.2f} a step")


if __name__ == "__main__":
    main()
