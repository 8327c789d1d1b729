"""When a search has stalled and should begin again."""

import math
from dataclasses import dataclass
from typing import Annotated

from annotated_types import Gt, Interval

from es_engine.optimizers.stateful import Stateful

_SMOOTHING = 8  # the average reaches back over this part of the patience


@dataclass(frozen=True)
class RestartSettings:
    """The settings under [restart]."""

    patience: Annotated[int, Interval(ge=0, le=10**15)] = 0
    gain: Annotated[float, Interval(ge=0, le=1e6)] = 0.05
    below: Annotated[float, Gt(-math.inf)] = math.inf


class Stall(Stateful):
    """Follows the population's mean return. Evaluation plays no part, so its settings cannot change the weights."""

    saved = ("_average", "_record", "_waited")

    def __init__(self, settings: RestartSettings) -> None:
        self._settings = settings
        self._average: float | None = None
        self._record = -math.inf
        self._waited = 0  # steps since the record

    def stalled(self, mean_return: float, steps: int) -> bool:
        """Note a generation, and say whether the average has gained too little for too long."""
        settings = self._settings
        if not settings.patience:
            return False
        weight = 1.0 if self._average is None else min(1.0, _SMOOTHING * steps / settings.patience)
        self._average = weight * mean_return + (1 - weight) * (self._average or 0.0)
        self._waited += steps
        if self._record == -math.inf or self._average > self._record + settings.gain * abs(self._record):
            self._record, self._waited = self._average, 0
        return self._waited >= settings.patience and max(self._average, self._record) < settings.below
