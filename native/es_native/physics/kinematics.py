"""Where each body is and how it moves, given the joints' positions and velocities (Featherstone, chapter 4).

Each tree of bodies has an origin that travels with its root. Only the origin is a float64. All else is measured from
it, so float32 keeps its digits however far the robot has run.

MuJoCo gives a free joint's angular velocity in the body's frame. Here it is along the world's axes, which makes the
joint's motion axes constant. `in_joint_frames` converts back.
"""

from dataclasses import dataclass

import numpy as np

from es_native.physics.elementary import sine_and_cosine
from es_native.physics.model import WORLD, Body, Floats, JointType, Model
from es_native.physics.spatial import (
    Array,
    array,
    axis_rotation,
    cross,
    join,
    motion_cross,
    normalised,
    quaternion_rotation,
    zeros,
)
from es_native.physics.tracing import narrow


@dataclass(frozen=True)
class Frame:
    origin: Array  # of the body's tree, in the world
    position: Array  # from that origin
    rotation: Array

    def point(self, local: Floats) -> Array:
        """A point of the body, from the tree's origin."""
        point: Array = self.position + self.rotation @ array(local)
        return point

    def axes(self, quaternion: Floats) -> Array:
        """The axes of a frame that is fixed in the body, as columns."""
        axes: Array = self.rotation @ quaternion_rotation(quaternion)
        return axes


@dataclass(frozen=True)
class Kinematics:
    frames: list[Frame]  # by body
    axes: list[Array]  # by degree of freedom: the motion that a unit of its speed gives
    speeds: Array  # by degree of freedom
    velocities: list[Array]  # by body
    bias_accelerations: list[Array]  # by body: what it has while no joint accelerates, with gravity as a lift


def forward_kinematics(model: Model, qpos: Array, qvel: Array) -> Kinematics:
    frames = [Frame(zeros(3), zeros(3), array(np.eye(3)))]
    axes: list[Array] = []
    for body in model.bodies[1:]:
        frame, joint_axes = _place(body, frames[body.parent], model.link_of(body.parent) == WORLD, qpos)
        frames.append(frame)
        axes += joint_axes
    speeds = _turn_free_joints(model, qvel, [frame.rotation for frame in frames])

    velocities = [zeros(6)]
    accelerations = [join(zeros(3), -array(model.gravity))]
    for body in model.bodies[1:]:
        velocity = velocities[body.parent]
        acceleration = accelerations[body.parent]
        for dofs in _rigid_groups(body):
            relative = sum((axes[dof] * speeds[dof] for dof in dofs), zeros(6))
            acceleration = acceleration + motion_cross(velocity, relative)
            velocity = velocity + relative
        velocities.append(velocity)
        accelerations.append(acceleration)
    return Kinematics(frames, axes, speeds, velocities, accelerations)


def in_joint_frames(model: Model, kinematics: Kinematics, values: Array) -> Array:
    """Accelerations or forces of the degrees of freedom, in MuJoCo's convention for free joints."""
    return _turn_free_joints(model, values, [frame.rotation.T for frame in kinematics.frames])


def _place(body: Body, parent: Frame, is_root: bool, qpos: Array) -> tuple[Frame, list[Array]]:
    """The frame of a body, and the motion axes of its joints."""
    origin = parent.origin
    position = parent.point(body.position)
    rotation = parent.axes(body.quaternion)
    if is_root:
        origin = origin + position
        position = zeros(3)

    axes = []
    moves_origin = is_root
    for joint in body.joints:
        if joint.type == JointType.MUTABLE_ON_RESUME:
            origin = qpos[joint.qpos : joint.qpos + 3]
            rotation = quaternion_rotation(normalised(qpos[joint.qpos + 3 : joint.qpos + 7]))
            axes += [join(zeros(3), axis) for axis in np.eye(3)]
            axes += [join(axis, zeros(3)) for axis in np.eye(3)]
            continue
        axis = rotation @ array(joint.axis)
        displacement = qpos[joint.qpos] - joint.reference
        if joint.type == JointType.HINGE:
            anchor = position + rotation @ array(joint.anchor)
            axes.append(join(axis, cross(anchor, axis)))
            rotation = rotation @ axis_rotation(joint.axis, *sine_and_cosine(displacement))
            position = anchor - rotation @ array(joint.anchor)
            moves_origin = False
        elif moves_origin:
            axes.append(join(zeros(3), axis))
            origin = origin + axis * displacement
        else:
            axes.append(join(zeros(3), axis))
            position = position + axis * narrow(displacement)
    return Frame(origin, position, rotation), axes


def _rigid_groups(body: Body) -> list[range]:
    """The body's degrees of freedom, in groups whose axes do not move each other."""
    groups = []
    for joint in body.joints:
        groups += [joint.dofs[:3], joint.dofs[3:]] if joint.type == JointType.MUTABLE_ON_RESUME else [joint.dofs]
    return groups


def _turn_free_joints(model: Model, values: Array, rotations: list[Array]) -> Array:
    """Apply each free body's rotation to the angular part of its joint."""
    values = values.copy()
    for body, rotation in zip(model.bodies, rotations, strict=True):
        for joint in body.joints:
            if joint.type == JointType.MUTABLE_ON_RESUME:
                angular = slice(joint.dof + 3, joint.dof + 6)
                values[angular] = rotation @ values[angular]
    return values
