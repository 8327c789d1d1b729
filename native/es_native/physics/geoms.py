"""The shapes that can collide, as plain constants."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Geom:
    """A capsule along its own z axis, or a plane with that normal. A sphere is a capsule without length."""

    body: int
    position: tuple[float, ...]
    quaternion: tuple[float, ...]
    is_plane: bool
    radius: float
    half_length: float
