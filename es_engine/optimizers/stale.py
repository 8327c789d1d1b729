"""Steps from stale candidates: those that were drawn before the latest updates, as `overlap` makes them.

Stale candidates lie around an earlier centre, and their weighted mean is a step from there. Adding that whole step to
the present centre overshoots, because the updates in between have gone part of the same way. Treating them as injected
points throws those updates away. Between the two lies a step that needs far fewer generations than either:

    step = (the candidates' step from their own centre) - pull * (the steps since they were drawn)

All steps are in units of the distribution that they were drawn from, and are applied in those of the present one. So a
stale candidate is never longer in the present metric than a new one would be.
"""

import functools
import math
from typing import ClassVar

from es_engine.arrays import Array
from es_engine.optimizers.stateful import Stateful
from es_engine.storage.records import Stored

SIGMA_SPEED = 1.3  # on the changes of σ in CMA-ES, to make up for their delay
_RESPONSE_LENGTH = 2000  # generations, after which a step's effect on a path is neglected


class StaleSteps(Stateful):
    """Remembers the steps of the last `overlap` generations, and corrects a new one for them."""

    stored: ClassVar[Stored] = {"generations": "_generations", "steps": "_steps"}

    def __init__(self, overlap: int) -> None:
        self._overlap = overlap
        self._generations: list[int] = []
        self._steps: list[Array] = []

    def corrected(self, step: Array, generation: int) -> Array:
        for earlier_generation, earlier_step in zip(self._generations, self._steps, strict=True):
            if earlier_generation >= generation - self._overlap:  # a generation of ties has taken no step
                step = step - _pull(self._overlap) * earlier_step
        self._generations = [*self._generations, generation][-self._overlap :]
        self._steps = [*self._steps, step][-self._overlap :]
        return step


def _pull(overlap: int) -> float:
    """Chosen by experiment on the sphere, the ellipsoid and Rosenbrock's function, in 4 to 20 dimensions."""
    return 0.7 / math.pow(overlap, 0.4)


@functools.cache
def path_factor(overlap: int, learning_rate: float) -> float:
    """The factor on corrected steps that gives an evolution path its usual length under random selection.

    The correction makes successive steps point against each other. Without the factor, σ would shrink on mere noise.
    """
    steps = [1.0]  # the response to one step of unit length
    path = 1.0
    variance = 1.0
    for _ in range(_RESPONSE_LENGTH):
        steps.append(-_pull(overlap) * sum(steps[-overlap:]))
        path = (1 - learning_rate) * path + steps[-1]
        variance += path**2
    remainder = path**2 * (1 - learning_rate) ** 2 / (learning_rate * (2 - learning_rate))
    return 1 / math.sqrt((variance + remainder) * learning_rate * (2 - learning_rate))
