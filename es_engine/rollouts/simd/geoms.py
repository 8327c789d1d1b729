"""Reads the geoms of a compiled MuJoCo model."""

from typing import Any

import mujoco

from es_native.physics.geoms import Geom


def read_geom(model: Any, index: int) -> Geom:
    kind = mujoco.mjtGeom(model.geom_type[index])
    return Geom(
        body=int(model.geom_bodyid[index]),
        position=tuple(model.geom_pos[index].tolist()),
        quaternion=tuple(model.geom_quat[index].tolist()),
        is_plane=kind == mujoco.mjtGeom.mjGEOM_PLANE,
        radius=float(model.geom_size[index, 0]),
        half_length=float(model.geom_size[index, 1]) if kind == mujoco.mjtGeom.mjGEOM_CAPSULE else 0.0,
    )
