"""Sites and sensors, as plain constants."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Site:
    """A point on a body that a task can observe."""

    body: int
    position: tuple[float, ...]


@dataclass(frozen=True)
class Sensor:
    """What fills some entries of `sensordata`."""
