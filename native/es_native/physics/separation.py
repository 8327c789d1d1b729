"""Separating axes and slabs: the two tools for a contact with a box (Ericson, sections 5.2.1 and 5.3.3).

Two convex solids are apart if their projections on some direction have a gap. It is enough to try the normals of their
faces, and the directions across an edge of each. If there is no gap, the least overlap is the shortest way out.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from es_native.physics.collisions import PARALLEL, OrientedBox, Segment, sign
from es_native.physics.spatial import TracedArray, choose, cross, normalised
from es_native.physics.tracing import where


class Separation(NamedTuple):
    """How far apart two solids are in one direction. Their distance is at least the gap."""

    gap: Any  # negative for an overlap
    normal: TracedArray  # the direction, from the first solid to the second


class Crossing(NamedTuple):
    """The values of t at which a line enters and leaves a slab, which is the space between two parallel planes."""

    enter: Any
    leave: Any
    slope: Any  # how fast the line crosses; positive


def widest_separation(
    first: Segment | OrientedBox, second: OrientedBox, directions: Iterable[TracedArray]
) -> Separation:
    """The separation with the largest gap, among some unit directions."""
    offset = second.centre - first.centre
    widest = None
    for direction in directions:
        gap = abs(offset @ direction) - first.reach(direction) - second.reach(direction)
        separation = Separation(gap, direction)
        widest = separation if widest is None else wider(widest, separation)
    assert widest is not None
    return Separation(widest.gap, widest.normal * sign(offset @ widest.normal))


def wider(first: Separation, second: Separation) -> Separation:
    """The one with the larger gap, or the first if they are equal."""
    is_second = second.gap > first.gap
    return Separation(where(is_second, second.gap, first.gap), choose(is_second, second.normal, first.normal))


def across_edges(edge: TracedArray, box: OrientedBox) -> list[TracedArray]:
    """The directions across an edge and each axis of a box. The normal of a face stands in where they are parallel."""
    directions = []
    for axis in box.axes:
        across = cross(edge, axis)
        directions.append(choose(across @ across < PARALLEL, axis, normalised(across)))
    return directions


def slab_crossing(start: Any, slope: Any, half_width: Any, least_slope: float) -> Crossing:
    """Where start + slope × t lies within ±half_width. A parallel line gets the least slope, and crosses far away."""
    slope = where(abs(slope) < least_slope, least_slope, slope)
    ahead = start * sign(slope)
    slope = abs(slope)
    return Crossing((-half_width - ahead) / slope, (half_width - ahead) / slope, slope)
