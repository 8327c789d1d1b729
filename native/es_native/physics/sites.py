"""Sites and sensors, as plain constants."""

import enum
from dataclasses import dataclass


@dataclass(frozen=True)
class Site:
    """A frame that is fixed in a body. A sensor on a body or on a geom has one too."""

    body: int
    position: tuple[float, ...] = (0.0, 0.0, 0.0)
    quaternion: tuple[float, ...] = (1.0, 0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Zone:
    """The volume around a site in which a touch sensor feels contacts."""

    shape: str  # one of `ZONE_SHAPES`
    size: tuple[float, ...]


ZONE_SHAPES = ("sphere", "ellipsoid", "box", "cylinder", "capsule")


class SensorType(enum.Enum):
    """The kinds of sensor that the simulator has, under their names in MuJoCo's `mjtSensor`."""

    JOINTPOS = enum.auto()
    JOINTVEL = enum.auto()
    JOINTACTFRC = enum.auto()
    ACTUATORPOS = enum.auto()
    ACTUATORVEL = enum.auto()
    ACTUATORFRC = enum.auto()
    FRAMEPOS = enum.auto()
    FRAMEQUAT = enum.auto()
    FRAMEXAXIS = enum.auto()
    FRAMEYAXIS = enum.auto()
    FRAMEZAXIS = enum.auto()
    FRAMELINVEL = enum.auto()
    FRAMEANGVEL = enum.auto()
    FRAMELINACC = enum.auto()
    FRAMEANGACC = enum.auto()
    GYRO = enum.auto()
    VELOCIMETER = enum.auto()
    ACCELEROMETER = enum.auto()
    FORCE = enum.auto()
    TORQUE = enum.auto()
    TOUCH = enum.auto()
    CONTACT = enum.auto()
    SUBTREECOM = enum.auto()
    SUBTREELINVEL = enum.auto()
    SUBTREEANGMOM = enum.auto()


@dataclass(frozen=True)
class Sensor:
    """What fills some entries of `sensordata`. Each type uses only some of the attributes."""

    type: SensorType | None  # None if the simulator cannot compute it
    entries: range  # of `sensordata`
    cutoff: float = 0.0  # 0 for none
    target: int = 0  # the index of its joint, motor or body
    site: Site = Site(0)
    reference: Site = Site(0)  # a frame sensor measures relative to this; by default, the world
    zone: Zone | None = None
    pairs: tuple[int, ...] = ()  # the indices of the pairs whose contacts it counts
