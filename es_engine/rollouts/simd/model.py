"""Reads a compiled MuJoCo model into the plain constants that the simulator is built from."""

import math
from collections.abc import Collection
from typing import Any

import mujoco
import numpy as np

from es_engine.rollouts.simd.entries import read_entry
from es_engine.rollouts.simd.flags import is_actuator_disabled, is_disabled
from es_engine.rollouts.simd.geoms import read_geom
from es_engine.rollouts.simd.pairs import colliding_geoms, pair_parameters
from es_engine.rollouts.simd.sensors import read_sensors, read_sites
from es_native.physics.model import (
    Body,
    FloatRange,
    FloatTuple,
    Integrator,
    Joint,
    JointType,
    Model,
    Motor,
    Pair,
    Softness,
)
from es_native.physics.parameters import Scalar, combined

JOINT_TYPES = {
    int(mujoco.mjtJoint.mjJNT_FREE): JointType.FREE,
    int(mujoco.mjtJoint.mjJNT_SLIDE): JointType.SLIDE,
    int(mujoco.mjtJoint.mjJNT_HINGE): JointType.HINGE,
}
INTEGRATORS = {
    int(mujoco.mjtIntegrator.mjINT_EULER): Integrator.EULER,
    int(mujoco.mjtIntegrator.mjINT_RK4): Integrator.RK4,
    int(mujoco.mjtIntegrator.mjINT_IMPLICITFAST): Integrator.IMPLICIT_FAST,
}
_LEAST_INVERSE_MASS = 1e-12  # anything smaller is the rounding error of 0
_RIGID_FRACTION = 1e-3  # a softer contact differs more from MuJoCo's, and a harder one has more rounding error


def read_model(model: Any, varied: Collection[str] = ()) -> Model:
    """`model` must have no `support.missing_features`.

    `varied` names the fields of `model` that differ from lane to lane. `body_inertia` must follow `body_mass`.
    """
    options = model.opt
    has_dampers = not is_disabled(model, "damper")
    has_fluid = has_dampers or not is_disabled(model, "spring")
    return Model(
        bodies=tuple(_body(model, varied, index) for index in range(model.nbody)),
        pairs=tuple(_pair(model, varied, *geoms) for geoms in colliding_geoms(model)),
        motors=tuple(_motor(model, varied, index) for index in range(model.nu)),
        sites=read_sites(model),
        sensors=read_sensors(model),
        armature=tuple(read_entry(model, varied, "dof_armature", dof) for dof in range(model.nv)),
        damping=tuple(read_entry(model, varied, "dof_damping", dof) if has_dampers else 0.0 for dof in range(model.nv)),
        timestep=float(options.timestep),
        integrator=INTEGRATORS[options.integrator],
        eulerdamp=not is_disabled(model, "eulerdamp"),
        least_time_constant=0.0 if is_disabled(model, "refsafe") else 2 * float(options.timestep),
        gravity=(0.0, 0.0, 0.0) if is_disabled(model, "gravity") else _floats(options.gravity),
        wind=_floats(options.wind),
        density=max(float(options.density), 0.0) if has_fluid else 0.0,
        viscosity=max(float(options.viscosity), 0.0) if has_fluid else 0.0,
        impratio=float(options.impratio),
    )


def _body(model: Any, varied: Collection[str], index: int) -> Body:
    first_joint = model.body_jntadr[index]
    return Body(
        parent=int(model.body_parentid[index]),
        position=_floats(model.body_pos[index]),
        quaternion=_floats(model.body_quat[index]),
        mass=read_entry(model, varied, "body_mass", index),
        nominal_mass=float(model.body_mass[index]),
        centre_of_mass=_floats(model.body_ipos[index]),
        principal_axes=_floats(model.body_iquat[index]),
        principal_moments=_floats(model.body_inertia[index]),
        joints=tuple(_joint(model, varied, first_joint + k) for k in range(model.body_jntnum[index])),
    )


