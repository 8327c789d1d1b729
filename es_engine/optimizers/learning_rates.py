"""Learning-rate adaptation for CMA-ES (Nomura, Akimoto and Ono 2023), which needs no extra evaluations.

Each of the two rates, the centre's and the covariance's, follows the signal-to-noise ratio of its own updates.
"""

import math
from typing import ClassVar

import numpy as np

from es_engine.arrays import Array
from es_engine.optimizers.stateful import Stateful
from es_engine.storage.records import Stored

CENTRE_SMOOTHING = 0.1  # β_m
COVARIANCE_SMOOTHING = 0.03  # β_Σ
_RATIO_PER_RATE = 1.4  # α: the wanted signal-to-noise ratio, divided by the rate
_DAMPING = 0.1  # γ


class AdaptiveRate(Stateful):
    """A factor of at most 1 on a series of updates. It falls while they mostly cancel each other."""

    stored: ClassVar[Stored] = {"rate": "rate", "mean": "_mean", "mean_square": "_mean_square"}

    def __init__(self, size: int, smoothing: float) -> None:
        self.rate = 1.0  # η
        self._smoothing = smoothing
        self._mean = np.zeros(size)
        self._mean_square = 0.0

    def adapt(self, update: Array) -> None:
        """`update` is a vector, in coordinates in which the Fisher metric is the identity."""
        smoothing = self._smoothing
        self._mean += smoothing * (update - self._mean)
        self._mean_square += smoothing * (float(update @ update) - self._mean_square)
        squared_mean = float(self._mean @ self._mean)
        noise = self._mean_square - squared_mean
        if noise > 0:
            ratio = (squared_mean - smoothing / (2 - smoothing) * self._mean_square) / noise
            excess = min(max(ratio / (_RATIO_PER_RATE * self.rate) - 1, -1), 1)
            self.rate = min(1.0, self.rate * math.exp(min(_DAMPING * self.rate, smoothing) * excess))
