"""Contacts with planes, as the solver sees them. The code for a point is skipped unless it touches in some lane."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace

from es_native.physics.articulated import Accelerations
from es_native.physics.collisions import ContactForce
from es_native.physics.constraints import contact_rows
from es_native.physics.dynamics import TreeDynamics
from es_native.physics.geoms import Shape
from es_native.physics.kinematics import Kinematics
from es_native.physics.model import Model, Pair
from es_native.physics.pivoting import LaneMasks, Pivoting, TreeConstraint
from es_native.physics.plane_collisions import least_plane_distance, plane_contacts
from es_native.physics.spatial import (
    TracedArray,
    force_at,
    from_upper_triangle,
    motion_at,
    narrowed,
    point_inertia,
    upper_triangle,
)
from es_native.physics.tracing import Kind, Trace, TracedValue, Variable, Variables, any_lane, where


class _PlanePoint:
    """A possible contact of a geom with a plane. What `make_rows` sets is defined only while `needed` holds."""

    def __init__(self, trace: Trace, pair: Pair, number: int, touches: TracedValue) -> None:
        self.pair = pair
        self.touches = touches
        self.needed = any_lane(touches)
        self._number = number  # among the contacts of the pair
        touched = Variable(trace, Kind.MASK, persistent=True)
        self._touched_before = touched.get()
        touched.set(touches)

    def make_rows(self, trace: Trace, model: Model, kinematics: Kinematics, lanes: LaneMasks) -> None:
        with trace.when(self.needed):
            contact = plane_contacts(self.pair, kinematics.frames)[self._number]
            velocity = motion_at(contact.point, kinematics.velocities[self.pair.second.body])
            rows = contact_rows(model, self.pair, contact, velocity, self.touches)
            self.position = contact.point
            self.normal = contact.normal
            keeps_guess = self.touches & self._touched_before & lanes.warm
            self.constraint = TreeConstraint(trace, rows, self.touches, keeps_guess)

    def force(self, accelerations: Accelerations) -> TracedArray:
        """The force of the plane on the geom."""
        return self.constraint.force(motion_at(self.position, accelerations.bodies[self.pair.second.body]))


@dataclass(frozen=True)
class _LinkOnPlane:
    """A link with the points at which it can touch a plane."""

    index: int
    points: list[_PlanePoint]
    needed: TracedValue  # one of its points touches in some lane
    inertia: Variables  # with that of the contacts; the upper triangle
    bias_force: Variables


class PlaneContacts:
    """The contacts with planes in one pass. A contact that pushes acts as a mass at its point, and a force."""

    def __init__(
        self, trace: Trace, model: Model, kinematics: Kinematics, dynamics: TreeDynamics, lanes: LaneMasks
    ) -> None:
        self._trace = trace
        points: dict[int, list[_PlanePoint]] = {}
        for pair in model.plane_pairs:
            for number, touches in enumerate(_touching(trace, pair, kinematics, lanes.live)):
                link_index = model.link_of(pair.second.body)
                points.setdefault(link_index, []).append(_PlanePoint(trace, pair, number, touches))

        self._links = []
        for index, own in points.items():
            needed = any_lane(functools.reduce(operator.or_, [point.touches for point in own]))
            inertia = trace.variables(upper_triangle(dynamics.inertias[index]))
            bias_force = trace.variables(dynamics.bias_forces[index])
            self._links.append(_LinkOnPlane(index, own, needed, inertia, bias_force))
        for link in self._links:
            with trace.when(link.needed):
                for point in link.points:
                    point.make_rows(trace, model, kinematics, lanes)

    def added_to(self, dynamics: TreeDynamics) -> TreeDynamics:
        """The dynamics with the contacts that are guessed to push."""
        for link in self._links:
            with self._trace.when(link.needed):
                link.inertia.set(upper_triangle(dynamics.inertias[link.index]))
                link.bias_force.set(dynamics.bias_forces[link.index])
                for point in link.points:
                    with self._trace.when(point.needed):
                        mass, force = point.constraint.mass_and_force()
                        link.inertia.add(upper_triangle(point_inertia(point.position, mass)))
                        link.bias_force.add(-force_at(point.position, force))
        inertias = {link.index: from_upper_triangle(link.inertia.get(), 6) for link in self._links}
        forces = {link.index: link.bias_force.get() for link in self._links}
        return replace(dynamics, inertias=dynamics.inertias | inertias, bias_forces=dynamics.bias_forces | forces)

    def correct(self, pivoting: Pivoting, accelerations: Accelerations) -> None:
        for link in self._links:
            with self._trace.when(link.needed):
                for point in link.points:
                    with self._trace.when(point.needed):
                        acceleration = motion_at(point.position, accelerations.bodies[link.index])
                        point.constraint.correct(pivoting, acceleration)

    def add_forces(self, totals: list[Variables], kinematics: Kinematics, accelerations: Accelerations) -> None:
        """Add the spatial force of each contact to the variables of its two bodies."""
        for link in self._links:
            for point in link.points:
                ground = point.pair.first.body
                body = point.pair.second.body
                with self._trace.when(point.needed):
                    force = point.force(accelerations)
                    shift = kinematics.frames[body].origin - kinematics.frames[ground].origin
                    totals[body].add(force_at(point.position, force))
                    totals[ground].add(-force_at(point.position + shift, force))

    def visit_forces(
        self, body: int, kinematics: Kinematics, accelerations: Accelerations, visit: Callable[[ContactForce], None]
    ) -> None:
        """Trace `visit` for each contact of a body, in a branch that runs if some lane has the contact."""
        for link in self._links:
            for point in link.points:
                if body not in (point.pair.first.body, point.pair.second.body):
                    continue
                with self._trace.when(point.needed):
                    size = where(point.touches, point.force(accelerations) @ point.normal, 0.0)
                    shift = kinematics.frames[point.pair.second.body].origin - kinematics.frames[body].origin
                    outward = point.normal if body == point.pair.first.body else -point.normal
                    visit(ContactForce(point.position + narrowed(shift), outward, size))


def _touching(trace: Trace, pair: Pair, kinematics: Kinematics, live: TracedValue) -> list[TracedValue]:
    """The lanes that have each possible contact. A shape with costly points is first tested by a sphere around it."""
    frames = kinematics.frames
    margin = pair.softness.margin
    if pair.second.shape == Shape.CAPSULE:
        return [live & (contact.distance < margin) for contact in plane_contacts(pair, frames)]
    touches = [trace.variable(False, Kind.MASK) for _ in plane_contacts(pair, frames)]
    is_near = live & (least_plane_distance(pair, frames) < margin)
    with trace.when(any_lane(is_near)):
        for variable, contact in zip(touches, plane_contacts(pair, frames), strict=True):
            variable.set(is_near & (contact.distance < margin))
    return [variable.get() for variable in touches]
