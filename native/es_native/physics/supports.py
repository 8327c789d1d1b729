"""Constraints on a single joint or body: limits, and contacts with a plane.

A row that pushes adds weight × (direction · a - reference)² / 2 to the cost, which is the form of an inertia and a
force. So these constraints join the dynamics of their own joint or body, and the robot stays a tree.
"""

import functools
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from es_native.physics.articulated import Accelerations
from es_native.physics.collisions import plane_contacts
from es_native.physics.constraints import Row, contact_rows, limit_distances, limit_row
from es_native.physics.dynamics import Dynamics
from es_native.physics.kinematics import Kinematics
from es_native.physics.model import Model, Pair
from es_native.physics.pivoting import Pivoting, slack_variable
from es_native.physics.spatial import (
    Array,
    force_at,
    from_upper_triangle,
    motion_at,
    point_inertia,
    symmetric,
    upper_triangle,
    zeros,
)
from es_native.physics.tracing import Kind, Trace, Value, Variable, any_lane, where


@dataclass(frozen=True)
class Lanes:
    """Masks that say how to treat each lane."""

    live: Value  # the others need no constraints
    warm: Value  # the last solve was of the same episode, so its guesses may be used


class _Constraint:
    """Rows, with the guess of which of them push."""

    def __init__(self, trace: Trace, rows: list[Row], acts: Value, keeps_guess: Value) -> None:
        self._rows = rows
        self._acts = acts
        self._slack = [slack_variable(trace) for _ in rows]
        for slack in self._slack:
            slack.set(slack.get() & keeps_guess)

    def mass_and_force(self) -> tuple[Array, Array]:
        """What the rows that push add to the dynamics of their point or joint."""
        size = len(self._rows[0].direction)
        mass = zeros(size, size)
        force = zeros(size)
        for row, slack in zip(self._rows, self._slack, strict=True):
            weighted = row.direction * where(slack.get(), 0.0, row.weight)
            mass = mass + np.outer(weighted, row.direction)
            force = force + weighted * row.reference
        return symmetric(mass), force

    def correct(self, pivoting: Pivoting, acceleration: Array) -> None:
        for row, slack in zip(self._rows, self._slack, strict=True):
            pivoting.correct(slack, row.shortfall(acceleration), self._acts)

    def force(self, acceleration: Array) -> Array:
        return sum((row.force(acceleration) for row in self._rows), zeros(len(acceleration)))


class Limits:
    """The limits of all joints."""

    def __init__(self, trace: Trace, model: Model, kinematics: Kinematics, qpos: Array, lanes: Lanes) -> None:
        self._limits: list[tuple[int, _Constraint]] = []
        for joint in model.joints:
            if joint.range is None:
                continue
            for distance, direction in limit_distances(joint, qpos[joint.qpos]):
                acts = lanes.live & (distance < joint.softness.margin)
                row = limit_row(model, joint, distance, direction, kinematics.speeds[joint.dof], acts)
                self._limits.append((joint.dof, _Constraint(trace, [row], acts, acts & lanes.warm)))

    def added_to(self, dynamics: Dynamics) -> Dynamics:
        armature = dynamics.armature.copy()
        forces = dynamics.joint_forces.copy()
        for dof, limit in self._limits:
            mass, force = limit.mass_and_force()
            armature[dof] += mass[0, 0]
            forces[dof] += force[0]
        return Dynamics(dynamics.inertias, dynamics.bias_forces, armature, forces)

    def correct(self, pivoting: Pivoting, accelerations: Accelerations) -> None:
        for dof, limit in self._limits:
            limit.correct(pivoting, accelerations.joints[dof : dof + 1])

    def forces(self, accelerations: Accelerations) -> Array:
        """By degree of freedom."""
        forces = zeros(len(accelerations.joints))
        for dof, limit in self._limits:
            forces[dof] += limit.force(accelerations.joints[dof : dof + 1])[0]
        return forces


