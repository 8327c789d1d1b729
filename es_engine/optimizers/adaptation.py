"""What full and separable CMA-ES share: weights, evolution paths, and the step size. descents.py adds restarts.

Equation numbers are those of Hansen, "The CMA Evolution Strategy: A Tutorial" (arXiv:1604.00772).
"""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from es_engine.arrays import Array
from es_engine.optimizers.base import LARGEST_POPULATION, Optimizer, Start, allows_underflow
from es_engine.optimizers.candidates import Candidates
from es_engine.optimizers.convergence import SMALLEST_STD, Convergence
from es_engine.optimizers.options import forwards_options
from es_engine.optimizers.progress import neglected_parameters
from es_engine.optimizers.reasons import StallReason
from es_engine.optimizers.stale import SIGMA_SPEED, StaleSteps, path_factor
from es_engine.optimizers.start import small_population
from es_engine.storage import Tree
from es_engine.storage.records import Stored
from es_engine.validation import LARGEST
from es_native.ranking import by_ranking

SMALLEST_VARIANCE_RATIO = 1e-200  # of one parameter's variance to the largest, so that none reaches zero
_LARGEST_ORDINARY_POPULATION = 64  # up to here, the tutorial's damping keeps σ under control


@dataclass(frozen=True)
class StrategyParameters:
    """The constants that follow from the dimension and the population. Weights are in the order worst to best."""

    recombination: Array  # sums to 1 over the better half
    weights: Array  # the same, with negative weights on the worse half
    c_c: float  # the learning rate of C's evolution path
    c_1: float  # of the rank-one update
    c_mu: float  # of the rank-μ update
    c_sigma: float  # of σ's evolution path
    d_sigma: float  # the damping of σ's change
    c_path_factor: float = 1.0  # on the steps that enter each path. They differ from 1 only with overlap.
    sigma_path_factor: float = 1.0


