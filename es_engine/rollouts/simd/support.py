"""Whether the simulator has all that affects a model's motion.

Every field of the model must be listed here, as implemented or as having no effect on the motion, or else be all zeros.
So a feature that MuJoCo adds later keeps its models on MuJoCo.
"""

import fnmatch
import itertools
import re
from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

from es_engine.rollouts.simd.model import INTEGRATORS, JOINT_TYPES, read_model
from es_engine.rollouts.simd.pairs import colliding_geoms, has_known_mixing_rules, pair_parameters
from es_native.physics.constraints import edge_compliance, hardness

# The time to compile grows with each of these.
MOST_DOFS = 64
MOST_BODIES = 128
MOST_PAIRS = 500
# With fewer iterations MuJoCo's solver stops far from the solution, which ours always reaches.
_FEWEST_ITERATIONS = 10
# A contact multiplies the rounding error of float32 by its hardness: its weight over the mass that it acts on.
_HARDEST = 3e4

_IMPLEMENTED = """
    qpos0 qpos_spring exclude_signature
    body_{parentid,jntadr,jntnum,pos,quat,ipos,iquat,mass,inertia,invweight0,weldid}
    jnt_{type,qposadr,dofadr,pos,axis,stiffness,limited,range,margin,solref,solimp,actfrclimited,actfrcrange}
    dof_{armature,damping,invweight0}
    geom_{type,bodyid,pos,quat,size,contype,conaffinity,condim,priority,friction,solref,solimp,solmix,margin,gap}
    actuator_{trnid,gainprm,gear,ctrllimited,ctrlrange,forcelimited,forcerange}
    site_{bodyid,pos}
    opt.{timestep,gravity,wind,density,viscosity,impratio,integrator,fricmix,solmix,disableflags,enableflags}
"""
_WITHOUT_EFFECT = """
    name* paths signature *_user *_rgba *_matid *_group *_castshadow *_dataid *_sameframe
    cam_* light_* tex_* mat_* skin_* mesh_* hfield_* site_* sensor_* key_* numeric_* text_* tuple_* bvh_* oct_*
    B_* D_* M_* map* tree_* ten_J_* wrap_{objid,prm,type}
    body_{rootid,treeid,dofadr,dofnum,geomadr,geomnum,bvhadr,bvhnum,simple,subtreemass,contype,conaffinity,margin}
    jnt_{bodyid,actuatorid} dof_{bodyid,jntid,parentid,treeid,Madr,M0,simplenum,length,solref,solimp} geom_{aabb,rbound}
    actuator_{acc0,length0,lengthrange,cranklength,biasprm,dynprm,actrange,ctrladr,ctrlnum,ctrlspec,outadr,outnum}
    tendon_{adr,num,type,width,range,margin,length0,lengthspring,invweight0,treeid,treenum,actuatorid,sol*}
    opt.{solver,iterations,tolerance,ls_*,jacobian,noslip_tolerance,ccd_*,sdf_*,sleep_tolerance,o_*,magnetic,apirate}
"""
_INDICES = "*_plugin *_mocapid *_actadr *_historyadr *_plasticadr *_capadr *_slipadr"  # here -1 means none
_HARMLESS_FLAGS = {
    "disableflags": (mujoco.mjtDisableBit, "WARMSTART SENSOR MIDPHASE NATIVECCD ISLAND MULTICCD AUTORESET"),
    "enableflags": (mujoco.mjtEnableBit, "ENERGY FWDINV INVDISCRETE MULTICCD ISLAND"),
}
_FEATURES = {  # the words of a model file for the commonest fields that are not implemented
    "eq_*": "equality constraints",
    "pair_*": "explicit contact pairs",
    "flex*": "flexes",
    "*plugin*": "plugins",
    "tendon_*": "tendons that exert a force",
    "actuator_*": "actuators other than motors on joints",
    "dof_frictionloss": "frictionloss",
    "body_mocapid": "mocap bodies",
    "*gravcomp": "gravcomp",
    "geom_fluid": "the ellipsoid model of fluids",
    "opt.cone": "the elliptic cone",
    "opt.noslip_iterations": "the noslip solver",
}
_SHAPES = {int(mujoco.mjtGeom.mjGEOM_PLANE), int(mujoco.mjtGeom.mjGEOM_SPHERE), int(mujoco.mjtGeom.mjGEOM_CAPSULE)}


