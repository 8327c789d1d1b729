"""The observation filter: running statistics that bring each input to zero mean and unit deviation."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from annotated_types import Gt, Interval
from numpy.typing import NDArray

from es_native.moments import merge_moments

Array = NDArray[np.float64]


@dataclass(frozen=True)
class FilterSettings:
    """The settings under [filter]."""

    enabled: bool = True
    floor: Annotated[float, Interval(ge=0, le=1e300)] = 0.0  # of the variance
    clip: Annotated[float, Gt(0)] = 10.0
    cutoff: Annotated[float, Interval(ge=0, le=1e300)] = 1e-7  # of the deviation
    share: Annotated[float, Interval(gt=0, le=1)] = 1.0


@dataclass(frozen=True, eq=False)
class ObservationFilter:
    """Immutable. An input is `clip((x - mean) * gain)`, which is x itself until there is data."""

    settings: FilterSettings
    moments: Array  # the count, the means, then the standard deviations

    @classmethod
    def empty(cls, settings: FilterSettings, size: int) -> "ObservationFilter":
        return cls(settings, np.zeros(1 + 2 * size))

    @property
    def count(self) -> int:
        return int(self.moments[0])

    @property
    def mean(self) -> Array:
        return self.moments[1 : 1 + len(self.moments) // 2]

    @property
    def std(self) -> Array:
        return self.moments[1 + len(self.moments) // 2 :]

    @property
    def gain(self) -> Array:
        if not self.count:
            return np.ones_like(self.std)
        deviation = np.maximum(self.std, math.sqrt(self.settings.floor))
        return (deviation >= max(self.settings.cutoff, 1e-300)) / np.maximum(deviation, 1e-300)

    @property
    def clip(self) -> float:
        return min(self.settings.clip if self.settings.enabled else math.inf, 1e30)  # finite in float32

    def apply(self, observations: NDArray[Any]) -> NDArray[np.float32]:
        """The inputs for many observations at once, as flat rows."""
        rows = (observations.reshape(-1, len(self.mean)) - self.mean) * self.gain
        inputs: NDArray[np.float32] = rows.clip(-self.clip, self.clip, out=rows).astype(np.float32)
        return inputs

    def merged(self, rows: Array) -> "ObservationFilter":
        """The filter that has also seen these rows of moments."""
        if not self.settings.enabled:
            return self
        moments = self.moments.copy()
        merge_moments(moments, rows)
        return ObservationFilter(self.settings, moments)
