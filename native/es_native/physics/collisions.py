"""Where planes, spheres and capsules touch.

A capsule is all points within its radius of a segment, so each contact is that of two spheres, or of a sphere and a
plane. The nearest points of two segments are as in Ericson, Real-Time Collision Detection, section 5.1.9.
"""

from dataclasses import dataclass
from typing import Any

from es_native.physics.elementary import clip, maximum
from es_native.physics.geoms import Geom
from es_native.physics.kinematics import BodyFrame
from es_native.physics.model import Pair
from es_native.physics.spatial import TINY, TracedArray, array, choose, cross, length, narrowed, normalised
from es_native.physics.tracing import is_zero, narrow

_PARALLEL = 1e-12  # two axes count as parallel if the squared sine of their angle is below this
_COINCIDENT = 1e-5  # two centres coincide if their distance is below this fraction of the radii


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
    """The axis of a capsule. That of a sphere has no length."""

    centre: TracedArray
    axis: TracedArray
    half_length: float

    def point(self, along: Any) -> TracedArray:
        point: TracedArray = self.centre + self.axis * along
        return point

    def nearest(self, point: TracedArray) -> TracedArray:
        return self.point(clip((point - self.centre) @ self.axis, -self.half_length, self.half_length))

    @property
    def ends(self) -> list[TracedArray]:
        """Both ends of a capsule's segment, or the centre of a sphere."""
        if not self.half_length:
            return [self.centre]
        return [self.point(self.half_length), self.point(-self.half_length)]


def segment(geom: Geom, frame: BodyFrame, origin: TracedArray) -> Segment:
    """The geom's segment, measured from `origin`."""
    centre = narrowed(frame.origin - origin) + frame.point(geom.position)
    return Segment(centre, frame.axes(geom.quaternion)[:, 2], geom.half_length)


def plane_contacts(pair: Pair, frames: list[BodyFrame]) -> list[Contact]:
    """A contact for each end of the second geom, measured from the origin of its tree."""
    plane = pair.first
    geom = pair.second
    ground = frames[plane.body]
    frame = frames[geom.body]
    normal = ground.axes(plane.quaternion)[:, 2]
    plane_position = ground.origin + ground.point(plane.position)
    height = narrow((frame.origin - plane_position) @ normal)  # of the tree's origin
    capsule = segment(geom, frame, frame.origin)
    tangent = _tangent_along(capsule.axis, normal) if geom.half_length else _default_tangent(normal)
    contacts = []
    for end in capsule.ends:
        distance = end @ normal + (height - geom.radius)
        point = end - normal * (geom.radius + 0.5 * distance)
        contacts.append(Contact(distance, point, normal, tangent))
    return contacts


def nearest_points(first: Segment, second: Segment) -> tuple[TracedArray, TracedArray]:
    """The point of each segment that is nearest to the other segment."""
    if not first.half_length:
        return first.centre, second.nearest(first.centre)
    if not second.half_length:
        return first.nearest(second.centre), second.centre
    offset = second.centre - first.centre
    cosine = first.axis @ second.axis
    along_first = offset @ first.axis
    along_second = offset @ second.axis
    # The nearest point of the first line to the second, and then of each segment to the other's point.
    s = (along_first - cosine * along_second) / maximum(1 - cosine * cosine, _PARALLEL)
    s = clip(s, -first.half_length, first.half_length)
    t = clip(s * cosine - along_second, -second.half_length, second.half_length)
    s = clip(t * cosine + along_first, -first.half_length, first.half_length)
    return first.point(s), second.point(t)


def are_parallel(first: Segment, second: Segment) -> bool:
    """Whether two capsules are parallel in every pose."""
    if not first.half_length or not second.half_length:
        return False
    return all(map(is_zero, cross(first.axis, second.axis)))


def parallel_points(first: Segment, second: Segment) -> list[tuple[TracedArray, TracedArray]]:
    """Parallel capsules touch along a line, and have a contact at each end of it."""
    points = [first.nearest(end) for end in second.ends]
    return [(point, second.nearest(point)) for point in points]


def surface_distance(pair: Pair, first: TracedArray, second: TracedArray) -> Any:
    """The distance between the two geoms' spheres around these points of their segments."""
    return length(second - first) - (pair.first.radius + pair.second.radius)


def sphere_contact(pair: Pair, first: TracedArray, second: TracedArray, across: TracedArray) -> Contact:
    """The contact of the spheres around these points. If the points coincide, its normal is `across` both axes."""
    distance = surface_distance(pair, first, second)
    coincide = length(second - first) < _COINCIDENT * (pair.first.radius + pair.second.radius)
    fallback = choose(across @ across < _PARALLEL, [1.0, 0.0, 0.0], across)
    normal = normalised(choose(coincide, fallback, second - first))
    point = first + normal * (pair.first.radius + 0.5 * distance)
    return Contact(distance, point, normal, _default_tangent(normal))


def _default_tangent(normal: TracedArray) -> TracedArray:
    """MuJoCo's choice: towards the y axis, or towards z where the normal is near y."""
    guess = choose(abs(normal[1]) < 0.5, [0.0, 1.0, 0.0], [0.0, 0.0, 1.0])
    return normalised(guess - normal * (guess @ normal))


def _tangent_along(axis: TracedArray, normal: TracedArray) -> TracedArray:
    """The axis of a capsule, projected on a plane."""
    first = _default_tangent(normal)
    second = cross(normal, first)
    projection = array([axis @ first, axis @ second])
    if any(map(is_zero, projection)):  # a quarter turn gives the same pyramid
        return first
    projection = choose(projection @ projection < TINY, [1.0, 0.0], normalised(projection))
    tangent: TracedArray = first * projection[0] + second * projection[1]
    return tangent
