"""The mass of a rigid body, and how it is distributed (Featherstone, section 2.13)."""

import statistics
from dataclasses import dataclass

import numpy as np

from es_native.physics.kinematics import BodyFrame
from es_native.physics.model import Body, FloatTuple, Model
from es_native.physics.spatial import TracedArray, array, point_inertia, quaternion_rotation, symmetric, zeros


@dataclass(frozen=True)
class Inertia:
    """The mass, centre of mass and moments of a body: constants, in the body's own frame."""

    mass: float
    centre: FloatTuple
    axes: TracedArray  # the principal ones, as columns
    moments: FloatTuple

    @classmethod
    def of_body(cls, body: Body) -> "Inertia":
        return cls(body.mass, body.centre_of_mass, quaternion_rotation(body.principal_axes), body.principal_moments)

    @classmethod
    def of_link(cls, model: Model, link: int) -> "Inertia":
        """The inertia of a body together with the bodies that are fixed to it."""
        frames = _fixed_frames(model, link)
        parts = [(cls.of_body(model.bodies[index]), frame) for index, frame in frames.items()]
        mass = sum(part.mass for part, _ in parts)
        if len(parts) == 1 or not mass:
            return cls.of_body(model.bodies[link])
        centre = zeros(3)
        for part, frame in parts:
            centre = centre + frame.point(part.centre) * (part.mass / mass)
        total = zeros(6, 6)
        for part, frame in parts:
            total = total + part.spatial(frame, frame.point(part.centre) - centre)
        moments, axes = np.linalg.eigh(total[:3, :3].astype(float))
        return cls(mass, tuple(centre), array(axes), tuple(moments.tolist()))

    def rotational(self, frame: BodyFrame) -> TracedArray:
        """The 3 × 3 inertia about the centre of mass.

        It is computed as that of a sphere, plus what each principal axis has beyond it. A capsule has two equal
        moments, so only one axis leaves any instructions.
        """
        spherical = statistics.median(self.moments)
        matrix = array(spherical * np.eye(3))
        for moment, axis in zip(self.moments, (frame.rotation @ self.axes).T, strict=True):
            matrix = matrix + np.outer(axis * (moment - spherical), axis)
        return symmetric(matrix)

    def spatial(self, frame: BodyFrame, centre: TracedArray) -> TracedArray:
        """The 6 × 6 inertia about a point, from which the centre of mass is at `centre`."""
        matrix = point_inertia(centre, array(self.mass * np.eye(3)))
        matrix[:3, :3] += self.rotational(frame)
        return matrix


def _fixed_frames(model: Model, link: int) -> dict[int, BodyFrame]:
    """The frame of each body of a link, relative to the link's first body."""
    frames = {link: BodyFrame.identity()}
    for index in model.subtree(link)[1:]:
        if model.link_of(index) == link:
            body = model.bodies[index]
            parent = frames[body.parent]
            frames[index] = BodyFrame(zeros(3), parent.point(body.position), parent.axes(body.quaternion))
    return frames
