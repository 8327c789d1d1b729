"""Policy gradients with parameter-based exploration."""

from typing import Any, ClassVar

import numpy as np

from es_engine import validation
from es_engine.arrays import Array
from es_engine.optimizers.base import Start, StoredClass
from es_engine.optimizers.candidates import Candidates
from es_engine.optimizers.gradient import GradientOptimizer
from es_engine.optimizers.options import forwards_options
from es_engine.storage.records import Stored
from es_engine.validation import LARGEST


class PGPE(GradientOptimizer):
    """PGPE (Sehnke et al. 2010) with ClipUp (Toklu, Liskowski and Srivastava 2020).

    Each parameter has a standard deviation of its own in `sigmas`; `sigma` is their mean.
    """

    training_defaults: ClassVar[dict[str, Any]] = {"population": 64, "sigma": 0.05}
    can_overlap = True
    stored_as = StoredClass("es_engine.optimizers.pgpe", "PGPE")
    stored: ClassVar[Stored] = {"sigmas": "sigmas"}

    @forwards_options
    def __init__(
        self,
        x0: Start,
        *,
        step_rule: str = "clipup",
        sigma_learning_rate: float = 0.1,
        sigma_max_change: float = 0.2,
        **options: Any,
    ) -> None:
        super().__init__(x0, step_rule=step_rule, **options)
        self.sigma_learning_rate = validation.between("sigma_learning_rate", sigma_learning_rate, 0, LARGEST)
        self.sigma_max_change = validation.between("sigma_max_change", sigma_max_change, 0, 0.99)
        self.sigmas = np.full(self.dimension, self.sigma)

    def update(self, candidates: Candidates, scores: Array) -> None:
        utilities = self._shape(scores)
        plus, minus = utilities[0::2], utilities[1::2]
        gradient = self.sigmas * self._weighted_sum(candidates, (plus - minus) / len(utilities))  # mean of δ(u⁺ - u⁻)/2
        self._ascend(gradient)

        # With δ = σε, the mean of b(δ² - σ²)/σ is σ times the mean of bε², because the advantages b sum to zero.
        pair_means = (plus + minus) / 2
        if self.sigma_learning_rate and pair_means.min() < pair_means.max():
            advantages = pair_means - pair_means.mean()
            sigma_gradient = self._weighted_sum(candidates, advantages / len(advantages), squared=True)
            change = self.sigma_learning_rate * sigma_gradient
            self.sigmas *= 1 + change.clip(-self.sigma_max_change, self.sigma_max_change)
            self.sigma = self._clip_sigmas(self.sigmas)

    def _default_learning_rate(self, step_rule: str) -> float:
        return 1.0 if step_rule == "sgd" else super()._default_learning_rate(step_rule)  # the gradient holds σ already

    def _scale(self) -> Array:
        return self.sigmas
