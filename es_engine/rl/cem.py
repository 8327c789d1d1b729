"""The cross-entropy method of CEM-RL (Pourchot and Sigaud 2019, section 3.2), with a diagonal covariance.

It is no ask/tell optimizer, because its candidates take gradient steps between being drawn and being ranked.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from es_engine.rl.options import CEMOptions
from es_engine.storage import Tree


def first_search(weights: NDArray[np.float32], options: CEMOptions) -> Tree:
    return {"centre": weights, "variance": np.full(len(weights), options.sigma**2), "floor": options.sigma**2}


def draw_candidates(search: Tree, population: int, rng: np.random.Generator) -> NDArray[np.float32]:
    noise = rng.standard_normal((population, len(search["centre"])))
    candidates: NDArray[np.float32] = (search["centre"] + np.sqrt(search["variance"]) * noise).astype(np.float32)
    return candidates


def next_search(search: Tree, elites: NDArray[Any], options: CEMOptions) -> Tree:
    """From the best candidates, best first. The floor under the variance decays towards `sigma_final` squared."""
    weights = np.log((len(elites) + 1) / np.arange(1, len(elites) + 1))
    weights /= weights.sum()
    final = min(options.sigma, options.sigma_final)
    floor = options.floor_decay * search["floor"] + (1 - options.floor_decay) * final**2
    variance = weights @ np.square(elites - search["centre"]) + floor  # about the old centre
    return {"centre": (weights @ elites).astype(np.float32), "variance": variance, "floor": floor}
