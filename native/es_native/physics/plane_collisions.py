"""Where a geom touches a plane."""

import math
from typing import Any

from es_native.physics.collisions import Contact, Segment, default_tangent, placement, sign
from es_native.physics.geoms import Shape
from es_native.physics.kinematics import BodyFrame
from es_native.physics.model import Pair
from es_native.physics.spatial import TINY, TracedArray, array, choose, cross, normalised
from es_native.physics.tracing import is_zero, narrow

_UPRIGHT = 1e-28  # a cylinder stands upright if the squared sine of its tilt is below this


def plane_contacts(pair: Pair, frames: list[BodyFrame]) -> list[Contact]:
    """The possible contacts of the second geom, measured from the origin of its tree."""
    geom = pair.second
    frame = frames[geom.body]
    normal, height = _normal_and_height(pair, frames)
    centre, axes = placement(geom, frame, frame.origin)
    if geom.shape == Shape.CAPSULE:  # it touches as a sphere at each end does
        radius, half_length = geom.sizes
        points = Segment(centre, axes[2], half_length).ends
        tangent = _tangent_along(axes[2], normal) if half_length else default_tangent(normal)
    else:
        radius = 0.0
        lowest = _LOWEST_POINTS[geom.shape](array(geom.sizes), -(axes @ normal))
        points = [centre + coordinates @ axes for coordinates in lowest]
        tangent = default_tangent(normal)
    contacts = []
    for point in points:
        distance = point @ normal + (height - radius)
        contacts.append(Contact(distance, point - normal * (radius + 0.5 * distance), normal, tangent))
    return contacts


def least_plane_distance(pair: Pair, frames: list[BodyFrame]) -> Any:
    """The distance of a sphere that holds the second geom."""
    geom = pair.second
    normal, height = _normal_and_height(pair, frames)
    return frames[geom.body].point(geom.position) @ normal + (height - geom.outer_radius)


def _normal_and_height(pair: Pair, frames: list[BodyFrame]) -> tuple[TracedArray, Any]:
    """The plane's normal, and how far the origin of the second geom's tree is above the plane."""
    plane = pair.first
    ground = frames[plane.body]
    normal = ground.axes(plane.quaternion)[:, 2]
    plane_position = ground.origin + ground.point(plane.position)
    return normal, narrow((frames[pair.second.body].origin - plane_position) @ normal)


def _tangent_along(axis: TracedArray, normal: TracedArray) -> TracedArray:
    """The axis of a capsule, projected on a plane."""
    first = default_tangent(normal)
    second = cross(normal, first)
    projection = array([axis @ first, axis @ second])
    if any(map(is_zero, projection)):  # a quarter turn gives the same pyramid
        return first
    projection = choose(projection @ projection < TINY, [1.0, 0.0], normalised(projection))
    tangent: TracedArray = first * projection[0] + second * projection[1]
    return tangent


# These work in the geom's own frame, in which `down` is the direction towards the plane.


def _ellipsoid_points(radii: TracedArray, down: TracedArray) -> list[TracedArray]:
    """The lowest point. An ellipsoid is a unit sphere that is stretched by the radii."""
    return [radii * normalised(radii * down)]


def _cylinder_points(sizes: TracedArray, down: TracedArray) -> list[TracedArray]:
    """The lowest point of each rim, and two more on the lower rim, which make an equilateral triangle there."""
    radius, half_length = sizes
    sideways = down[:2]
    x, y = choose(sideways @ sideways < _UPRIGHT, [1.0, 0.0], normalised(sideways)) * radius
    z = sign(down[2]) * half_length
    points = [array([x, y, z]), array([x, y, -z])]
    for sine in (math.sqrt(0.75), -math.sqrt(0.75)):  # of a third of a turn, whose cosine is -1/2
        points.append(array([-0.5 * x - sine * y, sine * x - 0.5 * y, z]))
    return points


def _box_points(half_lengths: TracedArray, down: TracedArray) -> list[TracedArray]:
    """The four corners that are below the centre: the lower end of each diagonal."""
    corners = [half_lengths * array([x, y, 1.0]) for x in (-1.0, 1.0) for y in (-1.0, 1.0)]
    return [corner * sign(corner @ down) for corner in corners]


_LOWEST_POINTS = {Shape.ELLIPSOID: _ellipsoid_points, Shape.CYLINDER: _cylinder_points, Shape.BOX: _box_points}
