"""The mass of a rigid body, and how it is distributed (Featherstone, section 2.13)."""

import statistics
from dataclasses import dataclass

import numpy as np

from es_native.physics.kinematics import BodyFrame
from es_native.physics.model import Body, FloatTuple, Model
from es_native.physics.parameters import Scalar
from es_native.physics.spatial import TracedArray, array, point_inertia, quaternion_rotation, symmetric, zeros
from es_native.physics.tracing import TracedValue, is_zero


@dataclass(frozen=True)
class Inertia:
    """The mass, centre of mass and rotational inertia of a body, in the body's own frame.

    The rotational inertia is that of a sphere, plus an excess. A capsule has two equal moments, so along its principal
    axes the excess has one entry, and only that entry leaves any instructions.
    """

    mass: Scalar
    centre: tuple[Scalar, ...]
    spherical: Scalar
    excess: TracedArray  # 3 × 3, along `axes`
    axes: TracedArray  # as columns

    @classmethod
    def of_body(cls, body: Body) -> "Inertia":
        spherical, excess = _split(body.principal_moments)
        factor = body.mass / body.nominal_mass if body.nominal_mass else 1.0
        axes = quaternion_rotation(body.principal_axes)
        return cls(body.mass, body.centre_of_mass, spherical * factor, excess * factor, axes)

    @classmethod
    def of_link(cls, model: Model, link: int) -> "Inertia":
        """The inertia of a body together with the bodies that are fixed to it."""
        frames = _fixed_frames(model, link)
        parts = [(cls.of_body(model.bodies[index]), frame) for index, frame in frames.items()]
        mass = sum(part.mass for part, _ in parts)
        if len(parts) == 1 or is_zero(mass):
            return cls.of_body(model.bodies[link])
        centre = zeros(3)
        for part, frame in parts:
            centre = centre + frame.point(part.centre) * (part.mass / mass)
        total = zeros(3, 3)
        for part, frame in parts:
            total = total + part.spatial(frame, frame.point(part.centre) - centre)[:3, :3]
        if isinstance(mass, TracedValue):  # the principal axes differ from lane to lane
            identity = array(np.eye(3))
            return cls(mass, tuple(centre), total[0, 0], total - identity * total[0, 0], identity)
        moments, axes = np.linalg.eigh(total.astype(float))
        return cls(mass, tuple(centre), *_split(tuple(moments.tolist())), array(axes))

    def rotational(self, frame: BodyFrame) -> TracedArray:
        """The 3 × 3 inertia about the centre of mass, along the world's axes."""
        axes = frame.rotation @ self.axes
        matrix = array(np.eye(3)) * self.spherical
        for excess, axis in zip(self.excess, axes.T, strict=True):
            matrix = matrix + np.outer(axes @ excess, axis)
        return symmetric(matrix)

    def spatial(self, frame: BodyFrame, centre: TracedArray) -> TracedArray:
        """The 6 × 6 inertia about a point, from which the centre of mass is at `centre`."""
        matrix = point_inertia(centre, array(np.eye(3)) * self.mass)
        matrix[:3, :3] += self.rotational(frame)
        return matrix


def _split(moments: FloatTuple) -> tuple[float, TracedArray]:
    """The spherical part of three principal moments, and the excess."""
    spherical = statistics.median(moments)
    return spherical, array(np.diag(np.subtract(moments, spherical)))


def _fixed_frames(model: Model, link: int) -> dict[int, BodyFrame]:
    """The frame of each body of a link, relative to the link's first body."""
    frames = {link: BodyFrame.identity()}
    for index in model.subtree(link)[1:]:
        if model.link_of(index) == link:
            body = model.bodies[index]
            parent = frames[body.parent]
            frames[index] = BodyFrame(zeros(3), parent.point(body.position), parent.axes(body.quaternion))
    return frames
