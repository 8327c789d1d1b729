"""The fields of MuJoCo's model that the simulator knows.

Every field must be listed here, as implemented or as having no effect on the motion, or else be all zeros. So a feature
that MuJoCo adds later keeps its models on MuJoCo. Where only some values of a field are implemented, `support` checks.
"""

import fnmatch
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from es_engine.rollouts.simd.elements import Obstacle, element

_IMPLEMENTED = """
    qpos0 qpos_spring exclude_signature
    body_{parentid,jntadr,jntnum,pos,quat,ipos,iquat,mass,inertia,invweight0,weldid}
    jnt_{type,qposadr,dofadr,pos,axis,stiffness,limited,range,margin,solref,solimp,actfrclimited,actfrcrange}
    dof_{armature,damping,invweight0,frictionloss,solref,solimp}
    geom_{type,bodyid,pos,quat,size,contype,conaffinity,condim,priority,friction,solref,solimp,solmix,margin,gap}
    pair_{geom1,geom2,signature,dim,friction,solref,solimp,margin,gap}
    actuator_{trntype,trnid,gaintype,gainprm,biastype,biasprm,gear,ctrllimited,ctrlrange,forcelimited,forcerange}
    site_* sensor_*
    opt.{timestep,gravity,wind,density,viscosity,impratio,integrator,fricmix,solmix,disableflags,enableflags}
    opt.disableactuator
"""
_WITHOUT_EFFECT = """
    name* paths signature *_user *_rgba *_matid *_group *_castshadow *_dataid *_sameframe
    cam_* light_* tex_* mat_* skin_* mesh_* hfield_* key_* numeric_* text_* tuple_* bvh_* oct_*
    B_* D_* M_* map* tree_* ten_J_* wrap_{objid,prm,type}
    body_{rootid,treeid,dofadr,dofnum,geomadr,geomnum,bvhadr,bvhnum,simple,subtreemass,contype,conaffinity,margin}
    jnt_{bodyid,actuatorid} dof_{bodyid,jntid,parentid,treeid,Madr,M0,simplenum,length} geom_{aabb,rbound}
    pair_solreffriction
    actuator_{acc0,length0,lengthrange,cranklength,dynprm,actrange,ctrladr,ctrlnum,ctrlspec,outadr,outnum}
    tendon_{adr,num,type,width,range,margin,length0,lengthspring,invweight0,treeid,treenum,actuatorid,sol*}
    opt.{solver,iterations,tolerance,ls_*,jacobian,noslip_tolerance,ccd_*,sdf_*,sleep_tolerance,o_*,magnetic,apirate}
"""
_INDICES = "*_plugin *_mocapid *_actadr *_historyadr *_plasticadr *_capadr *_slipadr"  # here -1 means none
_FEATURES = {  # the words of a model file for the commonest fields that are not implemented
    "eq_*": "equality constraints",
    "flex*": "flexes",
    "*plugin*": "plugins",
    "tendon_*": "tendons that exert a force",
    "actuator_dyntype": "actuators with a dyntype",
    "actuator_act*": "actuators with a dyntype",
    "actuator_history*": "actuators with a delay or a history",
    "actuator_delay": "actuators with a delay or a history",
    "body_mocapid": "mocap bodies",
    "*gravcomp": "gravcomp",
    "geom_fluid": "the ellipsoid model of fluids",
    "opt.cone": "the elliptic cone",
    "opt.noslip_iterations": "the noslip solver",
}
# A field with one of these prefixes has a row for each element of that kind.
_ELEMENT_KINDS = {"jnt": "joint", "dof": "joint", "eq": "equality"} | {
    kind: kind for kind in ("body", "geom", "pair", "actuator", "tendon", "flex")
}


def unknown_fields(model: Any) -> Iterator[Obstacle]:
    """The fields that the model uses, and that are neither implemented nor known to have no effect."""
    listed = _pattern(_IMPLEMENTED + _WITHOUT_EFFECT)
    indices = _pattern(_INDICES)
    for name, value in _arrays_and_options(model).items():
        if listed.match(name):
            continue
        is_used = value != (-1 if indices.match(name) else 0)
        if np.any(is_used):
            yield Obstacle(_feature_name(name))
            for user in _users(model, name, is_used):
                yield Obstacle(_feature_name(name), user)


def _users(model: Any, field: str, is_used: Any) -> list[str]:
    """The elements in whose rows a field is used."""
    prefix = field.partition("_")[0]
    if prefix not in _ELEMENT_KINDS:
        return []
    rows = np.unique(np.nonzero(is_used)[0])
    if prefix == "dof":
        rows = model.dof_jntid[rows]
    if prefix == "flex":  # most of these fields have a row for each vertex or edge
        rows = np.arange(model.nflex)
    return [element(model, _ELEMENT_KINDS[prefix], row) for row in rows]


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


def _pattern(names: str) -> re.Pattern[str]:
    """Matches any of the names, in which * and {a,b} mean what they do in a shell."""
    table = str.maketrans({".": r"\.", "*": ".*", "{": "(", "}": ")", ",": "|"})
    alternatives = "|".join(names.translate(table).split())
    return re.compile(f"({alternatives})$")