@dataclass(frozen=True)
class _Point:
    """A place where a body may touch a plane. Its `position` and `constraint` exist only where `needed` holds."""

    pair: Pair
    touches: Value
    needed: Value
    position: Array
    constraint: _Constraint


class PlaneContacts:
    """The contacts of all bodies with planes. A point costs next to nothing unless it touches in some lane."""

    def __init__(self, trace: Trace, model: Model, kinematics: Kinematics, dynamics: Dynamics, lanes: Lanes) -> None:
        self._trace = trace
        pairs = [pair for pair in model.pairs if pair.first.is_plane]
        bodies = sorted({model.link_of(pair.second.body) for pair in pairs})
        self._inertias = {body: trace.variables(upper_triangle(dynamics.inertias[body])) for body in bodies}
        self._bias_forces = {body: trace.variables(dynamics.bias_forces[body]) for body in bodies}

        tests = []  # all of them before the first branch, while their operands are at hand
        for pair in pairs:
            for end, contact in enumerate(plane_contacts(pair, kinematics.frames)):
                touches = lanes.live & (contact.distance < pair.softness.margin)
                touched = Variable(trace, Kind.MASK, persistent=True)
                tests.append((pair, end, touches, any_lane(touches), touched.get()))
                touched.set(touches)
        self._needed = {
            body: _any_of([test[2] for test in tests if model.link_of(test[0].second.body) == body]) for body in bodies
        }

        self._points: dict[int, list[_Point]] = {body: [] for body in bodies}
        for body in bodies:
            with trace.when(self._needed[body]):
                for pair, end, touches, needed, touched_before in tests:
                    if model.link_of(pair.second.body) != body:
                        continue
                    with trace.when(needed):
                        contact = plane_contacts(pair, kinematics.frames)[end]
                        velocity = motion_at(contact.point, kinematics.velocities[body])
                        rows = contact_rows(model, pair, contact, velocity, touches)
                        constraint = _Constraint(trace, rows, touches, touches & touched_before & lanes.warm)
                    self._points[body].append(_Point(pair, touches, needed, contact.point, constraint))

    def added_to(self, dynamics: Dynamics) -> Dynamics:
        for body, points in self._points.items():
            with self._trace.when(self._needed[body]):
                self._inertias[body].set(upper_triangle(dynamics.inertias[body]))
                self._bias_forces[body].set(dynamics.bias_forces[body])
                for point in points:
                    with self._trace.when(point.needed):
                        mass, force = point.constraint.mass_and_force()
                        self._inertias[body].add(upper_triangle(point_inertia(point.position, mass)))
                        self._bias_forces[body].add(-force_at(point.position, force))
        inertias = {body: from_upper_triangle(each.get(), 6) for body, each in self._inertias.items()}
        forces = {body: each.get() for body, each in self._bias_forces.items()}
        return Dynamics(
            dynamics.inertias | inertias, dynamics.bias_forces | forces, dynamics.armature, dynamics.joint_forces
        )

    def correct(self, pivoting: Pivoting, accelerations: Accelerations) -> None:
        for body, points in self._points.items():
            with self._trace.when(self._needed[body]):
                for point in points:
                    with self._trace.when(point.needed):
                        point.constraint.correct(pivoting, motion_at(point.position, accelerations.bodies[body]))

    def add_forces(self, totals: list[Any], kinematics: Kinematics, accelerations: Accelerations) -> None:
        """Add the spatial force of each contact to the variables of its two bodies."""
        for body, points in self._points.items():
            for point in points:
                ground = point.pair.first.body
                with self._trace.when(point.needed):
                    force = point.constraint.force(motion_at(point.position, accelerations.bodies[body]))
                    totals[point.pair.second.body].add(force_at(point.position, force))
                    shift = kinematics.frames[body].origin - kinematics.frames[ground].origin
                    totals[ground].add(-force_at(point.position + shift, force))


def _any_of(masks: list[Value]) -> Value:
    return any_lane(functools.reduce(operator.or_, masks))
