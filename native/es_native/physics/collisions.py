"""Contacts, and the solids that they are computed from.

Each kind of pair has a fixed list of possible contacts. One of them exists in the lanes where its distance is below the
pair's margin. The choice of points is MuJoCo's, as a step agrees with MuJoCo's only if the contacts do.
"""

import math
from dataclasses import dataclass
from typing import Any

from es_native.physics.elementary import maximum, minimum
from es_native.physics.geoms import Geom, Shape
from es_native.physics.kinematics import BodyFrame
from es_native.physics.spatial import TracedArray, array, choose, narrowed, normalised
from es_native.physics.tracing import is_zero, where

PARALLEL = 1e-12  # two axes count as parallel if the squared sine of their angle is below this
ABSENT = math.inf  # the distance of a possible contact, in a lane where it has no meaning


@dataclass(frozen=True)
class Contact:
    """Where two geoms touch, or are nearest."""

    distance: Any  # between the surfaces; negative if they overlap
    point: TracedArray  # midway between them
    normal: TracedArray  # from the first geom to the second
    tangent: TracedArray  # one of the two along which the pyramid of friction has its edges


@dataclass(frozen=True)
class ContactForce:
    """How hard a contact presses on one body. The force of a contact may come in several parts, which add up."""

    point: TracedArray  # from the origin of the body's tree
    normal: TracedArray  # out of the body
    size: Any  # along the normal; 0 in lanes that do not have the contact, where the rest is undefined


@dataclass(frozen=True)
class Segment:
    """An edge of a box, or the axis of a capsule. A capsule is all points within its radius of that segment."""

    centre: TracedArray
    axis: TracedArray
    half_length: Any  # 0 for a sphere

    def point(self, along: Any) -> TracedArray:
        point: TracedArray = self.centre + self.axis * along
        return point

    def clipped(self, along: Any) -> Any:
        return 0.0 if self.is_point else within(along, -self.half_length, self.half_length)

    def nearest(self, point: TracedArray) -> TracedArray:
        return self.point(self.clipped((point - self.centre) @ self.axis))

    def reach(self, direction: TracedArray) -> Any:
        """How far the segment extends from its centre in a direction."""
        return self.half_length * abs(self.axis @ direction)

    @property
    def is_point(self) -> bool:
        return is_zero(self.half_length)

    @property
    def ends(self) -> list[TracedArray]:
        """Both ends of a capsule's segment, or the centre of a sphere."""
        if self.is_point:
            return [self.centre]
        return [self.point(self.half_length), self.point(-self.half_length)]


@dataclass(frozen=True)
class OrientedBox:
    """A box, in some place and orientation."""

    centre: TracedArray
    axes: TracedArray  # as rows
    half_lengths: TracedArray

    def coordinates(self, point: TracedArray) -> TracedArray:
        coordinates: TracedArray = self.axes @ (point - self.centre)
        return coordinates

    def point(self, coordinates: Any) -> TracedArray:
        point: TracedArray = self.centre + array(coordinates) @ self.axes
        return point

    def reach(self, direction: TracedArray) -> Any:
        """How far the box extends from its centre in a direction."""
        return self.half_lengths @ abs(self.axes @ direction)


def placement(geom: Geom, frame: BodyFrame, origin: TracedArray) -> tuple[TracedArray, TracedArray]:
    """The geom's centre, measured from `origin`, and its axes as rows."""
    centre = narrowed(frame.origin - origin) + frame.point(geom.position)
    return centre, frame.axes(geom.quaternion).T


def solid(geom: Geom, frame: BodyFrame, origin: TracedArray) -> Segment | OrientedBox:
    """A box, or the segment of a sphere or a capsule, measured from `origin`."""
    centre, axes = placement(geom, frame, origin)
    if geom.shape == Shape.BOX:
        return OrientedBox(centre, axes, array(geom.sizes))
    return Segment(centre, axes[2], geom.sizes[1])


def nearest_points(first: Segment, second: Segment) -> tuple[TracedArray, TracedArray]:
    """The point of each segment that is nearest to the other (Ericson, Real-Time Collision Detection, 5.1.9)."""
    if first.is_point:
        return first.centre, second.nearest(first.centre)
    if second.is_point:
        return first.nearest(second.centre), second.centre
    offset = second.centre - first.centre
    cosine = first.axis @ second.axis
    along_first = offset @ first.axis
    along_second = offset @ second.axis
    # The nearest point of the first line to the second, and then of each segment to the other's point.
    s = first.clipped((along_first - cosine * along_second) / maximum(1 - cosine * cosine, PARALLEL))
    t = second.clipped(s * cosine - along_second)
    s = first.clipped(t * cosine + along_first)
    return first.point(s), second.point(t)


def default_tangent(normal: TracedArray) -> TracedArray:
    """MuJoCo's choice: towards the y axis, or towards z where the normal is near y."""
    guess = choose(abs(normal[1]) < 0.5, [0.0, 1.0, 0.0], [0.0, 0.0, 1.0])
    return normalised(guess - normal * (guess @ normal))


def within(x: Any, low: Any, high: Any) -> Any:
    """The nearest number to x between two bounds, which may be traced."""
    return minimum(maximum(x, low), high)


def sign(x: Any) -> Any:
    """-1 or 1, and never 0."""
    return where(x < 0, -1.0, 1.0)
