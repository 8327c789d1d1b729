"""Where two boxes touch.

The direction with the widest separation is the normal of all contacts. If it lies across two edges, there is one
contact, where they cross. If it is the normal of a face, that is the reference face, and the face of the other box that
is turned most towards it is the incident face. Seen along the normal they overlap in a polygon, whose corners are the
contacts.
"""

import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from es_native.physics.collisions import ABSENT, Contact, OrientedBox, Segment, default_tangent, nearest_points, sign
from es_native.physics.elementary import maximum, minimum
from es_native.physics.model import Pair
from es_native.physics.separation import across_edges, slab_crossing, wider, widest_separation
from es_native.physics.spatial import TracedArray, array, choose
from es_native.physics.tracing import Kind, TracedValue, where

POSSIBLE_CONTACTS = 13  # two on each incident edge, one at each reference corner, and one between two edges

# MuJoCo prefers a face to a pair of edges with nearly the same normal, unless their gap is clearly wider.
_SAME_NORMAL = 0.99  # a cosine
_CLEARLY_WIDER = 0.05  # a fraction of the face's gap

_ROUNDING = {Kind.SINGLE: 1e-5, Kind.DOUBLE: 1e-13}  # a length has an error below this fraction of the boxes' size
_LEAST_SLOPE = 1e-20  # far below that error
_CORNERS = [(1.0, 1.0), (-1.0, 1.0), (-1.0, -1.0), (1.0, -1.0)]  # of a face, in order around it


class BoxAndBox:
    """Two boxes in one pose."""

    def __init__(self, pair: Pair, first: OrientedBox, second: OrientedBox) -> None:
        self._first = first
        self._second = second
        self._margin = pair.softness.margin
        self._first_face = widest_separation(first, second, first.axes)
        self._second_face = widest_separation(first, second, second.axes)
        self._face = wider(self._first_face, self._second_face)
        self.least_distance = self._face.gap
        # A contact needs every gap to be below the margin. Corner to corner, the distance is up to √3 times a gap.
        self.contact_range = math.sqrt(3) * self._margin

        gap = self._face.gap
        precision = gap.trace.real if isinstance(gap, TracedValue) else Kind.DOUBLE
        self._rounding = _ROUNDING[precision] * min(pair.first.outer_radius, pair.second.outer_radius)

    def contacts(self) -> list[Contact]:
        first = self._first
        second = self._second
        face = self._face
        directions = itertools.chain.from_iterable(across_edges(axis, second) for axis in first.axes)
        edges = widest_separation(first, second, directions)
        is_same_normal = abs(edges.normal @ face.normal) > _SAME_NORMAL
        preference = where(is_same_normal, maximum(_CLEARLY_WIDER * abs(face.gap), self._rounding), 0.0)
        edges_cross = edges.gap > face.gap + preference
        normal = choose(edges_cross, edges.normal, face.normal)
        tangent = default_tangent(normal)

        possible = [(where(edges_cross, ABSENT, distance), point) for distance, point in self._face_contacts()]
        on_first, on_second = nearest_points(_leading_edge(first, normal), _leading_edge(second, -normal))
        possible.append((where(edges_cross, edges.gap, ABSENT), 0.5 * (on_first + on_second)))
        are_near = maximum(edges.gap, face.gap) < self._margin
        return [Contact(where(are_near, distance, ABSENT), point, normal, tangent) for distance, point in possible]

    def _face_contacts(self) -> list[tuple[Any, TracedArray]]:
        """The distance and the point of each possible corner of the polygon."""
        is_second = self._second_face.gap > self._first_face.gap
        up = choose(is_second, -self._face.normal, self._face.normal)
        reference = _leading_face(_either(is_second, self._second, self._first), up)
        incident = _leading_face(_either(is_second, self._first, self._second), -up)
        # From here on x and y lie in the reference face, and z is the height above it.
        centre = reference.coordinates(incident.centre)
        u, v = (reference.axes @ incident.axes[k] * incident.half_lengths[k] for k in range(2))
        # Equal boxes in a stack have edges on top of each other. With a little more room, each corner is found once.
        bounds = reference.half_lengths[:2] + self._rounding
        corners = _clipped_edges(centre, u, v, bounds) + _covered_corners(centre, u, v, bounds)
        return [(where(exists, z, ABSENT), reference.point([x, y, 0.5 * z])) for exists, (x, y, z) in corners]


