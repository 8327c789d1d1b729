"""Reads the sites and sensors of a compiled MuJoCo model."""

from typing import Any

from es_native.physics.sites import Sensor, Site


def read_sites(model: Any) -> tuple[Site, ...]:
    return tuple(Site(int(model.site_bodyid[k]), tuple(model.site_pos[k].tolist())) for k in range(model.nsite))


def read_sensors(model: Any) -> tuple[Sensor, ...]:
    return ()
