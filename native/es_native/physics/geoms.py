"""The shapes that can collide, as plain constants."""

import enum
import math
from dataclasses import dataclass


class Shape(enum.Enum):
    """The kinds of geom that the simulator has, with the meaning of their sizes."""

    PLANE = enum.auto()  # no sizes; its normal is its z axis
    CAPSULE = enum.auto()  # the radius, and the half length along z, which is 0 for a sphere
    ELLIPSOID = enum.auto()  # the radius along each axis
    CYLINDER = enum.auto()  # the radius, and the half length along z
    BOX = enum.auto()  # the half length along each axis


@dataclass(frozen=True)
class Geom:
    """A shape that is fixed in a body."""

    body: int
    position: tuple[float, ...]
    quaternion: tuple[float, ...]
    shape: Shape
    sizes: tuple[float, ...]

    @property
    def is_plane(self) -> bool:
        return self.shape == Shape.PLANE

    @property
    def inner_radius(self) -> float:
        """The radius of the largest sphere around the centre that fits into the geom."""
        return self.sizes[0] if self.shape == Shape.CAPSULE else min(self.sizes)

    @property
    def outer_radius(self) -> float:
        """The radius of the smallest sphere around the centre that holds the geom."""
        if self.shape == Shape.CAPSULE:
            return sum(self.sizes)
        if self.shape == Shape.ELLIPSOID:
            return max(self.sizes)
        return math.hypot(*self.sizes)
