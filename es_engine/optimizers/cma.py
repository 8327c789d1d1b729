"""CMA-ES with a full covariance matrix."""

from collections.abc import Iterator

import numpy as np

from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.optimizers.adaptation import CovarianceAdaptation
from es_engine.optimizers.blas import one_thread

_LARGEST_DIMENSION = 4096  # C and its root then take 270 MB, and a decomposition some seconds
_LARGEST_MATRIX = 1 << 25  # population × parameters
_WORST_CONDITION = 1e15


class CMAES(CovarianceAdaptation):
    """The covariance matrix adaptation evolution strategy, with the active update (Hansen 2016)."""

    saved = ("covariance", "_root", "_staleness", "_condition")

    def sample(self, rng: np.random.Generator) -> Array:
        self._z = rng.standard_normal((self.population, self.dimension))
        self._y = self._z @ self._root
        return self.centre + self.sigma * self._y

    def _learning_rates(self, mu_eff: float) -> tuple[float, float, float]:
        n = self.dimension
        c_c = (4 + mu_eff / n) / (n + 4 + 2 * mu_eff / n)  # (56)
        c_1 = 2 / ((n + 1.3) ** 2 + mu_eff)  # (57)
        c_mu = 2 * (0.25 + mu_eff + 1 / mu_eff - 2) / ((n + 2) ** 2 + mu_eff)  # (58)
        return c_c, c_1, c_mu

    def _reset_covariance(self) -> None:
        self.covariance = np.eye(self.dimension)
        self._root = np.eye(self.dimension)  # the symmetric C^½, as of the last decomposition
        self._staleness = 0.0  # the share of C that has been replaced since then
        self._condition = 1.0

    def _recombine(self, weights: Array) -> tuple[Array, Array]:
        return weights @ self._z, weights @ self._y

    def _squared_lengths(self) -> Array:
        return np.asarray(np.vecdot(self._z, self._z))

    def _adapt(self, decay: float, c_1: float, weights: Array) -> None:
        steps, weights = np.concatenate([self._y, self._path_c[None]]), np.concatenate([weights, [c_1]])
        self.covariance *= decay
        self.covariance += (steps.T * weights) @ steps
        self._staleness += c_1 + self._constants.c_mu
        if self._staleness * self.dimension > 0.5:  # below 1, the negative weights cannot make C indefinite
            self._decompose()

    def _variances(self) -> Array:
        return self.covariance.diagonal()

    def _stretch(self, factors: Array) -> None:
        self.covariance *= np.outer(factors, factors)
        with one_thread:  # also reached from the constructor
            self._decompose()

    def _decompose(self) -> None:
        values, vectors = np.linalg.eigh(self.covariance)
        if (shortfall := values[-1] / _WORST_CONDITION - values[0]) > 0:  # rounding must not make C indefinite
            self.covariance[np.diag_indices(self.dimension)] += shortfall
            values += shortfall
        self._root = (vectors * np.sqrt(values)) @ vectors.T
        self._condition = float(values[-1] / values[0])
        self._staleness = 0.0

    def _largest_population(self) -> int:
        return min(super()._largest_population(), _LARGEST_MATRIX // self.dimension)

    def _check_size(self) -> None:
        remedy = "use the separable form, SepCMAES (algorithm 'sep-cma')"
        if self.dimension > _LARGEST_DIMENSION:
            raise UsageError(
                f"full CMA-ES takes at most {_LARGEST_DIMENSION:,} parameters, got {self.dimension:,}, whose "
                f"covariance matrix alone would take {8 * self.dimension**2 / 1e9:,.1f} GB; {remedy}"
            )
        if self.population > self._largest_population():
            raise UsageError(
                f"population must be at most {self._largest_population():,} for full CMA-ES on {self.dimension:,} "
                f"parameters, got {self.population:,}; lower it, or {remedy}"
            )

    def _stop_reasons(self) -> Iterator[str]:
        yield from super()._stop_reasons()
        if self._condition > _WORST_CONDITION / 10:
            yield f"ill-conditioned: the covariance has condition {self._condition:.0e}; rescale the parameters"
