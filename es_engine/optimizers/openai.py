"""OpenAI-ES."""

from typing import Any, ClassVar

from es_engine.arrays import Array
from es_engine.optimizers.base import Start, StoredClass
from es_engine.optimizers.candidates import Candidates
from es_engine.optimizers.gradient import GradientOptimizer
from es_engine.optimizers.options import forwards_options


class OpenAIES(GradientOptimizer):
    """The evolution strategy of Salimans, Ho, Chen, Sidor and Sutskever (2017): centred ranks, then Adam."""

    training_defaults: ClassVar[dict[str, Any]] = {
        "population": 128,
        "sigma": 0.05,
        "learning_rate": 0.02,
        "weight_decay": 0.005,
    }
    can_overlap = True
    default_policy = "mlp:32,32"
    stored_as = StoredClass("es_engine.optimizers.openai", "OpenAIES")

    @forwards_options
    def __init__(self, x0: Start, *, sigma_final: float | None = None, **options: Any) -> None:
        super().__init__(x0, **options)
        self._add_schedule("sigma", sigma_final)

    def update(self, candidates: Candidates, scores: Array) -> None:
        self._follow(candidates, self._shape(scores))

    def _follow(self, candidates: Candidates, utilities: Array) -> None:
        """g = Σ(u⁺ - u⁻)ε / 2N. As in the authors' experiments, it is not divided by σ."""
        plus, minus = utilities[0::2], utilities[1::2]
        gradient = self._weighted_sum(candidates, (plus - minus) / len(utilities))
        self._ascend(gradient)
