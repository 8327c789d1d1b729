"""Reads the sites and sensors of a compiled MuJoCo model."""

from collections.abc import Iterator
from typing import Any

import mujoco

from es_engine.rollouts.simd.elements import Obstacle, element, word
from es_native.physics.sites import Sensor, Site


def read_sites(model: Any) -> tuple[Site, ...]:
    return tuple(Site(int(model.site_bodyid[k]), tuple(model.site_pos[k].tolist())) for k in range(model.nsite))


def read_sensors(model: Any) -> tuple[Sensor, ...]:
    return ()


def sensor_obstacles(model: Any, index: int) -> Iterator[Obstacle]:
    """Why the simulator cannot compute a sensor, if it cannot."""
    yield Obstacle(f"{word(mujoco.mjtSensor(model.sensor_type[index]))} sensors", element(model, "sensor", index))
