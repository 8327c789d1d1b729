"""Augmented random search."""

from typing import Any, ClassVar

import numpy as np

from es_engine import validation
from es_engine.arrays import Array
from es_engine.optimizers.base import Start, StoredClass
from es_engine.optimizers.candidates import Candidates
from es_engine.optimizers.gradient import GradientOptimizer
from es_engine.optimizers.options import forwards_options


class ARS(GradientOptimizer):
    """Augmented random search (Mania, Guy and Recht 2018, algorithm 2), over the `top` best directions.

    This is V1. V2 is the same update on a policy that filters its observations.
    """

    training_defaults: ClassVar[dict[str, Any]] = {"population": 32, "sigma": 0.03, "learning_rate": 0.02}
    can_overlap = True
    stored_as = StoredClass("es_engine.optimizers.ars", "ARS")

    @forwards_options
    def __init__(
        self,
        x0: Start,
        *,
        top: int | None = None,
        sigma_final: float | None = None,
        shaping: str = "zscore",
        step_rule: str = "sgd",
        momentum: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(x0, shaping=shaping, step_rule=step_rule, momentum=momentum, **options)
        directions = self.population // 2
        if top is None:
            top = (directions + 1) // 2
        self.top = validation.whole(f"top (of the {directions} directions in this population)", top, 1, directions)
        self._record_options(top=self.top)
        self._add_schedule("sigma", sigma_final)

    def update(self, candidates: Candidates, scores: Array) -> None:
        """θ += α / (b σ_R) Σ(r⁺ - r⁻)ε. The difference of two z-scores is (r⁺ - r⁻) / σ_R."""
        pairs = scores.reshape(-1, 2)  # plus, then minus
        top = self.top * len(scores) // self.population  # a grown population keeps the same fraction
        best = np.argsort(-pairs.max(axis=1), kind="stable")[:top]
        utilities = self._shape(pairs[best].ravel())
        weights = np.zeros(len(pairs))
        weights[best] = (utilities[0::2] - utilities[1::2]) / top
        self._ascend(self._weighted_sum(candidates, weights))

    def _default_learning_rate(self, step_rule: str) -> float:
        return self.sigma / 4 if step_rule == "sgd" else super()._default_learning_rate(step_rule)