def missing_features(model: Any) -> list[str]:
    """What the model has and the simulator lacks, in words for the user."""
    if not 0 < model.nv <= MOST_DOFS:
        return [f"{model.nv:,} degrees of freedom (the limit is {MOST_DOFS})"]
    if model.nbody > MOST_BODIES:
        return [f"{model.nbody:,} bodies (the limit is {MOST_BODIES})"]
    pairs = list(itertools.islice(colliding_geoms(model), MOST_PAIRS + 1))
    if len(pairs) > MOST_PAIRS:
        return [f"over {MOST_PAIRS} pairs of geoms that can touch"]
    missing = [*_unlisted_fields(model), *_options(model.opt), *_joints(model), *_contacts(model, pairs)]
    if not missing:
        missing = list(_constraints(model))  # this reads the model, which works only if all else is supported
    return list(dict.fromkeys(missing))


def _unlisted_fields(model: Any) -> Iterator[str]:
    """The fields that the model uses, and that are neither implemented nor known to have no effect."""
    listed = _pattern(_IMPLEMENTED + _WITHOUT_EFFECT)
    indices = _pattern(_INDICES)
    for name, value in _arrays_and_options(model).items():
        unused = -1 if indices.match(name) else 0
        if not listed.match(name) and np.any(value != unused):
            yield _feature_name(name)


def _arrays_and_options(model: Any) -> dict[str, Any]:
    fields = {}
    for name in dir(model):
        if not name.startswith("_") and isinstance(getattr(model, name), np.ndarray):
            fields[name] = getattr(model, name)
    for name in dir(model.opt):
        if not name.startswith("_"):
            fields[f"opt.{name}"] = getattr(model.opt, name)
    return fields


def _feature_name(field: str) -> str:
    for pattern, words in _FEATURES.items():
        if fnmatch.fnmatchcase(field, pattern):
            return words
    return field


def _options(options: Any) -> Iterator[str]:
    if options.integrator not in INTEGRATORS:
        yield f"the integrator {_word(mujoco.mjtIntegrator(options.integrator))}"
    if options.iterations < _FEWEST_ITERATIONS:
        yield f"a solver that stops at {options.iterations} iterations"
    if not has_known_mixing_rules(options):
        yield "a new rule for fricmix or solmix"
    for field, (bits, harmless) in _HARMLESS_FLAGS.items():
        for name, bit in bits.__members__.items():
            is_flag = not name.startswith("mjN")  # mjNDISABLE and mjNENABLE count the flags
            is_set = bool(getattr(options, field) & int(bit))
            if is_flag and is_set and _word(bit).upper() not in harmless.split():
                yield f"the flag {_word(bit)}"


def _joints(model: Any) -> Iterator[str]:
    driven = model.actuator_trnid[model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT), 0]
    for joint, kind in enumerate(model.jnt_type.tolist()):
        if kind not in JOINT_TYPES:
            yield f"{_word(mujoco.mjtJoint(kind))} joints"
        elif kind == int(mujoco.mjtJoint.mjJNT_FREE):
            angular_dofs = slice(model.jnt_dofadr[joint] + 3, model.jnt_dofadr[joint] + 6)
            if model.jnt_stiffness[joint] or joint in driven:
                yield "a spring or a motor on a free joint"
            if np.ptp(model.dof_armature[angular_dofs]) or np.ptp(model.dof_damping[angular_dofs]):
                yield "a free joint whose armature or damping differs between its axes"


def _contacts(model: Any, pairs: list[tuple[int, int]]) -> Iterator[str]:
    for pair in pairs:
        for kind in model.geom_type[list(pair)].tolist():
            if kind not in _SHAPES:
                yield f"{_word(mujoco.mjtGeom(kind))} geoms that collide"
        condim = pair_parameters(model, *pair).condim
        if condim not in (1, 3):
            yield f"condim {condim}"


def _constraints(model: Any) -> Iterator[str]:
    constants = read_model(model)
    rows = [(pair.softness, edge_compliance(constants, pair)) for pair in constants.pairs]
    rows += [(joint.softness, 1.0) for joint in constants.joints if joint.limits]
    for softness, compliance in rows:
        if (softness.solref[0] > 0) != (softness.solref[1] > 0):
            yield "a solref with mixed signs"
        if hardness(softness, compliance) > _HARDEST:
            yield "contacts too hard for float32 (for no friction, use condim 1)"


def _pattern(names: str) -> re.Pattern[str]:
    """Matches any of the names, in which * and {a,b} mean what they do in a shell."""
    table = str.maketrans({".": r"\.", "*": ".*", "{": "(", "}": ")", ",": "|"})
    alternatives = "|".join(names.translate(table).split())
    return re.compile(f"({alternatives})$")


def _word(member: Any) -> str:
    """The word of a model file for a member of one of MuJoCo's enums: `box` for mjGEOM_BOX."""
    return str(member.name).partition("_")[2].lower()
