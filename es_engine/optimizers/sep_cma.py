"""CMA-ES with a diagonal covariance matrix."""

import math
from typing import ClassVar

import numpy as np

from es_engine.arrays import Array
from es_engine.cluster import shared_array
from es_engine.optimizers.adaptation import SMALLEST_VARIANCE_RATIO
from es_engine.optimizers.base import StoredClass
from es_engine.optimizers.candidates import Candidates
from es_engine.optimizers.descents import RestartingAdaptation
from es_engine.optimizers.table import TableOptimizer, table_offsets
from es_engine.storage.records import Stored
from es_native.weighted_sum import squared_lengths


class SepCMAES(RestartingAdaptation, TableOptimizer):
    """Separable CMA-ES (Ros and Hansen 2008), with the active update. Time and memory are linear in the parameters."""

    can_overlap = True
    stored_as = StoredClass("es_engine.optimizers.sep_cma", "SepCMAES")
    stored: ClassVar[Stored] = {"variances": "variances"}

    def _learning_rates(self, mu_eff: float) -> tuple[float, float, float]:
        """With n unknowns instead of n², C can be learnt about n times as fast. These are pycma's rates."""
        n = self._free_dimension
        root = math.sqrt(n)
        c_c = (1 + (1 + mu_eff) / n) / (root + (1 + 2 * mu_eff) / n)
        c_1 = 1 / (n + 2 * root + mu_eff / n)
        c_mu = (0.25 + mu_eff + 1 / mu_eff - 2) / (n + 4 * root + mu_eff / 2)
        return c_c, c_1, c_mu

    def _init_covariance(self) -> None:
        self.variances = np.ones(self._free_dimension)

    def _scale(self) -> Array:
        return self._stds()

    def _recombine(self, candidates: Candidates, weights: Array) -> tuple[Array, Array]:
        z = self._weighted_sum(candidates, weights)[self._free]
        return z, self._correlated(z)

    def _correlated(self, z: Array) -> Array:
        y: Array = np.sqrt(self.variances) * z
        return y

    def _noise_dimension(self) -> int:
        return self.dimension  # a window of the table covers the fixed parameters too

    def _squared_lengths(self, candidates: Candidates) -> Array:
        offsets = table_offsets(candidates)
        lengths = np.empty(len(offsets))
        squared_lengths(shared_array(self._table), offsets, self.dimension, lengths)
        return lengths

    def _adapt(self, candidates: Candidates, decay: float, c_1: float, weights: Array) -> None:
        self.variances *= decay + self._weighted_sum(candidates, weights, squared=True)[self._free]
        self.variances += c_1 * self._path_c**2
        np.maximum(self.variances, SMALLEST_VARIANCE_RATIO * self.variances.max(), out=self.variances)

    def _variances(self) -> Array:
        return self.variances

    def _stretch(self, factors: Array) -> None:
        self.variances *= factors**2
