"""The observation filter: running statistics that bring each input to a mean of 0 and a std of 1."""

import math
import sys
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from annotated_types import Gt, Interval
from numpy.typing import NDArray

from es_engine.arrays import Array
from es_engine.policies.outliers import without_outliers
from es_native.moments import merge_moments

_SMALLEST_STD = 1e-300  # its inverse is still finite
_LARGEST_CLIP = 1e30  # finite in float32
_LEAST_STEPS_IN_STD = 100  # A type that has fewer numbers within one std loses too much of the signal.
# A simulator computes in float64, where the errors of many operations add up. A narrower type is rounded only once.
_FLOAT64_ROUNDING = 16 * sys.float_info.epsilon


@dataclass(frozen=True)
class FilterSettings:
    """The settings under [filter]."""

    enabled: bool = True
    """Whether to normalise each input by the mean and std of all earlier generations."""
    floor: Annotated[float, Interval(ge=0, le=1e300)] = 0.0
    """A smaller variance is raised to this value."""
    clip: Annotated[float, Gt(0)] = 10.0
    """The largest magnitude of a normalised input. `inf` turns clipping off."""
    cutoff: Annotated[float, Interval(ge=0, le=1e300)] = 0.0
    """An input whose std is below this value, in the input's own unit, becomes 0."""
    share: Annotated[float, Interval(gt=0, le=1)] = 1.0
    """The fraction of training episodes that update the filter."""
    robust: bool = True
    """Whether absurd observations are left out of the statistics, and an input that varies only by rounding is 0."""


PLAIN_STATISTICS = FilterSettings(cutoff=1e-7, robust=False)
"""For a running mean and std of rewards or returns, in which every value counts."""


@dataclass(frozen=True, eq=False)
class ObservationFilter:
    """Normalises an observation `x` as `clip((x - mean) * gain)`. Before it has data, the mean is 0 and the gain is 1.

    A filter never changes: `merged` returns a new one.
    """

    settings: FilterSettings
    moments: NDArray[np.float64]  # the count, then the mean of each input, then the std of each input
    rounding: Array | float = _FLOAT64_ROUNDING  # see `rounding_error`; for all inputs, or for each

    @classmethod
    def empty(cls, settings: FilterSettings, size: int) -> "ObservationFilter":
        """A filter for `size` inputs that has seen nothing."""
        return cls(settings, np.zeros(moments_size(size)))

    def with_moments(self, moments: NDArray[np.float64]) -> "ObservationFilter":
        """The filter for the same inputs that has seen other data."""
        return ObservationFilter(self.settings, moments, self.rounding)

    @property
    def count(self) -> int:
        """The number of observations that it has seen."""
        return int(self.moments[0])

    @property
    def mean(self) -> NDArray[np.float64]:
        return self.moments[1 : 1 + self._size]

    @property
    def std(self) -> NDArray[np.float64]:
        return self.moments[1 + self._size :]

    @property
    def gain(self) -> NDArray[np.float64]:
        """The factor for each input: 1 / std, or 0 for an input that hardly varies."""
        if not self.count:
            return np.ones_like(self.std)
        std = np.maximum(self.std, math.sqrt(self.settings.floor))
        varies = std >= max(self.settings.cutoff, _SMALLEST_STD)
        if self.settings.robust:
            varies &= std > self.rounding * np.abs(self.mean)
        return np.where(varies, 1.0, 0.0) / np.maximum(std, _SMALLEST_STD)

    @property
    def clip(self) -> float:
        """The largest magnitude of a normalised input."""
        if not self.settings.enabled:
            return _LARGEST_CLIP
        return min(self.settings.clip, _LARGEST_CLIP)

    @property
    def needs_float64(self) -> bool:
        """Whether some input's signal would be lost in float32, for its offset or its unit. Only if `robust`."""
        float32 = np.finfo(np.float32)
        with np.errstate(over="ignore"):
            step = np.maximum(np.abs(self.mean) * float(float32.eps), float(float32.tiny))
            is_too_fine = self.std < _LEAST_STEPS_IN_STD * step
            is_too_large = np.abs(self.mean) + self.std > float(float32.max)
        is_lost = (is_too_fine | is_too_large) & (self.gain > 0) & (self.rounding < float32.eps)
        return self.settings.robust and self.count > 0 and bool(is_lost.any())

    def apply(self, observations: Array) -> NDArray[np.float32]:
        """The network's inputs for many observations at once, as flat rows."""
        with np.errstate(over="ignore"):  # An absurd observation is clipped.
            rows = (observations.reshape(-1, self._size) - self.mean) * self.gain
        rows.clip(-self.clip, self.clip, out=rows)
        return rows.astype(np.float32)

    def merged(self, rows: NDArray[np.float64]) -> "ObservationFilter":
        """The filter that has also seen the data of these rows. Each row is laid out as `moments` is."""
        if not self.settings.enabled:
            return self
        moments = self.moments.copy()
        if self.settings.robust:
            moments, rows = without_outliers(moments, rows)
        merge_moments(moments, rows)
        return self.with_moments(moments)

    @property
    def _size(self) -> int:
        return len(self.moments) // 2


def rounding_error(dtype: np.dtype[Any]) -> float:
    """The std, as a fraction of the mean, that rounding alone can give to a constant input of this type."""
    if not np.issubdtype(dtype, np.floating):
        return 0.0
    return max(float(np.finfo(dtype).eps), _FLOAT64_ROUNDING)


def moments_size(inputs: int) -> int:
    """The length of `ObservationFilter.moments` for this many inputs."""
    return 1 + 2 * inputs