def _joint(model: Any, varied: Collection[str], index: int) -> Joint:
    qpos = int(model.jnt_qposadr[index])
    dof = int(model.jnt_dofadr[index])
    kind = JOINT_TYPES[model.jnt_type[index]]
    is_limited = model.jnt_limited[index] and kind != JointType.FREE and not is_disabled(model, "limit")
    has_friction = model.dof_frictionloss[dof] > 0 and not is_disabled(model, "frictionloss")
    limits_motors = model.jnt_actfrclimited[index] and not is_disabled(model, "actuation")
    inverse_mass = read_entry(model, varied if is_limited or has_friction else (), "dof_invweight0", dof)
    softness = Softness(
        solref=_floats(model.jnt_solref[index]),
        solimp=_floats(model.jnt_solimp[index]),
        margin=float(model.jnt_margin[index]),
        inverse_mass=inverse_mass,
    )
    return Joint(
        type=kind,
        qpos=qpos,
        dof=dof,
        anchor=_floats(model.jnt_pos[index]),
        axis=_floats(model.jnt_axis[index]),
        reference=float(model.qpos0[qpos]),
        stiffness=0.0 if is_disabled(model, "spring") else float(model.jnt_stiffness[index]),
        spring_reference=float(model.qpos_spring[qpos]),
        limits=_range(True, model.jnt_range[index]) if is_limited else None,
        softness=softness,
        motor_force_range=_range(limits_motors, model.jnt_actfrcrange[index]),
        friction_loss=read_entry(model, varied, "dof_frictionloss", dof) if has_friction else 0.0,
        friction_softness=Softness(_floats(model.dof_solref[dof]), _floats(model.dof_solimp[dof]), 0.0, inverse_mass),
    )


def _pair(model: Any, varied: Collection[str], first: int, second: int) -> Pair:
    parameters = pair_parameters(model, first, second, varied)
    softness = Softness(
        solref=_floats(parameters.solref),
        solimp=_floats(parameters.solimp),
        margin=parameters.margin,
        inverse_mass=_inverse_mass(model, varied, [first, second]),
    )
    friction = parameters.friction if parameters.condim > 1 else None
    return Pair(read_geom(model, first), read_geom(model, second), friction, softness)


def _inverse_mass(model: Any, varied: Collection[str], geoms: list[int]) -> Scalar:
    """The inverse mass from which a pair's contacts get their softness: that of the two centres of mass.

    If neither can move, as for a seesaw on the floor, MuJoCo's contact is rigid. Float32 cannot solve that, so the
    contact gets a small fraction of the inverse mass at the rim of the turning geoms.
    """
    bodies = model.geom_bodyid[geoms]
    linear, angular = model.body_invweight0[bodies].T
    if linear.sum() > _LEAST_INVERSE_MASS:
        return combined("sum", *(read_entry(model, varied, "body_invweight0", body, 0) for body in bodies))
    offsets = np.linalg.norm(model.geom_pos[geoms] - model.body_ipos[bodies], axis=1)
    radii = offsets + model.geom_rbound[geoms]
    return float(_RIGID_FRACTION * angular @ radii**2)


def _motor(model: Any, varied: Collection[str], index: int) -> Motor:
    joint = model.actuator_trnid[index, 0]
    is_on = not is_actuator_disabled(model, index)
    has_bias = is_on and model.actuator_biastype[index] == int(mujoco.mjtBias.mjBIAS_AFFINE)
    clamps_control = model.actuator_ctrllimited[index] and not is_disabled(model, "clampctrl")
    clamps_force = model.actuator_forcelimited[index] and not is_disabled(model, "actuation")
    return Motor(
        qpos=int(model.jnt_qposadr[joint]),
        dof=int(model.jnt_dofadr[joint]),
        control_range=_range(clamps_control, model.actuator_ctrlrange[index]),
        gain=read_entry(model, varied, "actuator_gainprm", index, 0) if is_on else 0.0,
        bias=tuple(read_entry(model, varied, "actuator_biasprm", index, k) if has_bias else 0.0 for k in range(3)),
        force_range=_range(clamps_force, model.actuator_forcerange[index]),
        gear=float(model.actuator_gear[index, 0]),
    )


def _range(is_limited: Any, bounds: Any) -> FloatRange:
    if not is_limited:
        return -math.inf, math.inf
    return float(bounds[0]), float(bounds[1])


def _floats(values: Any) -> FloatTuple:
    return tuple(values.tolist())
