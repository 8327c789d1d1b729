"""Separable natural evolution strategies."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from es_engine import validation
from es_engine.arrays import Array
from es_engine.optimizers.base import Start, StoredClass
from es_engine.optimizers.candidates import Candidates
from es_engine.optimizers.convergence import Convergence
from es_engine.optimizers.options import forwards_options
from es_engine.optimizers.shaping import SHAPINGS
from es_engine.optimizers.stale import StaleSteps
from es_engine.optimizers.start import small_population
from es_engine.optimizers.table import TableOptimizer
from es_engine.storage.records import Stored
from es_native.ranking import by_ranking


def _utilities(scores: Array) -> Array:
    """The paper's utilities: max(0, ln(λ/2 + 1) - ln k) for the k-th best, normalised to a sum of 1, minus 1/λ.

    They are multiplied by λ here, because `update` divides every shaping by λ.
    """
    count = len(scores)
    weights = np.maximum(0, math.log(count / 2 + 1) - np.log(np.arange(count, 0, -1)))
    return by_ranking(scores, weights * (count / weights.sum()) - 1)


_SHAPINGS = {"utilities": _utilities, **SHAPINGS}


class SNES(TableOptimizer):
    """Separable NES (Schaul, Glasmachers and Schmidhuber 2011).

    Each parameter has a standard deviation of its own in `sigmas`; `sigma` is their mean.
    With `mirrored`, the candidates come in opposite pairs, which cancels much of the noise in a return.
    """

    training_defaults: ClassVar[dict[str, Any]] = {"population": 32, "sigma": 0.1}
    can_overlap = True
    can_grow = True
    _takes_each_std = True
    stored_as = StoredClass("es_engine.optimizers.snes", "SNES")
    stored: ClassVar[Stored] = {"sigmas": "sigmas", "_convergence": "_convergence"}
    stored_if_set: ClassVar[Stored] = {"stale_steps": "_stale_steps"}

    @forwards_options
    def __init__(
        self,
        x0: Start,
        *,
        learning_rate: float = 1.0,
        sigma_learning_rate: float | None = None,
        shaping: str = "utilities",
        mirrored: bool = False,
        **options: Any,
    ) -> None:
        self.mirrored = validation.flag("mirrored", mirrored)
        super().__init__(x0, **options)
        if sigma_learning_rate is None:
            sigma_learning_rate = (3 + math.log(self._free_dimension)) / (5 * math.sqrt(self._free_dimension))
        self.learning_rate = validation.positive("learning_rate", learning_rate)
        self.sigma_learning_rate = validation.between("sigma_learning_rate", sigma_learning_rate, 0, validation.LARGEST)
        self._shape = _SHAPINGS[validation.choice("shaping", shaping, _SHAPINGS)]
        self._record_options(sigma_learning_rate=self.sigma_learning_rate)
        self._record_options(mirrored=self.mirrored or None)  # left out if false, as in the files of release 0.1.0
        self.sigmas = np.full(self.dimension, self._first_stds)
        self._convergence = Convergence(self.centre[self._free], self.sigma)
        # Fixed stds cannot make up for the shorter steps of the correction. They suit steps that are short anyway.
        self._stale_steps = StaleSteps(self._overlap_lag) if self._overlap_lag and self.sigma_learning_rate else None
        if np.ndim(self._first_stds):
            self.sigma = float(self.sigmas.mean())

    def update(self, candidates: Candidates, scores: Array) -> None:
        if not self._convergence.record(scores, self._named_space):
            return
        utilities = self._shape(scores)
        weights = (utilities - utilities.mean()) / len(scores)
        centre_weights = weights
        sigma_weights = weights
        if self.mirrored:  # a pair has ε and -ε, which have the same square
            centre_weights = weights[0::2] - weights[1::2]
            sigma_weights = weights[0::2] + weights[1::2]
        step = self._weighted_sum(candidates, centre_weights)
        if self._stale_steps is not None:
            step = self._stale_steps.corrected(step, self.generation)
        self.centre += self.learning_rate * self.sigmas * step
        gradient = self._weighted_sum(candidates, sigma_weights, squared=True)  # Σu(ε² - 1), as the u sum to zero
        log_change = self.sigma_learning_rate / 2 * gradient
        self.sigmas *= np.exp(log_change.clip(-10, 10))  # without the clip, raw fitness could overflow
        self.sigma = self._clip_sigmas(self.sigmas)

    def _default_population(self) -> int:
        population = small_population(self._free_dimension)
        return population + population % 2 if self.mirrored else population

    def _scale(self) -> Array:
        return self.sigmas

    def _stop_reasons(self) -> Iterator[str]:
        yield from super()._stop_reasons()
        yield from self._convergence.reasons_for_stds(self.centre, self.sigmas, self._free, self._named_space)