def _clipped_edges(
    centre: TracedArray, u: TracedArray, v: TracedArray, bounds: TracedArray
) -> list[tuple[Any, TracedArray]]:
    """The ends of the part of each edge of the face centre ± u ± v that is within the bounds, and where they exist."""
    corners = [centre + u * a + v * b for a, b in _CORNERS]
    ends = []
    for start, edge in zip(corners, [-2 * u, -2 * v, 2 * u, 2 * v], strict=True):
        x, y = (slab_crossing(start[k], edge[k], bounds[k], _LEAST_SLOPE) for k in range(2))
        enter = maximum(maximum(x.enter, y.enter), 0.0)
        leave = minimum(x.leave, y.leave)
        exists = enter < minimum(leave, 1.0)
        ends.append((exists, start + edge * enter))
        ends.append((exists & (leave < 1), start + edge * leave))  # an end that is not cut off starts the next edge
    return ends


def _covered_corners(
    centre: TracedArray, u: TracedArray, v: TracedArray, bounds: TracedArray
) -> list[tuple[Any, TracedArray]]:
    """The point of the face centre ± u ± v above each corner of the bounds, and where it exists."""
    inverse_determinant = 1 / (u[0] * v[1] - u[1] * v[0])
    points = []
    for corner in _CORNERS:
        x, y = bounds * array(corner)
        a = ((x - centre[0]) * v[1] - (y - centre[1]) * v[0]) * inverse_determinant
        b = ((y - centre[1]) * u[0] - (x - centre[0]) * u[1]) * inverse_determinant
        points.append((maximum(abs(a), abs(b)) < 1, array([x, y, centre[2] + a * u[2] + b * v[2]])))
    return points


def _leading_face(box: OrientedBox, direction: TracedArray) -> OrientedBox:
    """The face that is turned most in a direction, as a flat box whose z axis is the face's normal."""
    box = _with_z_axis(box, abs(box.axes @ direction))
    x, y, z = box.axes
    normal = z * sign(z @ direction)
    return OrientedBox(
        box.centre + normal * box.half_lengths[2], array([x, y, normal]), array([*box.half_lengths[:2], 0.0])
    )


def _leading_edge(box: OrientedBox, direction: TracedArray) -> Segment:
    """The edge that is farthest in a direction, among the four that lie across it."""
    box = _with_z_axis(box, -abs(box.axes @ direction))
    x, y = box.half_lengths[:2] * array(map(sign, box.axes[:2] @ direction))
    return Segment(box.point([x, y, 0.0]), box.axes[2], box.half_lengths[2])


def _with_z_axis(box: OrientedBox, scores: TracedArray) -> OrientedBox:
    """The same box, with its axes renamed so that the one with the highest score is z."""
    best = box
    highest = scores[2]
    for index in range(2):
        shift = 2 - index
        renamed = replace(box, axes=np.roll(box.axes, shift, axis=0), half_lengths=np.roll(box.half_lengths, shift))
        best = _either(scores[index] > highest, renamed, best)
        highest = maximum(scores[index], highest)
    return best


def _either(mask: Any, if_true: OrientedBox, if_false: OrientedBox) -> OrientedBox:
    return OrientedBox(
        choose(mask, if_true.centre, if_false.centre),
        array(choose(mask, a, b) for a, b in zip(if_true.axes, if_false.axes, strict=True)),
        choose(mask, if_true.half_lengths, if_false.half_lengths),
    )
