"""Reads the geoms of a compiled MuJoCo model."""

from typing import Any

import mujoco

from es_native.physics.geoms import Geom

_SHAPES = {int(mujoco.mjtGeom.mjGEOM_PLANE), int(mujoco.mjtGeom.mjGEOM_SPHERE), int(mujoco.mjtGeom.mjGEOM_CAPSULE)}


def can_collide(first_type: int, second_type: int) -> bool:
    """Whether the simulator finds the contacts between geoms of two of MuJoCo's types, given in either order."""
    return {int(first_type), int(second_type)} <= _SHAPES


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
