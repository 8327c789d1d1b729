"""Reads the geoms of a compiled MuJoCo model."""

from typing import Any

import mujoco

from es_native.physics.geoms import Geom, Shape

_SHAPES = {  # for each of MuJoCo's types, the shape and the number of sizes that MuJoCo uses
    int(mujoco.mjtGeom.mjGEOM_PLANE): (Shape.PLANE, 0),
    int(mujoco.mjtGeom.mjGEOM_SPHERE): (Shape.CAPSULE, 1),
    int(mujoco.mjtGeom.mjGEOM_CAPSULE): (Shape.CAPSULE, 2),
    int(mujoco.mjtGeom.mjGEOM_ELLIPSOID): (Shape.ELLIPSOID, 3),
    int(mujoco.mjtGeom.mjGEOM_CYLINDER): (Shape.CYLINDER, 2),
    int(mujoco.mjtGeom.mjGEOM_BOX): (Shape.BOX, 3),
}


def can_collide(first_type: int, second_type: int) -> bool:
    """Whether the simulator finds the contacts between geoms of two of MuJoCo's types, given in either order."""
    types = {int(first_type), int(second_type)}
    if not types <= _SHAPES.keys():
        return False
    shapes = {_SHAPES[each][0] for each in types}
    return Shape.PLANE in shapes or shapes <= {Shape.CAPSULE, Shape.BOX}


def read_geom(model: Any, index: int) -> Geom:
    shape, size_count = _SHAPES[int(model.geom_type[index])]
    sizes = model.geom_size[index, :size_count].tolist()
    if model.geom_type[index] == int(mujoco.mjtGeom.mjGEOM_SPHERE):
        sizes.append(0.0)  # its half length
    return Geom(
        body=int(model.geom_bodyid[index]),
        position=tuple(model.geom_pos[index].tolist()),
        quaternion=tuple(model.geom_quat[index].tolist()),
        shape=shape,
        sizes=tuple(sizes),
    )
