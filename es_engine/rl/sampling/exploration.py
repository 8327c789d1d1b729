"""Ways to explore. Each moves a network's outputs to a draw, which the action codec then decodes as it would them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from es_engine.policies.actions import ActionCodec

Array = NDArray[Any]
_ALMOST_ONE = 1 - 1e-7


class Exploration:
    """No exploration: the draw is the outputs, with certainty."""

    def perturb(self, outputs: Array, drift: Array, rng: np.random.Generator) -> None:
        """Turn `outputs` into the draw. `drift` has the same shape, starts an episode as zeros and lasts through it."""

    def log_probability(self, outputs: Array, draws: Array) -> Array:
        """Of each row of `draws`, or NaN where it is not known."""
        return np.zeros(len(draws))


class Stochastic(Exploration):
    """Each category follows the softmax of its outputs, and each other output gets normal noise of `deviation`."""

    def __init__(self, codec: ActionCodec, deviation: Any) -> None:
        counts = [component.options for component in codec.components]
        starts = np.cumsum([0, *(max(1, count) for count in counts)]).tolist()
        self.groups = [slice(start, start + count) for start, count in zip(starts, counts, strict=False) if count]
        self.reals = np.array([start for start, count in zip(starts, counts, strict=False) if not count], np.int64)
        self.deviation = np.broadcast_to(np.asarray(deviation, np.float64), self.reals.shape)
        self.std = self.deviation

    def perturb(self, outputs: Array, drift: Array, rng: np.random.Generator) -> None:
        if len(self.reals):
            outputs[self.reals] += self.deviation * rng.standard_normal(len(self.reals))
        for group in self.groups:  # with Gumbel noise, the largest output is a sample of the softmax
            outputs[group] += rng.gumbel(size=group.stop - group.start)

    def log_probability(self, outputs: Array, draws: Array) -> Array:
        outputs, rows = outputs.astype(np.float64), np.arange(len(draws))
        scores = (draws[:, self.reals] - outputs[:, self.reals]) / self.deviation
        total: Array = -(0.5 * scores**2 + np.log(self.deviation * math.sqrt(math.tau))).sum(axis=1)
        for group in self.groups:
            logits = outputs[:, group]
            total += logits[rows, draws[:, group].argmax(axis=1)] - np.logaddexp.reduce(logits, axis=1)
        return total


@dataclass(frozen=True)
class ActionNoise(Exploration):
    """Noise on the tanh of each output, which spans the action's range as -1 to 1.

    The noise is an Ornstein-Uhlenbeck process that settles at the deviation `sigma`, and loses the share `theta` of
    its value at each step. With 1, it is plain Gaussian noise. A `uniform` action ignores the network.
    """

    sigma: float
    theta: float = 1.0
    uniform: bool = False

    def perturb(self, outputs: Array, drift: Array, rng: np.random.Generator) -> None:
        if self.uniform:
            action = rng.uniform(-1.0, 1.0, len(outputs))
        else:
            drift *= 1 - self.theta
            drift += rng.normal(0.0, self.sigma * math.sqrt(self.theta * (2 - self.theta)), len(outputs))
            action = np.tanh(outputs) + drift
        outputs[:] = np.arctanh(np.minimum(np.maximum(action, -_ALMOST_ONE), _ALMOST_ONE))

    def log_probability(self, outputs: Array, draws: Array) -> Array:
        return np.full(len(draws), math.nan)