class CovarianceAdaptation(Optimizer):
    """The base of full and separable CMA-ES.

    Candidates are centre + σy, with y = C^½ z for a standard normal z. A subclass holds the covariance C.
    The paths, y and C leave out the parameters that the bounds fix.
    """

    training_defaults: ClassVar[dict[str, Any]] = {"sigma": 0.1}
    _takes_each_std = True
    _folds_bounds = True
    stored: ClassVar[Stored] = {
        "_start": "_start",
        "_path_c": "_path_c",
        "_path_sigma": "_path_sigma",
        "_widest": "_largest_std",
        "_convergence": "_convergence",
        "first_stds": "_first_stds",
    }
    stored_if_set: ClassVar[Stored] = {"stale_steps": "_stale_steps"}

    @forwards_options
    @allows_underflow
    def __init__(self, x0: Start, **options: Any) -> None:
        super().__init__(x0, **options)
        self._check_size()
        self._start = self.centre.copy()
        self._constants = self._derive_constants()
        self._path_c = np.zeros(self._free_dimension)
        self._path_sigma = np.zeros(self._free_dimension)
        self._init_covariance()
        if isinstance(self._first_stds, np.ndarray):
            self._stretch(np.maximum(self._first_stds[self._free] / self.sigma, math.sqrt(SMALLEST_VARIANCE_RATIO)))
        self._keep_in_range()
        self._convergence = Convergence(self.centre[self._free], self.sigma)
        self._stale_steps = StaleSteps(self._overlap_lag) if self._overlap_lag else None

    def update(self, candidates: Candidates, scores: Array) -> None:
        if not self._convergence.record(scores, self._named_space):
            return
        candidates = self._with_plan(candidates)
        n = self._free_dimension
        c = self._constants
        recombination = by_ranking(scores, c.recombination)
        mu_eff = 1 / float(recombination @ recombination)  # from this generation's weights, which ties even out
        z, y = self._recombine(candidates, recombination)
        if self._stale_steps is not None:
            z = self._stale_steps.corrected(z, self.generation)
            y = self._correlated(z)
        self.centre[self._free] += self.sigma * y  # (42)

        self._path_sigma *= 1 - c.c_sigma
        self._path_sigma += math.sqrt(c.c_sigma * (2 - c.c_sigma) * mu_eff) * c.sigma_path_factor * z  # (43)
        expected_length = math.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n * n))  # of a standard normal vector
        relative_length = math.sqrt(self._path_sigma @ self._path_sigma) / expected_length
        self.sigma *= math.exp(min(1.0, c.c_sigma / c.d_sigma * (relative_length - 1)))  # (44)

        # A long path means that σ is far too small. Then h_σ is false, so that C does not grow in its place.
        warm_up = math.sqrt(1 - (1 - c.c_sigma) ** (2 * self._convergence.age))
        h_sigma = relative_length / warm_up < 1.4 + 2 / (n + 1)
        self._path_c *= 1 - c.c_c
        if h_sigma:
            self._path_c += math.sqrt(c.c_c * (2 - c.c_c) * mu_eff) * c.c_path_factor * y  # (45)

        weights = by_ranking(scores, c.weights)
        lost_variance = 0.0 if h_sigma else c.c_c * (2 - c.c_c)
        decay = 1 + c.c_1 * lost_variance - c.c_1 - c.c_mu * float(weights.sum())
        lengths = self._squared_lengths(candidates) + 1e-20
        np.divide(self._noise_dimension() * weights, lengths, out=weights, where=weights < 0)  # (46)
        self._adapt(candidates, decay, c.c_1, c.c_mu * weights)  # (47)
        self._keep_in_range()

    def load_state(self, tree: Tree) -> None:
        super().load_state({"first_stds": self._first_stds} | tree)  # release 0.1.0 lacks it
        self._constants = self._derive_constants()  # restarts may have changed the population

    @abstractmethod
    def _learning_rates(self, mu_eff: float) -> tuple[float, float, float]:
        """c_c, c_1 and c_μ."""

    @abstractmethod
    def _init_covariance(self) -> None:
        """Set C to the identity."""

    @abstractmethod
    def _recombine(self, candidates: Candidates, weights: Array) -> tuple[Array, Array]:
        """C^-½ Σwy and Σwy over the candidates."""

    @abstractmethod
    def _correlated(self, z: Array) -> Array:
        """C^½ z."""

    @abstractmethod
    def _squared_lengths(self, candidates: Candidates) -> Array:
        """‖z‖² of each candidate."""

    @abstractmethod
    def _adapt(self, candidates: Candidates, decay: float, c_1: float, weights: Array) -> None:
        """C = decay C + c_1 p pᵀ + Σw y yᵀ, for the path p."""

    @abstractmethod
    def _variances(self) -> Array:
        """The diagonal of C."""

    @abstractmethod
    def _stretch(self, factors: Array) -> None:
        """Multiply each coordinate of y by its factor."""

    def _noise_dimension(self) -> int:
        """The length of the z that `_squared_lengths` measures."""
        return self._free_dimension

    def _check_size(self) -> None:
        """Refuse a problem that is too large, before anything is allocated."""

    def _largest_population(self) -> int:
        return LARGEST_POPULATION

    def _default_population(self) -> int:
        return small_population(self._free_dimension)

    def _derive_constants(self) -> StrategyParameters:
        raw_weights = np.log((self.population + 1) / 2 / np.arange(self.population, 0, -1))  # (49)
        positive = raw_weights.clip(min=0)
        negative = raw_weights.clip(max=0)
        mu_eff = _effective_count(positive)
        c_c, c_1, c_mu = self._learning_rates(mu_eff)
        c_mu = min(c_mu, 1 - c_1)
        negative_total = min(
            1 + c_1 / c_mu,  # (50)
            1 + 2 * _effective_count(negative) / (mu_eff + 2),  # (51)
            (1 - c_1 - c_mu) / (self._noise_dimension() * c_mu),  # (52)
        )
        c_sigma, d_sigma = self._step_size_rates(mu_eff)
        recombination = positive / positive.sum()
        weights = recombination - negative_total * negative / negative.sum()
        if not self._overlap_lag:
            return StrategyParameters(recombination, weights, c_c, c_1, c_mu, c_sigma, d_sigma)
        factors = path_factor(self._overlap_lag, c_c), path_factor(self._overlap_lag, c_sigma)
        return StrategyParameters(recombination, weights, c_c, c_1, c_mu, c_sigma, d_sigma / SIGMA_SPEED, *factors)

    def _step_size_rates(self, mu_eff: float) -> tuple[float, float]:
        """c_σ and d_σ.

        The path of σ grows with √μ_eff, so in a large population a slight, steady drift of the centre makes it long.
        On a lopsided function, larger steps cause more of that drift, and σ runs away while the fitness gets worse.
        Large populations therefore get pycma's rates: a longer memory, and up to three times the damping.
        """
        n = self._free_dimension
        c_sigma = (mu_eff + 2) / (n + mu_eff + 5)
        drift = math.sqrt((mu_eff - 1) / (n + 1))
        if self.population > _LARGEST_ORDINARY_POPULATION and self._revision > 1:
            c_sigma = min(c_sigma, 0.5)
            drift *= max(1, 3 * (1 - 0.5 ** (n / 9)))
        return c_sigma, 1 + 2 * max(0, drift - 1) + c_sigma  # (55)

    def _stds(self) -> Array:
        """The standard deviation of each parameter, with 0 for a fixed one."""
        stds = np.zeros(self.dimension)
        stds[self._free] = self.sigma * np.sqrt(self._variances())
        return stds

    def _keep_in_range(self) -> None:
        """Stop the candidates from wrapping around the box, and σ and C from leaving the range of floats."""
        if self._named_space is not None and not self._is_fixed:
            self._fit_into(self._widths())
            if self._has_discrete:
                self._keep_margins()
        elif self.bounds is not None and not self._is_fixed:
            widths = self.bounds.width
            self._fit_into(widths[self._free] if widths.ndim else widths)
        variances = self._variances()
        largest_scale = math.sqrt(variances[variances.argmax()])  # argmax is faster than max on a short array
        if not 1e-10 < largest_scale < 1e10:  # move the scale from C into σ
            self._rescale(np.full(self._free_dimension, 1 / largest_scale))
            self.sigma *= largest_scale
            largest_scale = 1.0
        self.sigma = min(max(self.sigma, SMALLEST_STD), LARGEST / largest_scale)
        self._largest_std = self.sigma * largest_scale

    def _fit_into(self, widths: Array) -> None:
        """Shrink each std to a third of the box's width: through σ as far as all need it, then through C."""
        excess = 3 * self.sigma * np.sqrt(self._variances()) / widths
        common_excess = max(1.0, float(excess.min()))
        self.sigma /= common_excess
        if excess.max() > common_excess:
            self._rescale(1 / np.maximum(1, excess / common_excess))

    def _keep_margins(self) -> None:
        shortfalls = self._least_stds() / self._stds()
        if shortfalls.max() > 1:
            self._rescale(np.maximum(1, shortfalls))

    def _rescale(self, factors: Array) -> None:
        self._path_c *= factors
        self._stretch(factors)

    def _x0(self) -> Array:
        x0 = self._start.copy()
        if self.bounds is not None:
            self.bounds.fold(x0)
        return x0

    def _neglected_parameters(self) -> Array:
        if self._named_space is not None:  # Its coordinates have one scale.
            return np.zeros(0, int)
        return neglected_parameters(self._x0(), self._confined_centre(), self._first_stds, self._stds())

    def _qualified(self, reasons: list[str]) -> list[str]:
        reasons = super()._qualified(reasons)
        neglected = self._neglected_parameters()
        if len(neglected) and not self._convergence.may_reach_zero():  # an exact fit has neglected nothing
            doubt = f"scales: the steps of parameter {neglected[0]} may have been too small to matter"
            reasons.append(StallReason(f"{doubt}; give a sigma for each parameter"))
        return reasons

    def _stop_reasons(self) -> Iterator[str]:
        yield from super()._stop_reasons()
        if self._named_space is None:
            yield from self._convergence.reasons(
                self.centre[self._free], self._largest_std, lambda: self._stds()[self._free]
            )
        else:
            yield from self._convergence.reasons_in_space(self.centre, self._stds(), self._named_space)


def _effective_count(weights: Array) -> float:
    """μ_eff: the number of equal weights that would average noise away as well as these do."""
    return float(weights.sum() ** 2 / (weights**2).sum())
