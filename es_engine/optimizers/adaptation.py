"""What full and separable CMA-ES share: weights, evolution paths, the step size and restarts.

Equation numbers are those of Hansen, "The CMA Evolution Strategy: A Tutorial" (arXiv:1604.00772).
"""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from es_engine import validation
from es_engine.arrays import Array
from es_engine.optimizers.base import LARGEST_POPULATION, Optimizer
from es_engine.optimizers.candidates import Candidates
from es_engine.optimizers.convergence import SMALLEST_STD, Convergence, came_to_rest
from es_engine.optimizers.options import forwards_options
from es_engine.optimizers.restarts import restart
from es_engine.storage import Tree
from es_engine.storage.records import Stored
from es_engine.validation import LARGEST
from es_native.ranking import by_ranking

# IPOP keeps these stored attributes. The others belong to one descent, and take their first values again.
_OUTLAST_A_RESTART = {
    "generation",
    "evaluations",
    "best_fitness",
    "_best",
    "_failed_generations",
    "restarted",
    "_start",
}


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


class CovarianceAdaptation(Optimizer):
    """The base of full and separable CMA-ES.

    Candidates are centre + σy, with y = C^½ z for a standard normal z. A subclass holds the covariance C.
    """

    training_defaults: ClassVar[dict[str, Any]] = {"sigma": 0.1}
    stored: ClassVar[Stored] = {
        "restarted": "restarted",
        "_start": "_start",
        "_path_c": "_path_c",
        "_path_sigma": "_path_sigma",
        "_widest": "_largest_std",
        "_convergence": "_convergence",
    }

    @forwards_options
    def __init__(self, x0: ArrayLike, *, restarts: int = 0, **options: Any) -> None:
        super().__init__(x0, **options)
        self._check_size()
        self.restarts = validation.whole("restarts", restarts, 0, 10**9)
        self.restarted = 0
        if self.bounds is not None:  # the search runs in unbounded space, and `fold` maps that onto the box
            self.centre = self.bounds.unfold(self.centre)
        self._start = self.centre.copy()
        self._first_sigma = self.sigma
        self._constants = self._derive_constants()
        self._path_c = np.zeros(self.dimension)
        self._path_sigma = np.zeros(self.dimension)
        self._init_covariance()
        self._keep_in_range()
        self._convergence = Convergence(self.dimension, self.sigma)

    def update(self, candidates: Candidates, scores: Array) -> None:
        if not self._convergence.record(scores):
            return
        candidates = self._with_plan(candidates)
        n = self.dimension
        c = self._constants
        recombination = by_ranking(scores, c.recombination)
        mu_eff = 1 / float(recombination @ recombination)  # from this generation's weights, which ties even out
        z, y = self._recombine(candidates, recombination)
        self.centre += self.sigma * y  # (42)

        self._path_sigma *= 1 - c.c_sigma
        self._path_sigma += math.sqrt(c.c_sigma * (2 - c.c_sigma) * mu_eff) * z  # (43)
        expected_length = math.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n * n))  # of a standard normal vector
        relative_length = math.sqrt(self._path_sigma @ self._path_sigma) / expected_length
        self.sigma *= math.exp(min(1.0, c.c_sigma / c.d_sigma * (relative_length - 1)))  # (44)

        # A long path means that σ is far too small. Then h_σ is false, so that C does not grow in its place.
        warm_up = math.sqrt(1 - (1 - c.c_sigma) ** (2 * self._convergence.age))
        h_sigma = relative_length / warm_up < 1.4 + 2 / (n + 1)
        self._path_c *= 1 - c.c_c
        if h_sigma:
            self._path_c += math.sqrt(c.c_c * (2 - c.c_c) * mu_eff) * y  # (45)

        weights = by_ranking(scores, c.weights)
        lost_variance = 0.0 if h_sigma else c.c_c * (2 - c.c_c)
        decay = 1 + c.c_1 * lost_variance - c.c_1 - c.c_mu * float(weights.sum())
        np.divide(n * weights, self._squared_lengths(candidates) + 1e-20, out=weights, where=weights < 0)  # (46)
        self._adapt(candidates, decay, c.c_1, c.c_mu * weights)  # (47)
        self._keep_in_range()

    def load_state(self, tree: Tree) -> None:
        super().load_state(tree)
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

    def _check_size(self) -> None:
        """Refuse a problem that is too large, before anything is allocated."""

    def _largest_population(self) -> int:
        return LARGEST_POPULATION

    def _default_population(self) -> int:
        return 4 + int(3 * math.log(self.dimension))  # (48)

    def _derive_constants(self) -> StrategyParameters:
        n = self.dimension
        raw_weights = np.log((self.population + 1) / 2 / np.arange(self.population, 0, -1))  # (49)
        positive = raw_weights.clip(min=0)
        negative = raw_weights.clip(max=0)
        mu_eff = _effective_count(positive)
        c_c, c_1, c_mu = self._learning_rates(mu_eff)
        c_mu = min(c_mu, 1 - c_1)
        negative_total = min(
            1 + c_1 / c_mu,  # (50)
            1 + 2 * _effective_count(negative) / (mu_eff + 2),  # (51)
            (1 - c_1 - c_mu) / (n * c_mu),  # (52)
        )
        c_sigma = (mu_eff + 2) / (n + mu_eff + 5)
        d_sigma = 1 + 2 * max(0, math.sqrt((mu_eff - 1) / (n + 1)) - 1) + c_sigma  # (55)
        recombination = positive / positive.sum()
        weights = recombination - negative_total * negative / negative.sum()
        return StrategyParameters(recombination, weights, c_c, c_1, c_mu, c_sigma, d_sigma)

    def _keep_in_range(self) -> None:
        """Stop the candidates from wrapping around the box, and σ and C from leaving the range of floats."""
        if self.bounds is not None:
            self._fit_into(self.bounds.width)
        variances = self._variances()
        largest_scale = math.sqrt(variances[variances.argmax()])  # argmax is faster than max on a short array
        if not 1e-10 < largest_scale < 1e10:  # move the scale from C into σ
            self._rescale(np.full(self.dimension, 1 / largest_scale))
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

    def _rescale(self, factors: Array) -> None:
        self._path_c *= factors
        self._stretch(factors)

    def _confinement(self) -> Callable[[Array], None] | None:
        return None if self.bounds is None else self.bounds.fold

    def _keep_centre_inside(self) -> None:
        """The centre moves freely, and `mean` is its image in the box."""

    def _end_generation(self) -> None:
        super()._end_generation()
        if self.restarted < self.restarts and came_to_rest(self.stop()):
            self._restart_with_larger_population()

    def _restart_with_larger_population(self) -> None:
        """IPOP (Auger and Hansen 2005): begin again from x0, with twice the population.

        The constructor of a user's subclass does not run again, and all of that subclass's attributes are kept.
        """
        constructor = functools.partial(
            CovarianceAdaptation.__init__,
            sigma=self._first_sigma,
            population=min(2 * self.population, self._largest_population()),
            bounds=None if self.bounds is None else (self.bounds.lower, self.bounds.upper),
        )
        of_this_descent = {"_constants", *self._declared_as_stored().values()} - _OUTLAST_A_RESTART
        keep = vars(self).keys() - of_this_descent
        # A saved state holds `_start` and not x0, so the constructor gets only the length and the type of x0.
        restart(self, np.zeros(self.dimension, self.dtype), self.seed, keep, constructor)
        self.centre = self._start.copy()
        self.restarted += 1

    def _stop_reasons(self) -> Iterator[str]:
        yield from super()._stop_reasons()
        yield from self._convergence.reasons(self._largest_std)


def _effective_count(weights: Array) -> float:
    """μ_eff: the number of equal weights that would average noise away as well as these do."""
    return float(weights.sum() ** 2 / (weights**2).sum())
