"""Reads the sites and sensors of a compiled MuJoCo model, and says which sensors the simulator lacks."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import mujoco
import numpy as np

from es_engine.rollouts.simd.elements import Obstacle, element, word
from es_engine.rollouts.simd.flags import is_disabled
from es_engine.rollouts.simd.pairs import colliding_geoms
from es_native.physics.model import WORLD
from es_native.physics.sites import ZONE_SHAPES, Sensor, SensorType, Site, Zone

_OBJECTS = ("unknown", "joint", "actuator", "body", "xbody", "geom", "site")  # on which a sensor may be
_FOUND = 1  # the bits of a contact sensor with data="found"
_KNOWN_FIELDS = "type datatype needstage objtype objid reftype refid intprm dim adr cutoff noise user plugin historyadr"


def read_sites(model: Any) -> tuple[Site, ...]:
    return tuple(_site(model, "site", index) for index in range(model.nsite))


def read_sensors(model: Any) -> tuple[Sensor, ...]:
    return tuple(_sensor(model, index) for index in range(model.nsensor))


def sensors_with_entries(model: Any, entries: Iterable[int]) -> set[int]:
    """The ids of the sensors that fill these entries of `sensordata`."""
    owners = np.repeat(np.arange(model.nsensor), model.sensor_dim)
    return {int(owners[entry]) for entry in entries}


def sensor_obstacles(model: Any, index: int) -> list[Obstacle]:
    """Why the simulator cannot compute a sensor, if it cannot."""
    return [Obstacle(feature, element(model, "sensor", index)) for feature in _missing_features(model, index)]


def _missing_features(model: Any, index: int) -> Iterator[str]:
    kind = _kind(model, index)
    if kind.upper() not in SensorType.__members__:
        yield f"{kind} sensors"
        return
    if is_disabled(model, "sensor") or (kind == "actuatorvel" and is_disabled(model, "actuation")):
        yield "sensors that a flag disables"
    for field in dir(model):
        name = field.removeprefix("sensor_")
        if name != field and name not in _KNOWN_FIELDS.split() and np.any(getattr(model, field)[index]):
            yield f"sensors with the attribute {name}"
    (target_kind, target), (reference_kind, _) = _objects(model, index)
    for each in (target_kind, reference_kind):
        if each not in _OBJECTS:
            yield f"sensors on a {each}"

    if kind == "touch" and _zone(model, target).shape not in ZONE_SHAPES:
        yield f"touch sensors on a {_zone(model, target).shape}"
    if kind in ("force", "torque") and model.site_bodyid[target] == WORLD:
        yield f"{kind} sensors on the world body"
    if kind == "contact":
        if model.sensor_intprm[index, 0] != _FOUND or model.sensor_dim[index] > 1 or target_kind == "site":
            yield 'contact sensors with a site, a num above 1, or data other than "found"'
        if model.geom_gap.any() or model.pair_gap.any():
            yield "contact sensors together with a gap"
        welds = model.body_weldid[model.geom_bodyid]
        if np.any(welds[model.pair_geom1] == welds[model.pair_geom2]):
            yield "contact sensors together with an explicit pair that moves as one"


def _sensor(model: Any, index: int) -> Sensor:
    first_entry = int(model.sensor_adr[index])
    entries = range(first_entry, first_entry + int(model.sensor_dim[index]))
    if sensor_obstacles(model, index):
        return Sensor(None, entries)
    kind = SensorType[_kind(model, index).upper()]
    target, reference = _objects(model, index)
    if kind == SensorType.CONTACT:  # MuJoCo ignores its cutoff
        return Sensor(kind, entries, pairs=_pairs_between(model, target, reference))
    sensor = Sensor(
        type=kind,
        entries=entries,
        cutoff=float(model.sensor_cutoff[index]),
        target=target[1],
        site=_site(model, *target),
        reference=_site(model, *reference),
    )
    if kind == SensorType.TOUCH:
        return replace(sensor, zone=_zone(model, sensor.target))
    return sensor


def _kind(model: Any, index: int) -> str:
    return word(mujoco.mjtSensor(model.sensor_type[index]))


def _objects(model: Any, index: int) -> list[tuple[str, int]]:
    """The kind and index of the sensor's target, and of its reference. The kind is "unknown" where there is none."""
    return [
        (word(mujoco.mjtObj(model.sensor_objtype[index])), int(model.sensor_objid[index])),
        (word(mujoco.mjtObj(model.sensor_reftype[index])), int(model.sensor_refid[index])),
    ]


def _site(model: Any, kind: str, index: int) -> Site:
    """The frame of an object, or that of the world for an object without one."""
    if kind == "xbody":
        return Site(index)
    if kind == "body":  # MuJoCo's word for the frame of the body's inertia
        body, position, quaternion = index, model.body_ipos[index], model.body_iquat[index]
    elif kind == "geom":
        body, position, quaternion = model.geom_bodyid[index], model.geom_pos[index], model.geom_quat[index]
    elif kind == "site":
        body, position, quaternion = model.site_bodyid[index], model.site_pos[index], model.site_quat[index]
    else:
        return Site(WORLD)
    return Site(int(body), tuple(position.tolist()), tuple(quaternion.tolist()))


def _zone(model: Any, site: int) -> Zone:
    return Zone(word(mujoco.mjtGeom(model.site_type[site])), tuple(model.site_size[site].tolist()))


def _pairs_between(model: Any, one: tuple[str, int], other: tuple[str, int]) -> tuple[int, ...]:
    """The indices of the pairs in which both objects of a contact sensor take part."""
    return tuple(
        index
        for index, pair in enumerate(colliding_geoms(model))
        if all(any(_includes(model, *side, geom) for geom in pair) for side in (one, other))
    )


def _includes(model: Any, kind: str, index: int, geom: int) -> bool:
    """Whether a geom is part of an object. For a contact sensor, an xbody stands for its whole subtree."""
    if kind == "unknown":
        return True
    if kind == "geom":
        return geom == index
    body = model.geom_bodyid[geom]
    while kind == "xbody" and body > index:
        body = model.body_parentid[body]
    return bool(body == index)
