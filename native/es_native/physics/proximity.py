"""Finds the contacts between spheres, capsules and boxes, without testing every pair in every pass.

Each pair remembers a clearance: its last measured distance, minus the most that its geoms can have moved since. It is
measured again only when that is used up in some lane. This skips no contact, so no result depends on it.
"""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

from es_native.physics.box_collisions import POSSIBLE_CONTACTS, BoxAndBox
from es_native.physics.capsule_box_collisions import CapsuleAndBox
from es_native.physics.capsule_collisions import CapsuleAndCapsule
from es_native.physics.collisions import Contact, OrientedBox, Segment, solid
from es_native.physics.geoms import Shape
from es_native.physics.kinematics import BodyFrame, Kinematics
from es_native.physics.model import Pair
from es_native.physics.plane_collisions import plane_contacts
from es_native.physics.spatial import TracedArray, length
from es_native.physics.tracing import Kind, Trace, TracedValue, Variable, Variables, any_lane, where

_ALLOWANCE = 1e-3  # this fraction of the inner radii is taken off a clearance, to allow for rounding
_CONTACT_SIZE = 10  # the distance, point, normal and tangent


class Collision(Protocol):
    """Two solids in one pose. Making it traces only what `least_distance` needs."""

    least_distance: Any  # their distance is at least this
    contact_range: float  # they have no contact beyond this distance

    def contacts(self) -> list[Contact]:
        """The possible contacts."""


def most_contacts(pair: Pair) -> int:
    """How many possible contacts two solids can have."""
    return POSSIBLE_CONTACTS if pair.first.shape == Shape.BOX else 2


def pair_contacts(pair: Pair, frames: list[BodyFrame]) -> list[Contact]:
    """The possible contacts of any pair, without a branch. Points are measured from the second geom's tree."""
    if pair.first.is_plane:
        return plane_contacts(pair, frames)
    return _collision(pair, *_solids(pair, frames)).contacts()


def count_contacts(trace: Trace, pair: Pair, frames: list[BodyFrame]) -> Any:
    """How many contacts a pair has. Those of two solids are traced in a branch that runs if they are near."""
    if pair.first.is_plane:
        return _count(pair, pair_contacts(pair, frames))
    count = trace.variable(0.0)
    clearance = trace.variable(_clearance(pair, _collision(pair, *_solids(pair, frames))))
    with trace.when(any_lane(clearance.get() < 0)):
        count.set(_count(pair, pair_contacts(pair, frames)))
    return count.get()


def find_contacts(
    trace: Trace,
    pairs: list[Pair],
    kinematics: Kinematics,
    origin: TracedArray,
    live: TracedValue,
    on_contact: Callable[[Pair, Contact, TracedValue], None],
) -> None:
    """Trace `on_contact(pair, contact, touches)` in a branch that runs if some lane has the contact."""
    geoms = dict.fromkeys(geom for pair in pairs for geom in (pair.first, pair.second))
    solids = {geom: solid(geom, kinematics.frames[geom.body], origin) for geom in geoms}
    travel = {geom: _travel(trace, solids[geom]) for geom in geoms}
    buffer = Variables(trace, [trace.real] * _CONTACT_SIZE, POSSIBLE_CONTACTS)

    for pair in pairs:
        clearance = Variable(trace, trace.real, persistent=True)
        clearance.set(clearance.get() - travel[pair.first] - travel[pair.second])
        is_clear = clearance.get() > 0  # false for NaN
        with trace.when(any_lane(live & ~is_clear)):
            collision = _collision(pair, solids[pair.first], solids[pair.second])
            clearance.set(_clearance(pair, collision))
            with trace.when(any_lane(live & (clearance.get() < 0))):
                for contact in _each(trace, collision.contacts(), buffer):
                    touches = live & (contact.distance < pair.softness.margin)
                    with trace.when(any_lane(touches)):
                        on_contact(pair, contact, touches)


def _collision(pair: Pair, first: Segment | OrientedBox, second: Segment | OrientedBox) -> Collision:
    """In a pair with one box, the box comes second."""
    if isinstance(second, Segment):
        assert isinstance(first, Segment)
        return CapsuleAndCapsule(pair, first, second)
    if isinstance(first, Segment):
        return CapsuleAndBox(pair, first, second)
    return BoxAndBox(pair, first, second)


def _solids(pair: Pair, frames: list[BodyFrame]) -> list[Segment | OrientedBox]:
    origin = frames[pair.second.body].origin
    return [solid(geom, frames[geom.body], origin) for geom in (pair.first, pair.second)]


def _clearance(pair: Pair, collision: Collision) -> Any:
    """How far two solids can move before they may have a contact."""
    allowance = _ALLOWANCE * (pair.first.inner_radius + pair.second.inner_radius)
    return collision.least_distance - (collision.contact_range + allowance)


def _count(pair: Pair, contacts: list[Contact]) -> Any:
    return sum(where(contact.distance < pair.softness.margin, 1.0, 0.0) for contact in contacts)


def _each(trace: Trace, contacts: list[Contact], buffer: Variables) -> Iterator[Contact]:
    """Each contact in turn. Many are visited by a loop in the code, so that their rows are traced only once."""
    if len(contacts) <= 2:
        yield from contacts
        return
    count = trace.variable(0, Kind.INDEX)
    for contact in contacts:
        buffer.set([contact.distance, *contact.point, *contact.normal, *contact.tangent], count.get())
        count.set(count.get() + 1)
    with trace.count(count.get()) as index:
        entries = buffer.get(index)
        yield Contact(entries[0], *entries[1:].reshape(3, 3))


def _travel(trace: Trace, now: Segment | OrientedBox) -> Any:
    """The most that any point of a solid has moved since the last pass."""
    travel = _change(trace, now.centre)
    if isinstance(now, Segment):
        return travel + now.half_length * _change(trace, now.axis)
    return travel + now.half_lengths @ [_change(trace, axis) for axis in now.axes]


def _change(trace: Trace, vector: TracedArray) -> Any:
    """The length of the difference between a vector and its value in the last pass."""
    if not any(isinstance(entry, TracedValue) for entry in vector):
        return 0.0
    last = Variables(trace, [trace.real] * 3, persistent=True)
    change = length(vector - last.get())
    last.set(vector)
    return change
