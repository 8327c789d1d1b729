"""Beginning a search again, and the rule of `[restart]` for when to do so.

The other rules that call `restart` are IPOP and BIPOP, in adaptation.py.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, ClassVar

from annotated_types import Gt, Interval
from numpy.typing import ArrayLike

from es_engine.optimizers.base import Optimizer
from es_engine.optimizers.bounds_forms import with_named_sides
from es_engine.optimizers.stateful import Stateful
from es_engine.storage.records import Stored

_WINDOWS_PER_PATIENCE = 8  # the moving average reaches back over an eighth of the patience


def restart(
    optimizer: Optimizer,
    x0: ArrayLike,
    seed: int,
    keep: Iterable[str] = (),
    constructor: Callable[..., None] | None = None,
) -> None:
    """Begin the search again in place: run the constructor again, then put back the attributes named in `keep`.

    With the defaults, the optimizer then equals a new one with the same options and direction. `constructor` is an
    `__init__` with its options bound, to run instead of that of the optimizer's class.
    """
    cls = type(optimizer)
    options = with_named_sides(optimizer.options)
    direction = optimizer.direction
    if optimizer._overlap_lag:
        options["overlap"] = optimizer._overlap_lag
    kept = {name: getattr(optimizer, name) for name in keep}

    attributes = vars(optimizer)
    attributes.clear()
    attributes.update(vars(cls.__new__(cls, x0, **options)))  # `__new__` records the options
    if constructor is None:
        cls.__init__(optimizer, x0, seed=seed, direction=direction, **options)
    else:
        constructor(optimizer, x0, seed=seed, direction=direction)
    attributes.update(kept)


@dataclass(frozen=True)
class RestartSettings:
    """The settings under [restart]."""

    patience: Annotated[int, Interval(ge=0, le=10**15)] = 0
    """Begin the search again after this many steps without a gain in the mean return. 0 means never."""
    gain: Annotated[float, Interval(ge=0, le=1e6)] = 0.05
    """The fraction by which the mean return must rise to count as a gain."""
    below: Annotated[float, Gt(-math.inf)] = math.inf
    """Only a search whose mean return has stayed below this value begins again."""


class StallDetector(Stateful):
    """Says when the population's mean return has gained too little for too long.

    It does not look at evaluations, so the evaluator's settings cannot change the weights.
    """

    stored: ClassVar[Stored] = {"_average": "_average", "_record": "_best_average", "_waited": "_steps_since_best"}

    def __init__(self, settings: RestartSettings) -> None:
        self._settings = settings
        self._average: float | None = None
        self._best_average = -math.inf
        self._steps_since_best = 0

    def stalled(self, mean_return: float, steps: int) -> bool:
        """Record a generation of `steps` environment steps, and say whether the search should begin again."""
        settings = self._settings
        if not settings.patience:
            return False
        if self._average is None:
            average = mean_return
        else:
            weight = min(1.0, _WINDOWS_PER_PATIENCE * steps / settings.patience)
            average = weight * mean_return + (1 - weight) * self._average
        self._average = average

        best = self._best_average
        if best == -math.inf or average > best + settings.gain * abs(best):
            self._best_average = average
            self._steps_since_best = 0
        else:
            self._steps_since_best += steps
        is_poor = max(average, self._best_average) < settings.below
        return is_poor and self._steps_since_best >= settings.patience
