"""CMA-ES with a full covariance matrix."""

from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np

from es_engine.arrays import Array
from es_engine.cluster import one_thread
from es_engine.errors import UsageError
from es_engine.optimizers.adaptation import SMALLEST_VARIANCE_RATIO, CovarianceAdaptation
from es_engine.optimizers.base import StoredClass
from es_engine.optimizers.candidates import Candidates, Plan
from es_engine.optimizers.reasons import StallReason
from es_engine.storage.records import Stored

_LARGEST_DIMENSION = 4096  # C and its root then take 270 MB, and a decomposition some seconds
_LARGEST_MATRIX = 1 << 25  # population × parameters
_WORST_CONDITION = 1e15
_ILL_CONDITIONED = _WORST_CONDITION / 10


class _Steps(NamedTuple):
    """The random part of the candidates centre + σy. Both have the shape (population, free parameters)."""

    z: Array  # standard normal
    y: Array  # C^½ z


class _GaussianCandidates(Candidates):
    """Candidates with the steps that made them. The steps stay outside the plan, which is sent to the workers."""

    def __init__(self, plan: Plan, steps: _Steps) -> None:
        super().__init__(plan)
        self.steps = steps


class CMAES(CovarianceAdaptation):
    """The covariance matrix adaptation evolution strategy, with the active update (Hansen 2016)."""

    stored_as = StoredClass("es_engine.optimizers.cma", "CMAES")
    stored: ClassVar[Stored] = {
        "covariance": "covariance",
        "_root": "_root",
        "_staleness": "_staleness",
        "_condition": "_condition",
    }
    _sampled_steps: list[_Steps] | None = None  # a list only while `_draw` runs

    def sample(self, rng: np.random.Generator) -> Array:
        z = rng.standard_normal((self.population, self._free_dimension))
        y = z @ self._root
        if self._sampled_steps is not None:
            self._sampled_steps.append(_Steps(z, y))
        if self._free_dimension == self.dimension:
            return self.centre + self.sigma * y
        candidates = np.tile(self.centre, (self.population, 1))
        candidates[:, self._free] += self.sigma * y
        return candidates

    def _draw(self, rngs: list[np.random.Generator]) -> Candidates:
        """A subclass may wrap `sample`, which returns only a matrix. So `sample` hands its steps over in a list."""
        sampled: list[_Steps] = []
        self._sampled_steps = sampled
        try:
            candidates = super()._draw(rngs)
        finally:
            self._sampled_steps = None
        if not sampled:  # a subclass has replaced `sample`, so it has its own `update`
            return candidates
        return _GaussianCandidates(candidates.plan, sampled[-1])

    def _learning_rates(self, mu_eff: float) -> tuple[float, float, float]:
        n = self._free_dimension
        c_c = (4 + mu_eff / n) / (n + 4 + 2 * mu_eff / n)  # (56)
        c_1 = 2 / ((n + 1.3) ** 2 + mu_eff)  # (57)
        c_mu = 2 * (0.25 + mu_eff + 1 / mu_eff - 2) / ((n + 2) ** 2 + mu_eff)  # (58)
        return c_c, c_1, c_mu

    def _init_covariance(self) -> None:
        self.covariance = np.eye(self._free_dimension)
        self._root = np.eye(self._free_dimension)  # a C^½, as of the last decomposition
        self._staleness = 0.0  # the fraction of C that has been replaced since then
        self._condition = 1.0

    def _recombine(self, candidates: Candidates, weights: Array) -> tuple[Array, Array]:
        steps = _steps_of(candidates)
        return weights @ steps.z, weights @ steps.y

    def _squared_lengths(self, candidates: Candidates) -> Array:
        z = _steps_of(candidates).z
        lengths: Array = np.vecdot(z, z)
        return lengths

    def _adapt(self, candidates: Candidates, decay: float, c_1: float, weights: Array) -> None:
        # The path joins the steps as one more row, so that one matrix product makes both updates.
        rows = np.concatenate([_steps_of(candidates).y, self._path_c[None]])
        row_weights = np.empty(len(rows))
        row_weights[:-1] = weights
        row_weights[-1] = c_1
        self.covariance *= decay
        self.covariance += (rows.T * row_weights) @ rows
        self._staleness += c_1 + self._constants.c_mu
        if self._staleness * self._free_dimension > 0.5:  # below 1, the negative weights cannot make C indefinite
            self._decompose()

    def _variances(self) -> Array:
        return self.covariance.diagonal()

    def _stretch(self, factors: Array) -> None:
        self.covariance *= np.outer(factors, factors)
        with one_thread:  # the constructor gets here too, and is not inside the limit that `tell` sets
            self._decompose()

    def _decompose(self) -> None:
        values, vectors = np.linalg.eigh(self.covariance)
        stds = np.ones(self._free_dimension)
        if values[-1] > _ILL_CONDITIONED * values[0] and self._revision > 1:
            # The cause may be no more than the parameters' units. The correlation matrix is free of them.
            variances = self._variances()
            np.fill_diagonal(self.covariance, np.maximum(variances, SMALLEST_VARIANCE_RATIO * variances.max()))
            stds = np.sqrt(self._variances())
            values, vectors = np.linalg.eigh(self.covariance / np.outer(stds, stds))
        shortfall = values[-1] / _WORST_CONDITION - values[0]
        if shortfall > 0:  # rounding must not make C indefinite
            self.covariance[np.diag_indices(self._free_dimension)] += shortfall * stds**2
            values += shortfall
        self._root = (vectors * np.sqrt(values)) @ vectors.T * stds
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
        # A redundant parameter and a valley that is too narrow to follow look alike, but an exact fit loses nothing.
        if self._condition > _ILL_CONDITIONED and not self._convergence.may_reach_zero():
            yield StallReason(
                f"ill-conditioned: the covariance has condition {self._condition:.0e}, so some combination of the "
                "parameters has almost no effect; fix a redundant one with equal bounds, or choose other parameters"
            )


def _steps_of(candidates: Candidates) -> _Steps:
    if not isinstance(candidates, _GaussianCandidates):
        raise UsageError("CMAES.update needs the candidates that CMAES.sample drew; call super().sample in your own")
    return candidates.steps
