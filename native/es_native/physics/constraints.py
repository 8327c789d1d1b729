"""MuJoCo's soft constraints, as in the manual's "Solver parameters" and "Constraint model".

A constraint is one or more rows. A row measures an acceleration x of the robot, and has a reference acceleration and a
weight. It pushes with the force weight × (reference - x), but never pulls. Only the friction of a joint
can pull too.
"""

from dataclasses import dataclass
from typing import Any

from es_native.physics.collisions import Contact
from es_native.physics.elementary import maximum, minimum, power
from es_native.physics.model import Joint, Model, Pair, Softness
from es_native.physics.spatial import TracedArray, array, cross
from es_native.physics.tracing import is_zero, narrow, where

_LEAST = 1e-15  # MuJoCo's mjMINVAL
_IMPEDANCE_RANGE = (1e-4, 0.9999)


@dataclass(frozen=True)
class ConstraintRow:
    """One direction in which a limit or a contact can push."""

    direction: TracedArray  # three entries for a contact, and one for a limit
    reference: Any
    weight: Any  # 1 / R in the manual; 0 in lanes where the constraint does not act

    def shortfall(self, acceleration: TracedArray) -> Any:
        """How far the acceleration is below the reference. The row pushes where this is positive."""
        return self.reference - self.direction @ acceleration

    def force(self, acceleration: TracedArray) -> TracedArray:
        force: TracedArray = self.direction * (self.weight * maximum(self.shortfall(acceleration), 0.0))
        return force


def limit_distances(joint: Joint, position: Any) -> list[tuple[Any, Any]]:
    """The distance to each limit that may act, and the direction in which it pushes."""
    if joint.limits is None:
        return []
    low, high = joint.limits
    above = narrow(position - low)
    below = narrow(high - position)
    if high - low < 2 * joint.softness.margin:  # both can act at once
        return [(above, 1.0), (below, -1.0)]
    return [(minimum(above, below), where(above < below, 1.0, -1.0))]


def limit_row(model: Model, joint: Joint, distance: Any, direction: Any, speed: Any, acts: Any) -> ConstraintRow:
    weight, spring, damping = _response(model, joint.softness, distance, 1.0)
    return ConstraintRow(array([direction]), spring - damping * direction * speed, where(acts, weight, 0.0))


def friction_row(model: Model, joint: Joint, speed: Any) -> ConstraintRow:
    """The row of a joint's dry friction, which is at its surface and so has no spring."""
    weight, _, damping = _response(model, joint.friction_softness, 0.0, 1.0)
    return ConstraintRow(array([1.0]), -damping * speed, weight)


def contact_rows(model: Model, pair: Pair, contact: Contact, velocity: TracedArray, acts: Any) -> list[ConstraintRow]:
    """One row along the normal, or the four edges of a pyramid of friction.

    `velocity` is that of the second geom relative to the first.
    """
    compliance = edge_compliance(pair.friction, model.impratio)
    weight, spring, damping = _response(model, pair.softness, contact.distance, compliance)
    weight = where(acts, weight, 0.0)
    reference = spring - damping * (contact.normal @ velocity)
    if pair.friction is None:
        return [ConstraintRow(contact.normal, reference, weight)]
    rows = []
    tangents = (contact.tangent, cross(contact.normal, contact.tangent))
    for tangent, friction in zip(tangents, pair.friction, strict=True):
        slope = tangent * friction
        sliding = damping * (slope @ velocity)
        if is_zero(tangent @ velocity):  # no joint moves the point that way, so the two edges act as one
            rows.append(ConstraintRow(contact.normal, reference, 2 * weight))
        else:
            rows.append(ConstraintRow(contact.normal + slope, reference - sliding, weight))
            rows.append(ConstraintRow(contact.normal - slope, reference + sliding, weight))
    return rows


def edge_compliance(friction: tuple[Any, ...] | None, impratio: float) -> Any:
    """How many times softer an edge of the pyramid is than a contact without friction."""
    if friction is None:
        return 1.0
    square = friction[0] * friction[0]  # MuJoCo takes the first coefficient for all four edges
    return 2 * square * (1 + square) / impratio


def hardness(softness: Softness, compliance: float) -> float:
    """The largest weight of a row, in units of the mass that it acts on."""
    impedance = max(_impedances(softness))
    return impedance / (1 - impedance) / compliance


def _response(model: Model, softness: Softness, distance: Any, compliance: Any) -> tuple[Any, Any, float]:
    """A row's weight, and the two terms of its reference: spring - damping × velocity."""
    depth = softness.margin - distance
    surface_impedance, full_impedance = _impedances(softness)
    rise = (full_impedance - surface_impedance) * _ramp(softness, depth)
    impedance = surface_impedance + rise
    inverse_mass = maximum(softness.inverse_mass * compliance, _LEAST)
    weight = impedance / ((1 - surface_impedance) * inverse_mass - rise * inverse_mass)

    if softness.solref[0] > 0:
        time_constant, damping_ratio = softness.solref
        time_constant = max(time_constant, model.least_time_constant)
        stiffness = 1 / (full_impedance * time_constant * damping_ratio) ** 2
        damping = 2 / (full_impedance * time_constant)
    else:
        negative_stiffness, negative_damping = softness.solref
        stiffness = -negative_stiffness / full_impedance**2
        damping = -negative_damping / full_impedance
    return weight, stiffness * impedance * depth, damping


def _ramp(softness: Softness, depth: Any) -> Any:
    """From 0 at the surface to 1 at the depth `width`, in two polynomial pieces that join at `midpoint`."""
    width, midpoint, exponent = softness.solimp[2:]
    midpoint = _bounded(midpoint)
    exponent = max(exponent, 1.0)
    if width <= _LEAST:
        return 0.5
    x = minimum(abs(depth) / width, 1.0)
    lower = midpoint * power(x / midpoint, exponent)
    upper = 1 - (1 - midpoint) * power((1 - x) / (1 - midpoint), exponent)
    return where(x > midpoint, upper, lower)


def _impedances(softness: Softness) -> tuple[float, float]:
    """The impedance at the surface, and at full depth."""
    return _bounded(softness.solimp[0]), _bounded(softness.solimp[1])


def _bounded(x: float) -> float:
    low, high = _IMPEDANCE_RANGE
    return min(max(x, low), high)
