"""Where each body is and how it moves, given the joints' positions and velocities (Featherstone, chapter 4).

Each tree of bodies has an origin that travels with its root. Only the origin is a float64. All else is measured from
it, so float32 keeps its digits however far the robot has run.

MuJoCo gives a free joint's angular velocity in the body's frame. Here it is along the world's axes, which makes the
joint's motion axes constant. `in_joint_frames` converts back.
"""

from dataclasses import dataclass

import numpy as np

from es_native.physics.elementary import sine_and_cosine
from es_native.physics.model import WORLD, Body, FloatTuple, JointType, Model
from es_native.physics.spatial import (
    TracedArray,
    array,
    axis_rotation,
    cross,
    join,
    motion_cross,
    normalised,
    quaternion_product,
    quaternion_rotation,
    zeros,
)
from es_native.physics.tracing import narrow


@dataclass(frozen=True)
class BodyFrame:
    """Where a body is, and how it is turned."""

    origin: TracedArray  # of the body's tree, in the world
    position: TracedArray  # from that origin
    rotation: TracedArray

    @classmethod
    def identity(cls) -> "BodyFrame":
        return cls(zeros(3), zeros(3), array(np.eye(3)))

    def point(self, local: FloatTuple) -> TracedArray:
        """A point of the body, from the tree's origin."""
        point: TracedArray = self.position + self.rotation @ array(local)
        return point

    def axes(self, quaternion: FloatTuple) -> TracedArray:
        """The axes of a frame that is fixed in the body, as columns."""
        axes: TracedArray = self.rotation @ quaternion_rotation(quaternion)
        return axes


@dataclass(frozen=True)
class Kinematics:
    """The places and motions of all bodies in one state."""

    qpos: TracedArray
    frames: list[BodyFrame]  # by body
    axes: list[TracedArray]  # by degree of freedom: the motion that a unit of its speed gives
    speeds: TracedArray  # by degree of freedom
    velocities: list[TracedArray]  # by body
    bias_accelerations: list[TracedArray]  # by body, if no joint accelerates and gravity is an upward acceleration


def forward_kinematics(model: Model, qpos: TracedArray, qvel: TracedArray) -> Kinematics:
    frames = [BodyFrame.identity()]
    axes: list[TracedArray] = []
    for body in model.bodies[1:]:
        is_root = model.link_of(body.parent) == WORLD
        frame, joint_axes = _place(body, frames[body.parent], is_root, qpos)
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
    return Kinematics(qpos, frames, axes, speeds, velocities, accelerations)


def body_quaternions(model: Model, qpos: TracedArray) -> list[TracedArray]:
    """Each body's rotation as a quaternion. Its sign follows from the joints' angles, which a matrix would lose."""
    quaternions = [array([1.0, 0.0, 0.0, 0.0])]
    for body in model.bodies[1:]:
        quaternion = quaternion_product(quaternions[body.parent], array(body.quaternion))
        for joint in body.joints:
            if joint.type == JointType.FREE:
                quaternion = normalised(qpos[joint.quaternion_qpos])
            elif joint.type == JointType.HINGE:
                sine, cosine = sine_and_cosine((qpos[joint.qpos] - joint.reference) / 2)
                quaternion = quaternion_product(quaternion, array([cosine, *(array(joint.axis) * sine)]))
        quaternions.append(quaternion)
    return quaternions


def in_joint_frames(model: Model, kinematics: Kinematics, values: TracedArray) -> TracedArray:
    """Accelerations or forces of the degrees of freedom, in MuJoCo's convention for free joints."""
    return _turn_free_joints(model, values, [frame.rotation.T for frame in kinematics.frames])


def _place(body: Body, parent: BodyFrame, is_root: bool, qpos: TracedArray) -> tuple[BodyFrame, list[TracedArray]]:
    """The frame of a body, and the motion axes of its joints."""
    origin = parent.origin
    position = parent.point(body.position)
    rotation = parent.axes(body.quaternion)
    if is_root:
        origin = origin + position
        position = zeros(3)

    axes = []
    moves_origin = is_root  # a root's slide joints carry the tree's origin along, until a hinge comes
    for joint in body.joints:
        if joint.type == JointType.FREE:
            origin = qpos[joint.position_qpos]
            rotation = quaternion_rotation(normalised(qpos[joint.quaternion_qpos]))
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
    return BodyFrame(origin, position, rotation), axes


def _rigid_groups(body: Body) -> list[range]:
    """The body's degrees of freedom, in groups whose axes do not move each other."""
    groups = []
    for joint in body.joints:
        if joint.type == JointType.FREE:
            groups += [joint.dofs[:3], joint.dofs[3:]]
        else:
            groups.append(joint.dofs)
    return groups


def _turn_free_joints(model: Model, values: TracedArray, rotations: list[TracedArray]) -> TracedArray:
    """Apply each free body's rotation to the angular part of its joint."""
    values = values.copy()
    for body, rotation in zip(model.bodies, rotations, strict=True):
        for joint in body.joints:
            if joint.type == JointType.FREE:
                values[joint.angular_dofs] = rotation @ values[joint.angular_dofs]
    return values
