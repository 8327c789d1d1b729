"""Ways to explore. Each turns a network's outputs into a draw, from which the action is then decoded as usual."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from es_engine.arrays import Array
from es_engine.policies.actions import ActionCodec, output_count

_ALMOST_ONE = 1 - 1e-7  # The arctanh of 1 is infinite.


class Exploration:
    """The base class, which does not explore: the draw is the outputs, with a probability of 1."""

    def perturb(self, outputs: Array, ou_state: Array, rng: np.random.Generator) -> None:
        """Turn `outputs` into the draw, in place.

        `ou_state` is memory for noise that is correlated in time. It has the shape of `outputs`, starts an episode as
        zeros, and is kept from step to step.
        """

    def log_probability(self, outputs: Array, draws: Array) -> Array:
        """The log-probability of each row of `draws`, or NaN where it is not known."""
        return np.zeros(len(draws))

    def metrics(self) -> dict[str, float]:
        """How much it explores, for a learner's line of metrics."""
        return {}


def category_slices(codec: ActionCodec) -> list[slice]:
    """The outputs of each categorical part of the action."""
    slices = []
    position = 0
    for component in codec.components:
        if component.options:
            slices.append(slice(position, position + component.options))
        position += output_count(component)
    return slices


class Stochastic(Exploration):
    """A stochastic policy. A category is drawn from the softmax of its outputs, and a real output gets normal noise."""

    def __init__(self, codec: ActionCodec, std: ArrayLike) -> None:
        """`std` is one number, or one for each real output."""
        self.groups = category_slices(codec)
        is_real = np.ones(codec.outputs, bool)
        for group in self.groups:
            is_real[group] = False
        self.reals = np.flatnonzero(is_real)  # the positions of the other outputs
        self.std = np.broadcast_to(np.asarray(std, np.float64), self.reals.shape)

    def perturb(self, outputs: Array, ou_state: Array, rng: np.random.Generator) -> None:
        if len(self.reals):
            outputs[self.reals] += self.std * rng.standard_normal(len(self.reals))
        for group in self.groups:
            # With Gumbel noise added, the largest output is a sample of the softmax.
            outputs[group] += rng.gumbel(size=group.stop - group.start)

    def log_probability(self, outputs: Array, draws: Array) -> Array:
        outputs = outputs.astype(np.float64)
        z_scores = (draws[:, self.reals] - outputs[:, self.reals]) / self.std
        log_normaliser = np.log(self.std * math.sqrt(math.tau))
        total: Array = -(0.5 * z_scores**2 + log_normaliser).sum(axis=1)
        rows = np.arange(len(draws))
        for group in self.groups:
            logits = outputs[:, group]
            chosen = draws[:, group].argmax(axis=1)
            total += logits[rows, chosen] - np.logaddexp.reduce(logits, axis=1)
        return total


@dataclass(frozen=True)
class ActionNoise(Exploration):
    """Noise on the action, for DDPG and its relatives. The action is the tanh of the outputs, between -1 and 1.

    The noise is an Ornstein-Uhlenbeck process.
    """

    sigma: float  # the std at which the noise settles
    theta: float = 1.0  # the fraction of its value that the noise loses in a step; 1 gives plain Gaussian noise
    uniform: bool = False  # whether to ignore the network and act uniformly at random

    def perturb(self, outputs: Array, ou_state: Array, rng: np.random.Generator) -> None:
        if self.uniform:
            action = rng.uniform(-1.0, 1.0, len(outputs))
        else:
            step_std = self.sigma * math.sqrt(self.theta * (2 - self.theta))
            ou_state *= 1 - self.theta
            ou_state += rng.normal(0.0, step_std, len(outputs))
            action = np.tanh(outputs) + ou_state
        clipped = np.minimum(np.maximum(action, -_ALMOST_ONE), _ALMOST_ONE)  # This is quicker than np.clip.
        outputs[:] = np.arctanh(clipped)

    def log_probability(self, outputs: Array, draws: Array) -> Array:
        return np.full(len(draws), math.nan)

    def metrics(self) -> dict[str, float]:
        return {"sigma": self.sigma}


@dataclass(frozen=True)
class EpsilonGreedy(Exploration):
    """For actions that are all categorical: with the chance `epsilon`, each part is drawn uniformly."""

    epsilon: float

    def perturb(self, outputs: Array, ou_state: Array, rng: np.random.Generator) -> None:
        if rng.random() < self.epsilon:
            outputs[:] = rng.random(len(outputs))

    def log_probability(self, outputs: Array, draws: Array) -> Array:
        return np.full(len(draws), math.nan)

    def metrics(self) -> dict[str, float]:
        return {"epsilon": self.epsilon}
