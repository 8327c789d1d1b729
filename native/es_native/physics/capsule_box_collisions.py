"""Where a sphere or a capsule touches a box.

The first contact is that of a sphere at the point of the segment that is nearest to the box. A capsule that lies along
a face or an edge needs a second one. That is where the segment ends, or where it leaves that face or edge.

A point of the segment is centre + axis × t. The box is the part that three slabs have in common.
"""

from dataclasses import replace
from typing import Any

from es_native.physics.collisions import ABSENT, Contact, OrientedBox, Segment, default_tangent, sign, within
from es_native.physics.elementary import maximum, minimum
from es_native.physics.model import Pair
from es_native.physics.separation import Crossing, across_edges, slab_crossing, widest_separation
from es_native.physics.spatial import TINY, TracedArray, array, length, normalised
from es_native.physics.tracing import where

_LEAST_SLOPE = 1e-12  # a much smaller factor would count as 0 in the trace
_GRAZING = 1e-5  # a segment counts as inside the box if its gap is below this fraction of the radius


class CapsuleAndBox:
    """A sphere or a capsule, and a box, in one pose."""

    def __init__(self, pair: Pair, segment: Segment, box: OrientedBox) -> None:
        self._segment = segment
        self._box = box
        self._radius = pair.first.inner_radius
        edge_directions = [] if segment.is_point else across_edges(segment.axis, box)
        self._separation = widest_separation(segment, box, [*box.axes, *edge_directions])
        self.least_distance = self._separation.gap - self._radius
        self.contact_range = pair.softness.margin

    def contacts(self) -> list[Contact]:
        """A segment inside the box has no nearest point. So the capsule is lifted out, until it only just touches."""
        gap, normal = self._separation
        lift = where(gap < _GRAZING * self._radius, self._radius - gap, 0.0)
        lifted = replace(self._segment, centre=self._segment.centre - normal * lift)
        return [
            replace(contact, distance=contact.distance - lift, point=contact.point + normal * (0.5 * lift))
            for contact in self._contacts_from_outside(lifted)
        ]

    def _contacts_from_outside(self, segment: Segment) -> list[Contact]:
        if segment.is_point:
            return [self._sphere_contact(segment.centre)]
        box = self._box
        starts = box.coordinates(segment.centre)
        slopes = box.axes @ segment.axis
        slabs = [slab_crossing(starts[k], slopes[k], box.half_lengths[k], _LEAST_SLOPE) for k in range(3)]
        nearest, sides = _nearest(segment, slabs)
        other, has_other = _other_support(segment, slabs, nearest, sides)
        first = self._sphere_contact(segment.point(nearest))
        second = self._sphere_contact(segment.point(other))
        return [first, replace(second, distance=where(has_other, second.distance, ABSENT))]

    def _sphere_contact(self, centre: TracedArray) -> Contact:
        box = self._box
        coordinates = box.coordinates(centre)
        to_box = array(map(within, coordinates, -box.half_lengths, box.half_lengths)) - coordinates
        distance = length(to_box) - self._radius
        normal = normalised(to_box) @ box.axes
        return Contact(distance, centre + normal * (self._radius + 0.5 * distance), normal, default_tangent(normal))


def _nearest(segment: Segment, slabs: list[Crossing]) -> tuple[Any, TracedArray]:
    """The t nearest to the box, and its side of each slab.

    The squared distance is a sum over the slabs, of (slope × how far t is from the crossing)². That is convex, and
    quadratic between the values of t at which the segment enters or leaves a slab. So this finds the two such values
    between which the derivative turns positive, and then the minimum of that one quadratic.
    """
    low = -segment.half_length
    high = segment.half_length
    breakpoints = [low, high] + [segment.clipped(t) for slab in slabs for t in (slab.enter, slab.leave)]
    for t in breakpoints:
        derivative = sum(slab.slope * (slab.slope * (t - within(t, slab.enter, slab.leave))) for slab in slabs)
        low = where(derivative < 0, maximum(low, t), low)
        high = where(derivative < 0, high, minimum(high, t))
    middle = 0.5 * (low + high)
    sides = _sides(middle, slabs)
    weights = abs(sides) * array(slab.slope for slab in slabs)
    crossings = array(within(middle, slab.enter, slab.leave) for slab in slabs)
    best = weights @ (weights * crossings) / maximum(weights @ weights, TINY)
    # An end beside an edge counts as being at a corner, if the whole line is nearest to the edge beyond that corner.
    beside_edge = abs(sum(abs(sides)) - 2) < 0.5
    sides = array(
        where(beside_edge & (abs(old) < 0.5), new, old) for old, new in zip(sides, _sides(best, slabs), strict=True)
    )
    return within(best, low, high), sides


def _sides(t: Any, slabs: list[Crossing]) -> TracedArray:
    """For each slab: -1 if t is before the segment enters it, 1 if after it leaves, and otherwise 0."""
    return array(where(t < slab.enter, -1.0, where(t > slab.leave, 1.0, 0.0)) for slab in slabs)


def _other_support(segment: Segment, slabs: list[Crossing], nearest: Any, sides: TracedArray) -> tuple[Any, Any]:
    """The t of the second contact, and the lanes that have one.

    The nearest point is outside one slab above a face, two at an edge, and three at a corner. Above a face it is an
    end, and the way leads to the other end. Otherwise the way leads mostly into the slabs. There is no such way if the
    segment points at the edge or the corner, so that it enters all of those slabs or leaves them all.
    """
    slabs_outside = sum(abs(sides))
    above_face = slabs_outside < 1.5
    has_other = above_face | (abs(sum(sides)) < slabs_outside - 0.5)
    slopes = array(slab.slope for slab in slabs)
    outward = sign(slopes @ (slopes * sides))
    way = where(above_face, outward, -outward)

    travel = segment.half_length - way * nearest
    for slab, side in zip(slabs, sides, strict=True):
        from_inside = where(way > 0, slab.leave - nearest, nearest - slab.enter)
        room = where(abs(side) > 0, slab.leave - slab.enter, from_inside)
        has_left = side * way > 0
        travel = where(has_left, travel, minimum(travel, room))
    return nearest + way * travel, has_other
