"""The flags with which a model switches parts of MuJoCo's physics off."""

from typing import Any

import mujoco


def is_disabled(model: Any, flag: str) -> bool:
    """`flag` is an attribute of a model file's `<flag>`, such as "gravity"."""
    if flag in ("frictionloss", "limit", "contact") and is_disabled(model, "constraint"):
        return True
    if flag in ("spring", "damper") and hasattr(mujoco.mjtDisableBit, "mjDSBL_PASSIVE"):
        flag = "passive"  # MuJoCo before 3.3.6 has one flag for both
    bit = getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag.upper()}")
    return bool(model.opt.disableflags & int(bit))


def is_actuator_disabled(model: Any, actuator: int) -> bool:
    """Whether all actuators are disabled, or this one's group is."""
    group = int(model.actuator_group[actuator])
    return is_disabled(model, "actuation") or (group >= 0 and bool(model.opt.disableactuator >> group & 1))
