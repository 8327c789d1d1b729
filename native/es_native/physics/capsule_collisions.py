"""Where spheres and capsules touch each other. Each contact is that of two spheres, one on each segment."""

from typing import Any

from es_native.physics.collisions import PARALLEL, Contact, Segment, default_tangent, nearest_points
from es_native.physics.model import Pair
from es_native.physics.spatial import TracedArray, choose, cross, length, normalised
from es_native.physics.tracing import is_zero

_COINCIDENT = 1e-5  # two centres coincide if their distance is below this fraction of the radii


class CapsuleAndCapsule:
    """Two spheres or capsules in one pose."""

    def __init__(self, pair: Pair, first: Segment, second: Segment) -> None:
        self._first = first
        self._second = second
        self._first_radius = pair.first.inner_radius
        self._radii = pair.first.inner_radius + pair.second.inner_radius
        self._nearest = nearest_points(first, second)
        self.least_distance = self._distance(*self._nearest)
        self.contact_range = pair.softness.margin

    def contacts(self) -> list[Contact]:
        """Capsules that are parallel in every pose touch along a line, and have a contact at each end of it."""
        first = self._first
        second = self._second
        across = cross(first.axis, second.axis)
        if first.is_point or second.is_point or not all(map(is_zero, across)):
            return [self._contact(*self._nearest, across)]
        points = [first.nearest(end) for end in second.ends]
        return [self._contact(point, second.nearest(point), across) for point in points]

    def _distance(self, first: TracedArray, second: TracedArray) -> Any:
        return length(second - first) - self._radii

    def _contact(self, first: TracedArray, second: TracedArray, across: TracedArray) -> Contact:
        """The contact of the spheres around two points. If the points coincide, its normal is `across` both axes."""
        distance = self._distance(first, second)
        coincide = length(second - first) < _COINCIDENT * self._radii
        fallback = choose(across @ across < PARALLEL, [1.0, 0.0, 0.0], across)
        normal = normalised(choose(coincide, fallback, second - first))
        point = first + normal * (self._first_radius + 0.5 * distance)
        return Contact(distance, point, normal, default_tangent(normal))
