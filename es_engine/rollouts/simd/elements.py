"""Words for the parts of a model, in messages that say why the simulator cannot run it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import mujoco

_MOST_NAMED = 4  # elements for one feature; the others are counted
_BODY_FIELDS = {"joint": "jnt_bodyid", "geom": "geom_bodyid"}


class Obstacle(NamedTuple):
    """A feature that the simulator lacks, and one element that has it. An option has no element."""

    feature: str
    element: str | None = None


def summarise(obstacles: Iterable[Obstacle]) -> list[str]:
    """A line for each feature, such as "ball joints (joint 'hip', joint 'neck')"."""
    by_feature: dict[str, list[str | None]] = {}
    for obstacle in dict.fromkeys(obstacles):
        by_feature.setdefault(obstacle.feature, []).append(obstacle.element)
    return [_line(feature, list(filter(None, elements))) for feature, elements in by_feature.items()]


def element(model: Any, kind: str, index: int) -> str:
    """Such as "joint 'hip'", or "joint 3 of body 'thigh'" for one without a name."""
    name = mujoco.mj_id2name(model, mujoco.mju_str2Type(kind), int(index))
    if name:
        return f"{kind} {name!r}"
    if kind in _BODY_FIELDS:
        body = getattr(model, _BODY_FIELDS[kind])[index]
        return f"{kind} {index} of {element(model, 'body', body)}"
    return f"{kind} {index}"


def geom_pair(model: Any, first: int, second: int) -> str:
    return f"{element(model, 'geom', first)} and {element(model, 'geom', second)}"


def word(member: Any) -> str:
    """The word of a model file for a member of one of MuJoCo's enums: `box` for mjGEOM_BOX."""
    return str(member.name).partition("_")[2].lower()


def _line(feature: str, elements: list[str]) -> str:
    if not elements:
        return feature
    named = elements[:_MOST_NAMED]
    if len(elements) > _MOST_NAMED:
        named.append(f"and {len(elements) - _MOST_NAMED:,} more")
    return f"{feature} ({', '.join(named)})"
