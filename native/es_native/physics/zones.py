"""Whether a ray meets the zone of a touch sensor.

A contact counts if the ray from its point along its normal meets the zone. So it still counts when a soft contact has
carried the point out of a thin zone.
"""

import functools
import operator
from typing import Any, NamedTuple

from es_native.physics.elementary import maximum, minimum
from es_native.physics.sites import Zone
from es_native.physics.spatial import TINY, TracedArray, array
from es_native.physics.tracing import sqrt


class _Span(NamedTuple):
    """The part of a line that is inside a shape, as distances along the line."""

    exists: Any
    entry: Any
    exit: Any


def ray_meets(zone: Zone, start: TracedArray, direction: TracedArray) -> Any:
    """The ray is given in the frame of the zone's site."""
    size = array(zone.size)
    if zone.shape == "sphere":
        return _overlap_ahead(_span(start, direction, size[0]))
    if zone.shape == "ellipsoid":
        return _overlap_ahead(_span(start / size, direction / size, 1.0))
    if zone.shape == "box":
        return _overlap_ahead(*(_span(start[[axis]], direction[[axis]], size[axis]) for axis in range(3)))

    radius, half_length = size[:2]
    meets = _overlap_ahead(_span(start[:2], direction[:2], radius), _span(start[2:], direction[2:], half_length))
    if zone.shape == "capsule":
        for end in (-half_length, half_length):
            meets = meets | _overlap_ahead(_span(start - array([0.0, 0.0, end]), direction, radius))
    return meets


def _span(start: TracedArray, direction: TracedArray, radius: float) -> _Span:
    """Where a line is within `radius` of 0: in a ball for three coordinates, a tube for two, and a slab for one."""
    squared_speed = maximum(direction @ direction, TINY)
    middle = -(start @ direction) / squared_speed
    nearest = start + direction * middle
    squared_half_chord = radius**2 - nearest @ nearest
    half = sqrt(maximum(squared_half_chord, 0.0) / squared_speed)
    return _Span(squared_half_chord > 0, middle - half, middle + half)


def _overlap_ahead(*spans: _Span) -> Any:
    """Whether some point after the start of the ray is in all the spans."""
    all_exist = functools.reduce(operator.and_, [span.exists for span in spans])
    last_entry = functools.reduce(maximum, [span.entry for span in spans], 0.0)
    first_exit = functools.reduce(minimum, [span.exit for span in spans])
    return all_exist & (last_entry < first_exit)
