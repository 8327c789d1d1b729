"""Inertias, and all forces but those of limits and contacts.

Each link obeys the equations of Newton and Euler (Featherstone, section 2.14). The fluid is the manual's inertia model.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from es_native.physics.elementary import clip
from es_native.physics.inertia import Inertia
from es_native.physics.kinematics import BodyFrame, Kinematics
from es_native.physics.model import WORLD, Body, FloatRange, Model
from es_native.physics.spatial import (
    TracedArray,
    array,
    cross,
    force_at,
    join,
    motion_at,
    zeros,
)
from es_native.physics.tracing import is_zero, narrow, where

_LEAST_MASS = 1e-15  # MuJoCo's mjMINVAL


@dataclass(frozen=True)
class TreeDynamics:
    """The equations of motion of a tree, link by link and joint by joint."""

    inertias: dict[int, TracedArray]  # by link
    bias_forces: dict[int, TracedArray]  # by link: the force that it needs while no joint accelerates
    armature: TracedArray  # by degree of freedom
    joint_forces: TracedArray


@dataclass(frozen=True)
class Actuation:
    """The forces of the motors in one state."""

    motor_forces: TracedArray  # by motor, before the gear
    joint_forces: TracedArray  # by degree of freedom
    damping: TracedArray  # by degree of freedom: how its force falls with its speed; 0 where a force is at its bound


def smooth_dynamics(model: Model, kinematics: Kinematics, qpos: TracedArray, motor_forces: TracedArray) -> TreeDynamics:
    """The equations of motion without limits and contacts."""
    inertias = {}
    bias_forces = {}
    for link in model.links:
        inertia = Inertia.of_link(model, link)
        frame = kinematics.frames[link]
        inertias[link] = inertia.spatial(frame, frame.point(inertia.centre))
        velocity = kinematics.velocities[link]
        bias_forces[link] = newton_euler(inertia, frame, velocity, kinematics.bias_accelerations[link])
    for index, body in enumerate(model.bodies):
        link = model.link_of(index)
        if link != WORLD:
            fluid = _fluid_force(model, body, kinematics.frames[index], kinematics.velocities[index])
            bias_forces[link] = bias_forces[link] - fluid

    joint_forces = motor_forces - array(model.damping) * kinematics.speeds
    for joint in model.joints:
        joint_forces[joint.dof] -= joint.stiffness * narrow(qpos[joint.qpos] - joint.spring_reference)
    return TreeDynamics(inertias, bias_forces, array(model.armature), joint_forces)


def actuate(model: Model, controls: TracedArray, qpos: TracedArray, qvel: TracedArray) -> Actuation:
    """The manual's "Actuation model", with a fixed gain and an affine bias."""
    motor_forces = []
    joint_forces = zeros(model.nv)
    damping = zeros(model.nv)
    for motor, control in zip(model.motors, controls, strict=True):
        constant, per_length, per_velocity = motor.bias
        force = motor.gain * clip(control, *motor.control_range) + constant
        force = force + per_length * motor.gear * narrow(qpos[motor.qpos])
        force = force + per_velocity * motor.gear * qvel[motor.dof]
        damping[motor.dof] -= _if_within(force, motor.force_range, per_velocity * motor.gear**2)
        force = clip(force, *motor.force_range)
        motor_forces.append(force)
        joint_forces[motor.dof] += motor.gear * force
    for joint in model.joints:
        damping[joint.dof] = _if_within(joint_forces[joint.dof], joint.motor_force_range, damping[joint.dof])
        joint_forces[joint.dof] = clip(joint_forces[joint.dof], *joint.motor_force_range)
    return Actuation(array(motor_forces), joint_forces, damping)


def _if_within(force: Any, bounds: FloatRange, value: Any) -> Any:
    """`value` where the force is strictly within its bounds, and 0 elsewhere."""
    low, high = bounds
    if is_zero(value) or math.isinf(high - low):
        return value
    return where((force > low) & (force < high), value, 0.0)


def newton_euler(inertia: Inertia, frame: BodyFrame, velocity: TracedArray, acceleration: TracedArray) -> TracedArray:
    """The spatial force that gives a body this spatial acceleration."""
    centre = frame.point(inertia.centre)
    spin = velocity[:3]
    rotational = inertia.rotational(frame)
    force = (motion_at(centre, acceleration) + cross(spin, motion_at(centre, velocity))) * inertia.mass
    torque = rotational @ acceleration[:3] + cross(spin, rotational @ spin)
    total: TracedArray = force_at(centre, force) + join(torque, zeros(3))
    return total


def _fluid_force(model: Model, body: Body, frame: BodyFrame, velocity: TracedArray) -> TracedArray:
    """Drag and viscous resistance, on the box that has the body's mass and inertia."""
    if body.nominal_mass < _LEAST_MASS:
        return zeros(6)
    moments = np.array(body.principal_moments)
    half_sides = np.sqrt(1.5 * np.maximum(moments.sum() - 2 * moments, _LEAST_MASS) / body.nominal_mass)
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
    total: TracedArray = force_at(centre, axes @ force) + join(axes @ torque, zeros(3))
    return total
