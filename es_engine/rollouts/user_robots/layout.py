"""The fields and the names that `data` has for a model."""

import itertools
import math
from typing import Any

import mujoco

from es_engine.errors import unknown
from es_native.physics.fields import FIELDS
from es_native.user_robots.data import KINDS, WRITABLE, Elements, Layout

_BODY_FIELDS = ("xpos", "xquat", "xmat", "xipos", "subtree_com", "cvel", "cinert", "cfrc_ext")
_JOINT_FIELDS = ("qvel", "qfrc_actuator", "qfrc_constraint")


def layout_of(model: Any, data: Any) -> Layout:
    shapes = {name: getattr(data, name).shape for name in WRITABLE}
    shapes["time"] = ()
    shapes |= {name: getattr(data, name).shape for name in FIELDS}
    layout = Layout(shapes, {}, _describe_unknown)

    def spans(field: str, first_rows: Any) -> tuple[tuple[int, int], ...]:
        """Each element has the rows of the field up to the next element's first."""
        start, stop = layout.span(field)
        row_size = math.prod(shapes[field][1:])
        edges = [start + row_size * int(row) for row in first_rows] + [stop]
        return tuple(itertools.pairwise(edges))

    def add(kind: str, count: int, attributes: dict[str, Any]) -> None:
        names = tuple(getattr(model, kind)(index).name for index in range(count))
        layout.elements[kind] = Elements(names, attributes)

    add("body", model.nbody, {name: spans(name, range(model.nbody)) for name in _BODY_FIELDS})
    velocities = {name: spans(name, model.jnt_dofadr) for name in _JOINT_FIELDS}
    add("joint", model.njnt, {"qpos": spans("qpos", model.jnt_qposadr), **velocities})
    add("site", model.nsite, {name: spans(f"site_{name}", range(model.nsite)) for name in ("xpos", "xmat")})
    add("sensor", model.nsensor, {"data": spans("sensordata", model.sensor_adr)})
    # In a recent MuJoCo, an actuator such as <pid> has several controls, and others have none or several forces.
    force_starts = getattr(model, "actuator_outadr", range(model.nu))
    control_starts = getattr(model, "actuator_ctrladr", range(model.nu))
    actuator_fields = {"ctrl": spans("ctrl", control_starts), "force": spans("actuator_force", force_starts)}
    add("actuator", len(force_starts), actuator_fields)
    return layout


def _describe_unknown(what: str, name: Any, choices: list[str]) -> str:
    """A field that MuJoCo has is no misspelling."""
    if what == "field of data" and hasattr(mujoco.MjData, name):
        return f"unknown {what} {name!r}: of MuJoCo's, it has only {', '.join([*choices, *KINDS])}"
    return str(unknown(what, name, choices))


def entries_of(layout: Layout, positions: Any) -> list[tuple[str, int]]:
    """The field of each position in the block, and the flat index into that field."""
    entries = [(name, index) for name, shape in layout.shapes.items() for index in range(math.prod(shape))]
    return [entries[position] for position in positions]
