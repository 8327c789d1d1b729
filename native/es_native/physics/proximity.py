"""Finds the contacts between spheres and capsules, without testing every pair in every pass.

Each pair remembers a clearance: its last measured distance, minus the most that its geoms can have moved since. It is
measured again only when that is used up in some lane. This skips no contact, so no result depends on it.
"""

from collections.abc import Callable
from typing import Any

from es_native.physics.collisions import (
    Contact,
    Segment,
    are_parallel,
    nearest_points,
    parallel_points,
    segment,
    sphere_contact,
    surface_distance,
)
from es_native.physics.geoms import Geom
from es_native.physics.kinematics import Kinematics
from es_native.physics.model import Pair
from es_native.physics.spatial import TracedArray, cross, length
from es_native.physics.tracing import Trace, TracedValue, Variable, Variables, any_lane

_ALLOWANCE = 1e-3  # this fraction of the radii is taken off a clearance, to allow for rounding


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
    segments = {geom: segment(geom, kinematics.frames[geom.body], origin) for geom in geoms}
    parallel = [are_parallel(segments[pair.first], segments[pair.second]) for pair in pairs]
    travel: dict[Geom, Any] = {geom: _travel(trace, segments[geom]) for geom in geoms}

    for pair, is_parallel in zip(pairs, parallel, strict=True):
        first = segments[pair.first]
        second = segments[pair.second]
        radii = pair.first.radius + pair.second.radius
        clearance = Variable(trace, trace.real, persistent=True)
        clearance.set(clearance.get() - travel[pair.first] - travel[pair.second])
        is_clear = clearance.get() > 0  # false for NaN
        with trace.when(any_lane(live & ~is_clear)):
            nearest = nearest_points(first, second)
            clearance.set(surface_distance(pair, *nearest) - (pair.softness.margin + _ALLOWANCE * radii))
            with trace.when(any_lane(live & (clearance.get() < 0))):
                point_pairs = parallel_points(first, second) if is_parallel else [nearest]
                for points in point_pairs:
                    contact = sphere_contact(pair, *points, cross(first.axis, second.axis))
                    touches = live & (contact.distance < pair.softness.margin)
                    with trace.when(any_lane(touches)):
                        on_contact(pair, contact, touches)


def _travel(trace: Trace, now: Segment) -> Any:
    """The most that any point of a segment has moved since the last pass."""
    centre = Variables(trace, [trace.real] * 3, persistent=True)
    axis = Variables(trace, [trace.real] * 3, persistent=True)
    travel = length(now.centre - centre.get()) + now.half_length * length(now.axis - axis.get())
    centre.set(now.centre)
    axis.set(now.axis)
    return travel
