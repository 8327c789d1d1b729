"""Domain randomisation: which entries of a model get a factor in each episode, and what a push acts on."""

import itertools
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from es_engine import validation
from es_engine.arrays import Array
from es_engine.errors import UsageError, unknown
from es_engine.rollouts.tasks.robot import addresses
from es_native.arrays import FLOAT64_BYTES
from es_native.user_robots.episode import FACTOR, PUSH

FIELDS = {
    "body_mass": ("body_mass", "body_inertia"),
    "geom_friction": ("geom_friction",),
    "pair_friction": ("pair_friction",),
    "dof_damping": ("dof_damping",),
    "dof_armature": ("dof_armature",),
    "dof_frictionloss": ("dof_frictionloss",),
    "actuator_gainprm": ("actuator_gainprm", "actuator_biasprm"),  # With the bias, a servo keeps its target.
}
"""What a user can randomise, with the fields of the model that get the same factor. The order decides the draws."""

_INERTIAL = ("body_mass", "dof_armature")  # MuJoCo derives the softness of contacts and limits from these
_DERIVED = ("body_invweight0", "dof_invweight0")
_ABOVE_ZERO = ("body_mass", "geom_friction", "pair_friction")
_LARGEST_FACTOR = 1000
_MUSCLE_FORCE, _MUSCLE_SCALE = 2, 3  # columns of gainprm and biasprm
_LEVEL = 1e-6  # an axis is horizontal if its z is below this

Ranges = Mapping[str, tuple[float, float]]


def check_ranges(name: str, value: Any) -> Ranges:
    """The low and the high factor of each field. One number is both."""
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise UsageError(f'{name} must be a dict such as {{"body_mass": (0.8, 1.2)}}, got {validation.shown(value)}')
    for field in value:
        if field not in FIELDS:
            raise unknown(f"field to {name}", field, FIELDS)
    return {field: _check_range(field, value[field]) for field in FIELDS if field in value}


def _check_range(field: str, value: Any) -> tuple[float, float]:
    factors = validation.real_array(field, value)
    if factors.shape in ((), (2,)):
        low, high = np.broadcast_to(factors, 2).tolist()
        is_low_enough = low > 0 if field in _ABOVE_ZERO else low >= 0
        if is_low_enough and low <= high <= _LARGEST_FACTOR:
            return low, high
    least = "above 0" if field in _ABOVE_ZERO else "from 0"
    raise UsageError(
        f"{field} takes factors {least} and up to {_LARGEST_FACTOR}, as (low, high) or one number, "
        f"got {validation.shown(value)}"
    )


def changes_inertia(ranges: Ranges) -> bool:
    return any(field in ranges for field in _INERTIAL)


def varied_fields(ranges: Ranges) -> list[str]:
    """The fields of the model that differ from episode to episode, as far as the SIMD simulator reads them."""
    fields = [each for field in ranges for each in FIELDS[field]]
    return [*fields, *_DERIVED] if changes_inertia(ranges) else fields


def factor_table(model: Any, ranges: Ranges) -> Array:
    """A `FACTOR` for each entry that is not 0. The model must have its nominal values."""
    rows = []
    for field, (low, high) in ranges.items():
        for views in _elements(model, field):
            entries = [entry for view in views for entry in zip(addresses(view), view.flat, strict=True) if entry[1]]
            rows += [(address, nominal, low, high, index == 0) for index, (address, nominal) in enumerate(entries)]
    return np.array(rows, FACTOR)


def check_effect(model: Any, ranges: Ranges) -> None:
    """Refuse a factor that would be wrong for this model, and warn of one that changes nothing."""
    import mujoco

    for field in ranges:
        if not getattr(model, field).any():
            _warn(f"randomising {field} has no effect: it multiplies the model's values, and those are all 0")
    if "geom_friction" in ranges and model.npair and "pair_friction" not in ranges:
        _warn("geom_friction does not reach the model's <pair> elements; randomise pair_friction for those")
    has_other_gain = model.actuator_gaintype > int(mujoco.mjtGain.mjGAIN_AFFINE)
    has_other_bias = model.actuator_biastype > int(mujoco.mjtBias.mjBIAS_AFFINE)
    if "actuator_gainprm" in ranges and np.any(has_other_gain | has_other_bias):
        raise UsageError("actuator_gainprm can be randomised for motors and servos, but not for muscles and the like")


def fix_muscle_forces(model: Any) -> None:
    """MuJoCo derives a muscle's default force from the mass that it moves, which would undo a factor on the mass."""
    import mujoco

    is_muscle = model.actuator_gaintype == int(mujoco.mjtGain.mjGAIN_MUSCLE)
    for parameters in (model.actuator_gainprm, model.actuator_biasprm):
        has_default = is_muscle & (parameters[:, _MUSCLE_FORCE] < 0)
        accelerations = np.maximum(model.actuator_acc0[has_default], mujoco.mjMINVAL)
        parameters[has_default, _MUSCLE_FORCE] = parameters[has_default, _MUSCLE_SCALE] / accelerations


def push_table(model: Any, qvel_start: int) -> Array:
    """A `PUSH` for each way in which the first moving body can slide over the ground."""
    import mujoco

    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    axes: dict[int, tuple[float, float]] = {}
    for joint in np.flatnonzero(model.jnt_bodyid == model.jnt_bodyid[0]):
        dof = model.jnt_dofadr[joint]
        x, y, z = data.xaxis[joint]
        if model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_FREE:
            axes |= {dof: (1.0, 0.0), dof + 1: (0.0, 1.0)}
        elif model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_SLIDE and abs(z) < _LEVEL:
            axes[dof] = (x, y)
    if not axes:
        raise UsageError("push_speed needs a first moving body with a free joint or a horizontal slide joint")
    return np.array([(FLOAT64_BYTES * (qvel_start + dof), x, y) for dof, (x, y) in axes.items()], PUSH)


def _elements(model: Any, field: str) -> Iterator[list[Array]]:
    """For each body, geom, pair, joint or actuator, views of the entries that share its factor."""
    arrays = [getattr(model, name) for name in FIELDS[field]]
    first_rows = model.jnt_dofadr if field.startswith("dof_") else range(len(arrays[0]))
    for start, stop in itertools.pairwise([*first_rows, None]):
        yield [array[start:stop] for array in arrays]


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
