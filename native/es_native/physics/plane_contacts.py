"""Contacts with planes, as the solver sees them. The code for a point is skipped unless it touches in some lane."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from es_native.physics.articulated import Accelerations
from es_native.physics.collisions import ContactForce
from es_native.physics.constraints import contact_rows
from es_native.physics.dynamics import TreeDynamics
from es_native.physics.geoms import Shape
from es_native.physics.kinematics import BodyFrame, Kinematics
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
        self.touched_before = touched.get()
        touched.set(touches)

    def make_rows(self, trace: Trace, model: Model, kinematics: Kinematics, lanes: LaneMasks) -> None:
        contact = plane_contacts(self.pair, kinematics.frames)[self._number]
        velocity = motion_at(contact.point, kinematics.velocities[self.pair.second.body])
        rows = contact_rows(model, self.pair, contact, velocity, self.touches)
        self.position = contact.point
        self.normal = contact.normal
        keeps_guess = self.touches & self.touched_before & lanes.warm
        self.constraint = TreeConstraint(trace, rows, self.touches, keeps_guess)

    def force(self, accelerations: Accelerations) -> TracedArray:
        """The force of the plane on the geom."""
        return self.constraint.force(motion_at(self.position, accelerations.bodies[self.pair.second.body]))


class _GeomOnPlane:
    """The points of a pair. Except for spheres and capsules, they exist only if a sphere around the geom touches."""

    def __init__(self, trace: Trace, pair: Pair, frames: list[BodyFrame], live: TracedValue) -> None:
        self.pair = pair
        self._trace = trace
        self._near_in_any_lane = None
        if pair.second.shape == Shape.CAPSULE:
            self.touches = self._find_points(frames, live)
            return

        is_near = live & (least_plane_distance(pair, frames) < pair.softness.margin)
        self._near_in_any_lane = any_lane(is_near)
        was_near = Variable(trace, Kind.MASK, persistent=True)
        touches = trace.variable(False, Kind.MASK)
        with trace.when(self._near_in_any_lane):
            touches.set(self._find_points(frames, is_near))
            for point in self._points:  # what a point remembers is out of date if this branch did not run
                point.touched_before &= was_near.get()
        was_near.set(is_near)
        self.touches = touches.get()

    def needed_points(self) -> Iterator[_PlanePoint]:
        is_near = self._near_in_any_lane
        with contextlib.nullcontext() if is_near is None else self._trace.when(is_near):
            for point in self._points:
                with self._trace.when(point.needed):
                    yield point

    def _find_points(self, frames: list[BodyFrame], lanes: TracedValue) -> TracedValue:
        """Make the points, and return those of the lanes in which any of them touches."""
        self._points = []
        for number, contact in enumerate(plane_contacts(self.pair, frames)):
            touches = lanes & (contact.distance < self.pair.softness.margin)
            self._points.append(_PlanePoint(self._trace, self.pair, number, touches))
        return functools.reduce(operator.or_, [point.touches for point in self._points])


@dataclass(frozen=True)
class _LinkOnPlane:
    """A link with the geoms of it that can touch a plane."""

    index: int
    geoms: list[_GeomOnPlane]
    needed: TracedValue  # one of them touches in some lane
    inertia: Variables  # with that of the contacts; the upper triangle
    bias_force: Variables


class PlaneContacts:
    """The contacts with planes in one pass. A contact that pushes acts as a mass at its point, and a force."""

    def __init__(
        self, trace: Trace, model: Model, kinematics: Kinematics, dynamics: TreeDynamics, lanes: LaneMasks
    ) -> None:
        self._trace = trace
        # What needs no branch comes first, as a value that is used after a branch has to go through memory.
        indices = dict.fromkeys(model.link_of(pair.second.body) for pair in model.plane_pairs)
        inertias = {index: trace.variables(upper_triangle(dynamics.inertias[index])) for index in indices}
        bias_forces = {index: trace.variables(dynamics.bias_forces[index]) for index in indices}
        pairs = sorted(model.plane_pairs, key=lambda pair: pair.second.shape != Shape.CAPSULE)
        self._geoms = [_GeomOnPlane(trace, pair, kinematics.frames, lanes.live) for pair in pairs]

        self._links = []
        for index in indices:
            own = [geom for geom in self._geoms if model.link_of(geom.pair.second.body) == index]
            needed = any_lane(functools.reduce(operator.or_, [geom.touches for geom in own]))
            self._links.append(_LinkOnPlane(index, own, needed, inertias[index], bias_forces[index]))
        for link in self._links:
            with trace.when(link.needed):
                for point in _needed_points(link.geoms):
                    point.make_rows(trace, model, kinematics, lanes)

    def added_to(self, dynamics: TreeDynamics) -> TreeDynamics:
        """The dynamics with the contacts that are guessed to push."""
        for link in self._links:
            with self._trace.when(link.needed):
                link.inertia.set(upper_triangle(dynamics.inertias[link.index]))
                link.bias_force.set(dynamics.bias_forces[link.index])
                for point in _needed_points(link.geoms):
                    mass, force = point.constraint.mass_and_force()
                    link.inertia.add(upper_triangle(point_inertia(point.position, mass)))
                    link.bias_force.add(-force_at(point.position, force))
        inertias = {link.index: from_upper_triangle(link.inertia.get(), 6) for link in self._links}
        forces = {link.index: link.bias_force.get() for link in self._links}
        return replace(dynamics, inertias=dynamics.inertias | inertias, bias_forces=dynamics.bias_forces | forces)

    def correct(self, pivoting: Pivoting, accelerations: Accelerations) -> None:
        for link in self._links:
            with self._trace.when(link.needed):
                for point in _needed_points(link.geoms):
                    acceleration = motion_at(point.position, accelerations.bodies[link.index])
                    point.constraint.correct(pivoting, acceleration)

    def add_forces(self, totals: list[Variables], kinematics: Kinematics, accelerations: Accelerations) -> None:
        """Add the spatial force of each contact to the variables of its two bodies."""
        for link in self._links:
            for point in _needed_points(link.geoms):
                ground = point.pair.first.body
                body = point.pair.second.body
                force = point.force(accelerations)
                shift = kinematics.frames[body].origin - kinematics.frames[ground].origin
                totals[body].add(force_at(point.position, force))
                totals[ground].add(-force_at(point.position + shift, force))

    def visit_forces(
        self, body: int, kinematics: Kinematics, accelerations: Accelerations, visit: Callable[[ContactForce], None]
    ) -> None:
        """Trace `visit` for each contact of a body, in a branch that runs if some lane has the contact."""
        geoms = [geom for geom in self._geoms if body in (geom.pair.first.body, geom.pair.second.body)]
        for point in _needed_points(geoms):
            size = where(point.touches, point.force(accelerations) @ point.normal, 0.0)
            shift = kinematics.frames[point.pair.second.body].origin - kinematics.frames[body].origin
            outward = point.normal if body == point.pair.first.body else -point.normal
            visit(ContactForce(point.position + narrowed(shift), outward, size))


def _needed_points(geoms: list[_GeomOnPlane]) -> Iterator[_PlanePoint]:
    """Each point in turn, in a branch that runs if it touches in some lane."""
    for geom in geoms:
        yield from geom.needed_points()
