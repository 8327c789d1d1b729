"""What full and separable CMA-ES share: weights, evolution paths, the step size and restarts.

Equation numbers are those of Hansen, "The CMA Evolution Strategy: A Tutorial" (arXiv:1604.00772).
"""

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
from es_engine.optimizers.convergence import SMALLEST, Convergence, came_to_rest
from es_engine.storage import Tree
from es_engine.validation import LARGEST
from es_native.ranking import by_ranking


@dataclass(frozen=True)
class Constants:
    """What follows from the dimension and the population. Weights run from the worst candidate to the best."""

    recombination: Array  # sums to 1 over the better half
    weights: Array  # the same, with negative weights on the worse half
    c_c: float
    c_1: float
    c_mu: float
    c_sigma: float
    d_sigma: float


class CovarianceAdaptation(Optimizer):
    """Candidates are centre + σy, with y = C^½ z for a standard normal z. A subclass holds C."""

    training_defaults: ClassVar[dict[str, Any]] = {"sigma": 0.1}
    saved: ClassVar[tuple[str, ...]] = ("restarted", "_start", "_path_c", "_path_sigma", "_widest", "_convergence")

    def __init__(self, x0: ArrayLike, *, restarts: int = 0, **options: Any) -> None:
        super().__init__(x0, **options)
        self._check_size()
        self.restarts = validation.whole("restarts", restarts, 0, 10**9)
        self.restarted = 0
        self._start = self.centre if self.bounds is None else self.bounds.unfold(self.centre)
        self._first_sigma = self.sigma
        self._begin()

    def update(self, candidates: Candidates, scores: Array) -> None:
        if not self._convergence.record(scores):
            return
        n, c = self.dimension, self._constants
        recombination = by_ranking(scores, c.recombination)
        mu_eff = 1 / float(recombination @ recombination)  # from this generation's weights, which ties even out
        z, y = self._recombine(recombination)
        self.centre += self.sigma * y  # (42)

        self._path_sigma *= 1 - c.c_sigma
        self._path_sigma += math.sqrt(c.c_sigma * (2 - c.c_sigma) * mu_eff) * z  # (43)
        length = math.sqrt(self._path_sigma @ self._path_sigma) / (math.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n * n)))
        self.sigma *= math.exp(min(1.0, c.c_sigma / c.d_sigma * (length - 1)))  # (44)

        # h_σ: while σ is far too small, the path would stretch C for no good reason.
        steady = length / math.sqrt(1 - (1 - c.c_sigma) ** (2 * self._convergence.age)) < 1.4 + 2 / (n + 1)
        self._path_c *= 1 - c.c_c
        if steady:
            self._path_c += math.sqrt(c.c_c * (2 - c.c_c) * mu_eff) * y  # (45)

        weights = by_ranking(scores, c.weights)
        lost = 0.0 if steady else c.c_c * (2 - c.c_c)
        decay = 1 + c.c_1 * lost - c.c_1 - c.c_mu * float(weights.sum())
        np.divide(n * weights, self._squared_lengths() + 1e-20, out=weights, where=weights < 0)  # (46)
        self._adapt(decay, c.c_1, c.c_mu * weights)  # (47)
        self._keep_in_range()

    def load_state(self, tree: Tree) -> None:
        super().load_state(tree)
        self._constants = self._derive_constants()

    @abstractmethod
    def _learning_rates(self, mu_eff: float) -> tuple[float, float, float]:
        """c_c, c_1 and c_μ."""

    @abstractmethod
    def _reset_covariance(self) -> None:
        """C = I."""

    @abstractmethod
    def _recombine(self, weights: Array) -> tuple[Array, Array]:
        """C^-½ Σwy and Σwy over this generation."""

    @abstractmethod
    def _squared_lengths(self) -> Array:
        """‖z‖² of each candidate."""

    @abstractmethod
    def _adapt(self, decay: float, c_1: float, weights: Array) -> None:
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

    def _derive_constants(self) -> Constants:
        n = self.dimension
        raw = np.log((self.population + 1) / 2 / np.arange(self.population, 0, -1))  # (49)
        good, bad = raw.clip(min=0), raw.clip(max=0)
        mu_eff, mu_eff_bad = (float(part.sum() ** 2 / (part**2).sum()) for part in (good, bad))
        c_c, c_1, c_mu = self._learning_rates(mu_eff)
        c_mu = min(c_mu, 1 - c_1)
        negative = min(1 + c_1 / c_mu, 1 + 2 * mu_eff_bad / (mu_eff + 2), (1 - c_1 - c_mu) / (n * c_mu))  # (50)-(52)
        c_sigma = (mu_eff + 2) / (n + mu_eff + 5)
        d_sigma = 1 + 2 * max(0, math.sqrt((mu_eff - 1) / (n + 1)) - 1) + c_sigma  # (55)
        recombination = good / good.sum()
        return Constants(recombination, recombination - negative * bad / bad.sum(), c_c, c_1, c_mu, c_sigma, d_sigma)

    def _begin(self) -> None:
        """Start a descent from x0."""
        self.centre = self._start.copy()
        self.sigma = self._first_sigma
        self._constants = self._derive_constants()
        self._path_c = np.zeros(self.dimension)
        self._path_sigma = np.zeros(self.dimension)
        self._flat = 0
        self._reset_covariance()
        self._keep_in_range()
        self._convergence = Convergence(self.dimension, self.sigma)

    def _keep_in_range(self) -> None:
        """Stop the candidates from wrapping around the box, and σ and C from leaving the range of floats."""
        if self.bounds is not None:
            excess = 3 * self.sigma * np.sqrt(self._variances()) / self.bounds.width
            self.sigma /= (common := max(1.0, float(excess.min())))
            if excess.max() > common:
                self._rescale(1 / np.maximum(1, excess / common))
        variances = self._variances()
        widest = math.sqrt(variances[variances.argmax()])
        if not 1e-10 < widest < 1e10:
            self._rescale(np.full(self.dimension, 1 / widest))
            self.sigma, widest = self.sigma * widest, 1.0
        self.sigma = min(max(self.sigma, SMALLEST), LARGEST / widest)
        self._widest = self.sigma * widest  # the candidates' largest standard deviation

    def _rescale(self, factors: Array) -> None:
        self._path_c *= factors
        self._stretch(factors)

    def _confinement(self) -> Callable[[Array], None] | None:
        return None if self.bounds is None else self.bounds.fold

    def _keep_centre_inside(self) -> None:
        """The centre moves freely, and `mean` is its image in the box."""

    def _end_generation(self) -> None:
        super()._end_generation()
        if self.restarted < self.restarts and came_to_rest(self.stop()):  # IPOP (Auger and Hansen 2005)
            self.restarted += 1
            self.population = min(2 * self.population, self._largest_population())
            self._begin()

    def _stop_reasons(self) -> Iterator[str]:
        yield from super()._stop_reasons()
        yield from self._convergence.reasons(self._widest)
