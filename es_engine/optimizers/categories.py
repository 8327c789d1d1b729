"""The probabilities of a space's choices, which follow the better candidates as in CatCMA (Hamano et al. 2024)."""

import functools
import math
from typing import ClassVar

import numpy as np

from es_engine.arrays import Array
from es_engine.optimizers.space import Space
from es_engine.optimizers.stateful import Stateful
from es_engine.storage.records import Stored
from es_native.ranking import by_ranking

_UNCHANGED_FRACTION = 0.73  # The margin leaves this many candidates with the likeliest value of every choice.
_START_PROBABILITY = 0.5  # goes to a choice's start, beyond its equal part of the rest
_LARGEST_LEARNING_RATE = 0.3
_RATE_FACTOR = 0.25


class Categories(Stateful):
    """Draws each choice apart from the optimizer's coordinates, so that every algorithm can search choices.

    No probability falls below a margin. A value that looked bad early on is therefore tried again later.
    """

    stored: ClassVar[Stored] = {"probabilities": "_probabilities"}

    def __init__(self, space: Space) -> None:
        self._choices = {column: choice for column, choice in space.choices.items() if len(choice.values) > 1}
        self._unknowns = len(space.is_real) + sum(len(choice.values) - 1 for choice in self._choices.values())
        self.reset()

    def reset(self) -> None:
        self._probabilities: list[Array] = []
        for choice in self._choices.values():
            probabilities = np.full(len(choice.values), 1 / len(choice.values))
            if choice.start is not None:
                probabilities *= 1 - _START_PROBABILITY
                probabilities[choice.number_of("start", choice.start)] += _START_PROBABILITY
            self._probabilities.append(probabilities)

    def draw(self, rows: Array, rng: np.random.Generator) -> None:
        """Fill in the rows' choices. More rows from the same generator begin with the same ones."""
        uniform = rng.random((len(rows), len(self._choices)))
        for index, column in enumerate(self._choices):
            rows[:, column] = self._probabilities[index].cumsum()[:-1].searchsorted(uniform[:, index])

    def fill_likeliest(self, row: Array) -> None:
        for column, probabilities in zip(self._choices, self._probabilities, strict=True):
            row[column] = probabilities.argmax()

    def update(self, rows: Array, scores: Array) -> None:
        """Move towards the values that are more frequent among the better candidates than among all.

        That difference is zero on average if a choice has no effect, even for candidates of an earlier generation.
        """
        if not self._choices:
            return
        weights = by_ranking(scores, _recombination_weights(len(scores)))
        effective_count = 1 / float(weights @ weights)
        rate = min(_LARGEST_LEARNING_RATE, _RATE_FACTOR * math.sqrt(effective_count / self._unknowns))
        advantages = weights - 1 / len(scores)
        margin = 1 - _UNCHANGED_FRACTION ** (1 / len(self._choices))
        for column, probabilities in zip(self._choices, self._probabilities, strict=True):
            probabilities += rate * np.bincount(rows[:, column].astype(np.intp), advantages, len(probabilities))
            least = margin / (len(probabilities) - 1)
            surplus = np.maximum(probabilities - least, 0)
            probabilities[:] = least + surplus * (1 - least * len(probabilities)) / surplus.sum()


@functools.cache
def _recombination_weights(count: int) -> Array:
    """Those of CMA-ES, from worst to best."""
    weights = np.log((count + 1) / 2 / np.arange(count, 0, -1)).clip(min=0)
    normalised: Array = weights / weights.sum()
    return normalised
