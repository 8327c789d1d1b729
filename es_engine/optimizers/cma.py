"""CMA-ES with a full covariance matrix."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from es_engine import validation
from es_engine.arrays import Array
from es_engine.cluster import one_thread
from es_engine.errors import UsageError
from es_engine.optimizers.adaptation import SMALLEST_VARIANCE_RATIO
from es_engine.optimizers.base import Start, StoredClass
from es_engine.optimizers.bipop import Bipop
from es_engine.optimizers.candidates import Candidates, MatrixPlan, Plan
from es_engine.optimizers.descents import RestartingAdaptation
from es_engine.optimizers.learning_rates import CENTRE_SMOOTHING, COVARIANCE_SMOOTHING, AdaptiveRate
from es_engine.optimizers.options import forwards_options
from es_engine.optimizers.reasons import StallReason
from es_engine.storage import Tree
from es_engine.storage.records import Stored

LARGEST_DIMENSION = 4096  # C and its root then take 270 MB, and a decomposition some seconds
_LARGEST_MATRIX = 1 << 25  # population × parameters
_WORST_CONDITION = 1e15
_ILL_CONDITIONED = _WORST_CONDITION / 10


class _Steps(NamedTuple):
    """The random part of the candidates centre + σy. Both have the shape (population, free parameters)."""

    z: Array  # standard normal
    y: Array  # C^½ z


class _Distribution(NamedTuple):
    """That of the candidates, at one moment."""

    centre: Array
    sigma: float
    covariance: Array
    root: Array


class _GaussianCandidates(Candidates):
    """Candidates with the steps that made them. The steps stay outside the plan, which is sent to the workers."""

    def __init__(self, plan: Plan, steps: _Steps) -> None:
        super().__init__(plan)
        self.steps = steps


class CMAES(RestartingAdaptation):
    """The covariance matrix adaptation evolution strategy, with the active update (Hansen 2016)."""

    stored_as = StoredClass("es_engine.optimizers.cma", "CMAES")
    stored: ClassVar[Stored] = {
        "covariance": "covariance",
        "_root": "_root",
        "_staleness": "_staleness",
        "_condition": "_condition",
    }
    stored_if_set: ClassVar[Stored] = {"centre_rate": "_centre_rate", "covariance_rate": "_covariance_rate"}
    can_overlap = True
    can_inject = True
    covariance: Array
    _sampled_steps: list[_Steps] | None = None  # a list only while `_draw` runs

    @forwards_options
    def __init__(self, x0: Start, *, adapt_learning_rates: bool = False, **options: Any) -> None:
        super().__init__(x0, **options)
        self._centre_rate: AdaptiveRate | None = None
        self._covariance_rate: AdaptiveRate | None = None
        if validation.flag("adapt_learning_rates", adapt_learning_rates):
            self._begin_rates()
        else:
            self._record_options(adapt_learning_rates=None)  # left out, as in the files of release 0.1.0

    def update(self, candidates: Candidates, scores: Array) -> None:
        if self._centre_rate is None:
            super().update(candidates, scores)
            return
        before = _Distribution(self.centre.copy(), self.sigma, self.covariance.copy(), self._root.copy())
        super().update(candidates, scores)
        if scores.min() < scores.max():
            self._shorten_update(before)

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

    def _with_injected(self, candidates: Candidates, vectors: Array) -> Candidates:
        """The update takes an injected point as a step that is no longer than a usual one (Hansen 2011)."""
        n = self._free_dimension
        unfolded = vectors if self.bounds is None else self.bounds.unfold(vectors)
        y = (unfolded - self.centre)[:, self._free] / self.sigma
        z = np.linalg.solve(self._root.T, y.T).T
        longest = math.sqrt(n) + 2 * n / (n + 2)
        factors = longest / np.maximum(longest, np.linalg.norm(z, axis=1, keepdims=True))
        steps = _steps_of(candidates)
        steps.z[: len(z)] = factors * z
        steps.y[: len(y)] = factors * y
        matrix = np.asarray(candidates)
        matrix[: len(vectors)] = vectors
        return _GaussianCandidates(MatrixPlan(matrix), steps)

    def _candidates_tree(self, candidates: Candidates) -> Tree:
        return super()._candidates_tree(candidates) | _steps_of(candidates)._asdict()

    def _candidates_from(self, tree: Tree) -> Candidates:
        return _GaussianCandidates(MatrixPlan(tree["matrix"]), _Steps(tree["z"], tree["y"]))

    def _begin_rates(self) -> None:
        self._centre_rate = AdaptiveRate(self._free_dimension, CENTRE_SMOOTHING)
        self._covariance_rate = AdaptiveRate(self._free_dimension**2, COVARIANCE_SMOOTHING)

    def _begin_descent(self, centre: Array, stds: float | Array, population: int) -> None:
        super()._begin_descent(centre, stds, population)
        if self._centre_rate is not None:
            self._begin_rates()

    def _is_not_worth_finishing(self, bipop: Bipop) -> bool:
        return self._centre_rate is None and super()._is_not_worth_finishing(bipop)  # Adapted rates are slow by design.

    def _shorten_update(self, before: _Distribution) -> None:
        """Keep only a part of the update that began at `before`, as learning-rate adaptation says."""
        assert self._centre_rate is not None
        assert self._covariance_rate is not None
        whitening = np.linalg.inv(before.root)
        step = self.centre - before.centre
        change = (self.sigma / before.sigma) ** 2 * self.covariance - before.covariance  # of σ²C, over the old σ²
        old_rate = self._centre_rate.rate
        self._centre_rate.adapt(step[self._free] @ whitening / before.sigma)
        self._covariance_rate.adapt((whitening.T @ change @ whitening).ravel() / math.sqrt(2))

        self.centre = before.centre + self._centre_rate.rate * step
        covariance = before.covariance + self._covariance_rate.rate * change
        scale = math.exp(np.linalg.slogdet(covariance).logabsdet / (2 * self._free_dimension))
        self.covariance = covariance / scale**2
        self.sigma = before.sigma * scale * old_rate / self._centre_rate.rate  # so that the steps keep their length
        self._decompose()
        self._keep_in_range()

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

    def _correlated(self, z: Array) -> Array:
        y: Array = z @ self._root
        return y

    def _squared_lengths(self, candidates: Candidates) -> Array:
        z = _steps_of(candidates).z
        lengths: Array = np.vecdot(z, z)
        return lengths

    def _adapt(self, candidates: Candidates, decay: float, c_1: float, weights: Array) -> None:
        # The path joins the steps as one more row, so that one matrix product makes both updates.
        steps = _steps_of(candidates)
        y = self._correlated(steps.z) if self._overlap_lag else steps.y  # C has changed since stale steps were drawn
        rows = np.concatenate([y, self._path_c[None]])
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
        if (
            self._named_space is not None
        ):  # The margins do this in most generations, and the stretched root is a root too.
            self._root = self._root * factors
            return
        with one_thread:  # the constructor gets here too, and is not inside the limit that `tell` sets
            self._decompose()

    def _decompose(self) -> None:
        """The correlation matrix is free of the parameters' units, and of the margins of a space's integers."""
        needs_correlations = self._named_space is not None
        if not needs_correlations:
            values, vectors = np.linalg.eigh(self.covariance)
            needs_correlations = values[-1] > _ILL_CONDITIONED * values[0] and self._revision > 1
        stds = np.ones(self._free_dimension)
        if needs_correlations:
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
        remedy = "use LMMAES (algorithm 'lm-ma-es'), or the separable form, SepCMAES (algorithm 'sep-cma')"
        if self.dimension > LARGEST_DIMENSION:
            raise UsageError(
                f"full CMA-ES takes at most {LARGEST_DIMENSION:,} parameters, got {self.dimension:,}, whose "
                f"covariance matrix alone would take {8 * self.dimension**2 / 1e9:,.1f} GB; {remedy}"
            )
        if self.population > self._largest_population():
            raise UsageError(
                f"population must be at most {self._largest_population():,} for full CMA-ES on {self.dimension:,} "
                f"parameters, got {self.population:,}; lower it, or {remedy}"
            )

    def _stop_reasons(self) -> Iterator[str]:
        for reason in super()._stop_reasons():
            # Small learning rates make the gain too slow for the test of stagnation to see through the noise.
            if self._centre_rate is None or not reason.startswith("stagnation"):
                yield reason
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
