"""OpenAI-ES."""

from typing import Any, ClassVar

from numpy.typing import ArrayLike

from es_engine.arrays import Array
from es_engine.optimizers.candidates import Candidates
from es_engine.optimizers.gradient import GradientOptimizer


class OpenAIES(GradientOptimizer):
    """The evolution strategy of Salimans, Ho, Chen, Sidor and Sutskever (2017): centred ranks, then Adam."""

    training_defaults: ClassVar[dict[str, Any]] = {
        "population": 128,
        "sigma": 0.05,
        "learning_rate": 0.02,
        "weight_decay": 0.005,
    }
    default_policy = "mlp:32,32"

    def __init__(self, x0: ArrayLike, *, sigma_final: float | None = None, **options: Any) -> None:
        super().__init__(x0, **options)
        self._schedule("sigma", sigma_final)

    def update(self, candidates: Candidates, scores: Array) -> None:
        self._follow(self._shape(scores))

    def _follow(self, utilities: Array) -> None:
        """g = Σ(u⁺ - u⁻)ε / 2N. As in the authors' experiments, it is not divided by σ."""
        self._ascend(self._weighted_sum((utilities[0::2] - utilities[1::2]) / len(utilities)))
