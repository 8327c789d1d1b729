"""Rotations, and spatial vectors as in Featherstone, chapter 2.

An array here holds floats and traced values alike. A spatial vector has six entries, the angular part first: a motion
is (ω, v) and a force is (torque, force). Both are taken along the world's axes, at the origin of the body's tree.
"""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from es_native.physics.elementary import maximum, sinc_and_cosine
from es_native.physics.tracing import narrow, sqrt, where

TracedArray: TypeAlias = NDArray[np.object_]  # of floats and traced values

TINY = 1e-30  # keeps a divisor from being 0


def array(entries: Iterable[Any]) -> TracedArray:
    return np.array(list(entries), object)


def zeros(*shape: int) -> TracedArray:
    return np.full(shape, 0.0, object)


def join(angular: Any, linear: Any) -> TracedArray:
    return array([*angular, *linear])


def narrowed(vector: TracedArray) -> TracedArray:
    return array(map(narrow, vector))


def choose(mask: Any, if_true: Any, if_false: Any) -> TracedArray:
    """One of two vectors in each lane."""
    return array(where(mask, x, y) for x, y in zip(if_true, if_false, strict=True))


def cross(a: Any, b: Any) -> TracedArray:
    return array([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])


def length(vector: TracedArray) -> Any:
    return sqrt(vector @ vector)


def normalised(vector: TracedArray) -> TracedArray:
    unit: TracedArray = vector * (1 / sqrt(maximum(vector @ vector, TINY)))
    return unit


def upper_triangle(matrix: TracedArray) -> TracedArray:
    """The entries that a symmetric matrix needs."""
    entries: TracedArray = matrix[np.triu_indices(len(matrix))]
    return entries


def from_upper_triangle(entries: TracedArray, size: int) -> TracedArray:
    matrix = zeros(size, size)
    rows, columns = np.triu_indices(size)
    matrix[rows, columns] = entries
    matrix[columns, rows] = entries
    return matrix


def symmetric(matrix: TracedArray) -> TracedArray:
    """Mirror the upper triangle, so that the lower one is never computed."""
    return from_upper_triangle(upper_triangle(matrix), len(matrix))


def skew(v: Any) -> TracedArray:
    """The matrix of the cross product with v."""
    return array([[0.0, -v[2], v[1]], [v[2], 0.0, -v[0]], [-v[1], v[0], 0.0]])


def axis_rotation(axis: Any, sine: Any, cosine: Any) -> TracedArray:
    """Rodrigues' formula."""
    along = np.outer(array(axis), array(axis))
    rotation: TracedArray = along + (np.eye(3) - along) * cosine + skew(axis) * sine
    return rotation


def quaternion_rotation(quaternion: Any) -> TracedArray:
    """The matrix of a unit quaternion (w, x, y, z)."""
    w, x, y, z = quaternion
    x2 = x + x
    y2 = y + y
    z2 = z + z
    return array(
        [
            [1 - y * y2 - z * z2, x * y2 - w * z2, x * z2 + w * y2],
            [x * y2 + w * z2, 1 - x * x2 - z * z2, y * z2 - w * x2],
            [x * z2 - w * y2, y * z2 + w * x2, 1 - x * x2 - y * y2],
        ]
    )


def quaternion_product(a: TracedArray, b: TracedArray) -> TracedArray:
    """The turn `a`, and then the turn `b` about the axes that result."""
    return array([a[0] * b[0] - a[1:] @ b[1:], *(b[1:] * a[0] + a[1:] * b[0] + cross(a[1:], b[1:]))])


def conjugate(quaternion: TracedArray) -> TracedArray:
    return array([quaternion[0], *-quaternion[1:]])


def turned(quaternion: TracedArray, rotation_vector: TracedArray) -> TracedArray:
    """The unit quaternion after a turn about an axis of its own frame, by up to a whole turn."""
    quarter = rotation_vector / 4
    sinc, cosine = sinc_and_cosine(quarter @ quarter)
    half_cosine = 2 * cosine * cosine - 1
    half_sine = quarter * (2 * sinc * cosine)
    return normalised(quaternion_product(quaternion, array([half_cosine, *half_sine])))


def motion_cross(velocity: TracedArray, motion: TracedArray) -> TracedArray:
    """The rate of change of a motion vector that is carried along at `velocity` (Featherstone, section 2.9)."""
    angular = cross(velocity[:3], motion[:3])
    linear = cross(velocity[:3], motion[3:]) + cross(velocity[3:], motion[:3])
    return join(angular, linear)


def motion_at(point: TracedArray, motion: TracedArray) -> TracedArray:
    """The linear velocity or acceleration of a point."""
    linear: TracedArray = motion[3:] + cross(motion[:3], point)
    return linear


def force_at(point: TracedArray, force: TracedArray) -> TracedArray:
    """The spatial force of a linear force on a point."""
    return join(cross(point, force), force)


def point_inertia(point: TracedArray, mass: TracedArray) -> TracedArray:
    """The spatial inertia of a point, whose mass is a 3 × 3 matrix as it may depend on the direction."""
    moment = skew(point) @ mass
    rotational = symmetric(moment @ skew(point).T)
    return np.block([[rotational, moment], [moment.T, mass]])
