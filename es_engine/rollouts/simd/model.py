"""Reads a compiled MuJoCo model into the plain constants that the simulator is built from."""

import math
from typing import Any

import mujoco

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

JOINT_TYPES = {
    int(mujoco.mjtJoint.mjJNT_FREE): JointType.FREE,
    int(mujoco.mjtJoint.mjJNT_SLIDE): JointType.SLIDE,
    int(mujoco.mjtJoint.mjJNT_HINGE): JointType.HINGE,
}
INTEGRATORS = {
    int(mujoco.mjtIntegrator.mjINT_EULER): Integrator.EULER,
    int(mujoco.mjtIntegrator.mjINT_RK4): Integrator.RK4,
}


def read_model(model: Any) -> Model:
    """`model` must have no `support.missing_features`."""
    options = model.opt
    return Model(
        bodies=tuple(_body(model, index) for index in range(model.nbody)),
        pairs=tuple(_pair(model, *geoms) for geoms in colliding_geoms(model)),
        motors=tuple(_motor(model, index) for index in range(model.nu)),
        sites=read_sites(model),
        sensors=read_sensors(model),
        armature=_floats(model.dof_armature),
        damping=_floats(model.dof_damping),
        timestep=float(options.timestep),
        integrator=INTEGRATORS[options.integrator],
        gravity=_floats(options.gravity),
        wind=_floats(options.wind),
        density=max(float(options.density), 0.0),
        viscosity=max(float(options.viscosity), 0.0),
        impratio=float(options.impratio),
    )


def _body(model: Any, index: int) -> Body:
    first_joint = model.body_jntadr[index]
    return Body(
        parent=int(model.body_parentid[index]),
        position=_floats(model.body_pos[index]),
        quaternion=_floats(model.body_quat[index]),
        mass=float(model.body_mass[index]),
        centre_of_mass=_floats(model.body_ipos[index]),
        principal_axes=_floats(model.body_iquat[index]),
        principal_moments=_floats(model.body_inertia[index]),
        joints=tuple(_joint(model, first_joint + k) for k in range(model.body_jntnum[index])),
    )


def _joint(model: Any, index: int) -> Joint:
    qpos = int(model.jnt_qposadr[index])
    dof = int(model.jnt_dofadr[index])
    kind = JOINT_TYPES[model.jnt_type[index]]
    is_limited = model.jnt_limited[index] and kind != JointType.FREE
    softness = Softness(
        solref=_floats(model.jnt_solref[index]),
        solimp=_floats(model.jnt_solimp[index]),
        margin=float(model.jnt_margin[index]),
        inverse_mass=float(model.dof_invweight0[dof]),
    )
    return Joint(
        type=kind,
        qpos=qpos,
        dof=dof,
        anchor=_floats(model.jnt_pos[index]),
        axis=_floats(model.jnt_axis[index]),
        reference=float(model.qpos0[qpos]),
        stiffness=float(model.jnt_stiffness[index]),
        spring_reference=float(model.qpos_spring[qpos]),
        limits=_range(True, model.jnt_range[index]) if is_limited else None,
        softness=softness,
        motor_force_range=_range(model.jnt_actfrclimited[index], model.jnt_actfrcrange[index]),
    )


def _pair(model: Any, first: int, second: int) -> Pair:
    geoms = [first, second]
    parameters = pair_parameters(model, first, second)
    softness = Softness(
        solref=_floats(parameters.solref),
        solimp=_floats(parameters.solimp),
        margin=float(model.geom_margin[geoms].sum()),
        inverse_mass=float(model.body_invweight0[model.geom_bodyid[geoms], 0].sum()),
    )
    friction = parameters.friction if parameters.condim > 1 else None
    return Pair(read_geom(model, first), read_geom(model, second), friction, softness)


def _motor(model: Any, index: int) -> Motor:
    return Motor(
        dof=int(model.jnt_dofadr[model.actuator_trnid[index, 0]]),
        control_range=_range(model.actuator_ctrllimited[index], model.actuator_ctrlrange[index]),
        gain=float(model.actuator_gainprm[index, 0]),
        force_range=_range(model.actuator_forcelimited[index], model.actuator_forcerange[index]),
        gear=float(model.actuator_gear[index, 0]),
    )


def _range(is_limited: Any, bounds: Any) -> FloatRange:
    if not is_limited:
        return -math.inf, math.inf
    return float(bounds[0]), float(bounds[1])


def _floats(values: Any) -> FloatTuple:
    return tuple(values.tolist())
