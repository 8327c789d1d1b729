"""A body and all its descendants, taken as one system."""

from collections.abc import Callable

from es_native.physics.dynamics import newton_euler
from es_native.physics.inertia import Inertia
from es_native.physics.kinematics import Kinematics
from es_native.physics.model import Model
from es_native.physics.spatial import TracedArray, cross, join, motion_at, narrowed, zeros
from es_native.physics.tracing import is_zero


class Subtree:
    """Its bodies may belong to several trees, as the world's do. So its sums are taken from an `origin` of its own."""

    def __init__(self, model: Model, kinematics: Kinematics, root: int) -> None:
        self._kinematics = kinematics
        self._root = root
        self._inertias = {body: Inertia.of_body(model.bodies[body]) for body in model.subtree(root)}
        self._mass = sum(inertia.mass for inertia in self._inertias.values())
        # An origin that travels with the robot keeps the terms of the sums small.
        first_link = next((link for link in model.links if link in self._inertias), root)
        self.origin = kinematics.frames[first_link].origin

    def centre_of_mass(self) -> TracedArray:
        """Measured from `origin`. A subtree without mass has that of its root."""
        if is_zero(self._mass):
            return self._position(self._root)
        return self._mean(self._position)

    def velocity(self) -> TracedArray:
        """That of the centre of mass."""
        if is_zero(self._mass):
            return zeros(3)
        return self._mean(self._velocity)

    def angular_momentum(self) -> TracedArray:
        """About the centre of mass."""
        centre = self.centre_of_mass()
        total = zeros(3)
        for body, inertia in self._inertias.items():
            spin = inertia.rotational(self._kinematics.frames[body]) @ self._kinematics.velocities[body][:3]
            total = total + spin + cross(narrowed(self._position(body) - centre), self._velocity(body)) * inertia.mass
        return total

    def supporting_force(self, accelerations: list[TracedArray], contact_forces: list[TracedArray]) -> TracedArray:
        """The spatial force of the root's parent on the root. As in MuJoCo, it includes the force of a fluid."""
        frames = self._kinematics.frames
        total = zeros(6)
        for body, inertia in self._inertias.items():
            needed = newton_euler(inertia, frames[body], self._kinematics.velocities[body], accelerations[body])
            force = needed - contact_forces[body]
            shift = narrowed(frames[body].origin - frames[self._root].origin)
            total = total + force + join(cross(shift, force[3:]), zeros(3))
        return total

    def _position(self, body: int) -> TracedArray:
        frame = self._kinematics.frames[body]
        position: TracedArray = frame.origin - self.origin + frame.point(self._inertias[body].centre)
        return position

    def _velocity(self, body: int) -> TracedArray:
        centre = self._kinematics.frames[body].point(self._inertias[body].centre)
        return motion_at(centre, self._kinematics.velocities[body])

    def _mean(self, value_of: Callable[[int], TracedArray]) -> TracedArray:
        """The mean over the bodies, weighted by mass."""
        total = zeros(3)
        for body, inertia in self._inertias.items():
            total = total + value_of(body) * (inertia.mass / self._mass)
        return total
