"""Inertias, and all forces but those of limits and contacts.

Each body obeys f = I a + v ×* I v (Featherstone, section 2.14). The fluid is the manual's inertia model.
"""

import math
import statistics
from dataclasses import dataclass

import numpy as np

from es_native.physics.elementary import clip
from es_native.physics.kinematics import Frame, Kinematics
from es_native.physics.model import Body, Model
from es_native.physics.spatial import (
    Array,
    array,
    force_at,
    force_cross,
    join,
    motion_at,
    point_inertia,
    symmetric,
    zeros,
)
from es_native.physics.tracing import narrow

_LEAST_MASS = 1e-15  # MuJoCo's mjMINVAL


@dataclass(frozen=True)
class Dynamics:
    """The equations of motion of a tree, body by body and joint by joint."""

    inertias: dict[int, Array]  # by moving body
    bias_forces: dict[int, Array]  # by moving body: the force that it needs while no joint accelerates
    armature: Array  # by degree of freedom
    joint_forces: Array


def smooth_dynamics(model: Model, kinematics: Kinematics, qpos: Array, motor_forces: Array) -> Dynamics:
    inertias = {}
    bias_forces = {}
    for index in model.moving:
        body = model.bodies[index]
        frame = kinematics.frames[index]
        velocity = kinematics.velocities[index]
        inertia = spatial_inertia(body, frame, frame.point(body.centre_of_mass))
        force = inertia @ kinematics.bias_accelerations[index] + force_cross(velocity, inertia @ velocity)
        inertias[index] = inertia
        bias_forces[index] = force - _fluid_force(model, body, frame, velocity)

    joint_forces = motor_forces - array(model.damping) * kinematics.speeds
    for joint in model.joints:
        joint_forces[joint.dof] -= joint.stiffness * narrow(qpos[joint.qpos] - joint.spring_reference)
    return Dynamics(inertias, bias_forces, array(model.armature), joint_forces)


def spatial_inertia(body: Body, frame: Frame, centre: Array) -> Array:
    """The 6 × 6 inertia about a point, from which the body's centre of mass is at `centre`."""
    inertia = point_inertia(centre, array(body.mass * np.eye(3)))
    # A sphere, and what each principal axis has beyond it. A capsule has one such axis.
    spherical = statistics.median(body.principal_moments)
    rotational = inertia[:3, :3] + spherical * np.eye(3)
    for moment, axis in zip(body.principal_moments, frame.axes(body.principal_axes).T, strict=True):
        rotational = rotational + np.outer(axis * (moment - spherical), axis)
    inertia[:3, :3] = symmetric(rotational)
    return inertia


def motor_forces(model: Model, controls: Array) -> Array:
    """The force on each degree of freedom."""
    forces = zeros(model.nv)
    for motor, control in zip(model.motors, controls, strict=True):
        force = motor.gain * clip(control, *motor.control_range)
        forces[motor.dof] += motor.gear * clip(force, *motor.force_range)
    for joint in model.joints:
        forces[joint.dof] = clip(forces[joint.dof], *joint.motor_force_range)
    return forces


def _fluid_force(model: Model, body: Body, frame: Frame, velocity: Array) -> Array:
    """Drag and viscous resistance, on the box that has the body's mass and inertia."""
    if body.mass < _LEAST_MASS:
        return zeros(6)
    moments = np.array(body.principal_moments)
    half_sides = np.sqrt(1.5 * np.maximum(moments.sum() - 2 * moments, _LEAST_MASS) / body.mass)
    next_sides = np.roll(half_sides, 1)
    last_sides = np.roll(half_sides, 2)
    radius = half_sides.mean()

    centre = frame.point(body.centre_of_mass)
    axes = frame.axes(body.principal_axes)
    linear = axes.T @ (motion_at(centre, velocity) - array(model.wind))
    angular = axes.T @ velocity[:3]

    linear_drag = 2 * model.density * next_sides * last_sides
    angular_drag = 0.5 * model.density * half_sides * (next_sides**4 + last_sides**4)
    force = -linear * (abs(linear) * linear_drag + 6 * math.pi * model.viscosity * radius)
    torque = -angular * (abs(angular) * angular_drag + 8 * math.pi * model.viscosity * radius**3)
    total: Array = force_at(centre, axes @ force) + join(axes @ torque, zeros(3))
    return total
