"""Whether the simulator has all that affects a model's motion, and the sensors that a task reads."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

import mujoco
import numpy as np

from es_engine.rollouts.simd.elements import Obstacle, element, geom_pair, summarise, word
from es_engine.rollouts.simd.geoms import can_collide
from es_engine.rollouts.simd.known_fields import unknown_fields
from es_engine.rollouts.simd.model import INTEGRATORS, JOINT_TYPES
from es_engine.rollouts.simd.pairs import colliding_geoms, has_known_mixing_rules, pair_parameters
from es_engine.rollouts.simd.sensors import sensor_obstacles
from es_native.physics.constraints import edge_compliance, hardness
from es_native.physics.model import Softness

# The time to compile grows with each of these.
MOST_DOFS = 64
MOST_BODIES = 128
MOST_PAIRS = 500
_MOST_INSPECTED_PAIRS = 10_000  # a scene can have millions
# A contact multiplies the rounding error of float32 by its hardness: its weight over the mass that it acts on.
_HARDEST = 3e4

# The flags that are implemented, and then those that do not change the motion.
_KNOWN_DISABLE_FLAGS = """
    constraint frictionloss limit contact spring damper passive gravity clampctrl filterparent actuation refsafe
    eulerdamp
    equality warmstart sensor midphase nativeccd island multiccd autoreset
"""
_KNOWN_ENABLE_FLAGS = "energy fwdinv invdiscrete multiccd island"
_ACTUATOR_TYPES = {  # a field's enum, and the members that are implemented
    "trntype": (mujoco.mjtTrn, ["joint"]),
    "gaintype": (mujoco.mjtGain, ["fixed"]),
    "biastype": (mujoco.mjtBias, ["none", "affine"]),
}


def missing_features(model: Any, sensors: Collection[int] = ()) -> list[str]:
    """Each feature that the model has and the simulator lacks, with the elements that have it, in words for the user.

    `sensors` are the ids of the sensors that the task reads. The others do not matter.
    """
    pairs = list(itertools.islice(colliding_geoms(model), _MOST_INSPECTED_PAIRS))
    obstacles = [
        *_size(model, len(pairs)),
        *_options(model.opt),
        *_joints(model),
        *_actuators(model),
        *_contacts(model, pairs),
        *unknown_fields(model),
    ]
    for sensor in sorted(sensors):
        obstacles += sensor_obstacles(model, sensor)
    return summarise(obstacles)


def _size(model: Any, pair_count: int) -> Iterator[Obstacle]:
    if model.nv == 0:
        yield Obstacle("no joints")
    if model.nv > MOST_DOFS:
        yield Obstacle(f"{model.nv:,} degrees of freedom (the limit is {MOST_DOFS})")
    if model.nbody > MOST_BODIES:
        yield Obstacle(f"{model.nbody:,} bodies (the limit is {MOST_BODIES})")
    if pair_count > MOST_PAIRS:
        yield Obstacle(f"over {MOST_PAIRS} pairs of geoms that can touch")


def _options(options: Any) -> Iterator[Obstacle]:
    if options.integrator not in INTEGRATORS:
        yield Obstacle(f"the integrator {word(mujoco.mjtIntegrator(options.integrator))}")
    if options.integrator == mujoco.mjtIntegrator.mjINT_IMPLICITFAST and max(options.density, options.viscosity) > 0:
        yield Obstacle("the integrator implicitfast in a fluid")
    if not has_known_mixing_rules(options):
        yield Obstacle("a new rule for fricmix or solmix")
    yield from _flags(options.disableflags, mujoco.mjtDisableBit, _KNOWN_DISABLE_FLAGS)
    yield from _flags(options.enableflags, mujoco.mjtEnableBit, _KNOWN_ENABLE_FLAGS)


def _flags(flags: int, bits: Any, known: str) -> Iterator[Obstacle]:
    for name, bit in bits.__members__.items():
        is_flag = not name.startswith("mjN")  # mjNDISABLE and mjNENABLE count the flags
        if is_flag and flags & int(bit) and word(bit) not in known.split():
            yield Obstacle(f"the flag {word(bit)}")


def _joints(model: Any) -> Iterator[Obstacle]:
    driven = model.actuator_trnid[model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT), 0]
    for joint, kind in enumerate(model.jnt_type.tolist()):
        name = element(model, "joint", joint)
        dof = model.jnt_dofadr[joint]
        if kind not in JOINT_TYPES:
            yield Obstacle(f"{word(mujoco.mjtJoint(kind))} joints", name)
        elif kind == int(mujoco.mjtJoint.mjJNT_FREE):
            angular_dofs = slice(dof + 3, dof + 6)
            if model.jnt_stiffness[joint] or joint in driven:
                yield Obstacle("a spring or a motor on a free joint", name)
            if np.ptp(model.dof_armature[angular_dofs]) or np.ptp(model.dof_damping[angular_dofs]):
                yield Obstacle("a free joint whose armature or damping differs between its axes", name)
            if model.dof_frictionloss[dof : dof + 6].any():
                yield Obstacle("frictionloss on a free joint", name)
        if model.jnt_limited[joint]:
            yield from _softness(model.jnt_solref[joint], model.jnt_solimp[joint], 1.0, name)
        if model.dof_frictionloss[dof]:
            yield from _softness(model.dof_solref[dof], model.dof_solimp[dof], 1.0, name)


def _actuators(model: Any) -> Iterator[Obstacle]:
    for field, (enum, implemented) in _ACTUATOR_TYPES.items():
        for actuator, value in enumerate(getattr(model, f"actuator_{field}").tolist()):
            kind = word(enum(value))
            if kind not in implemented:
                yield Obstacle(f"actuators with the {field} {kind}", element(model, "actuator", actuator))


def _contacts(model: Any, pairs: list[tuple[int, int]]) -> Iterator[Obstacle]:
    explicit = Counter(tuple(sorted(pair)) for pair in zip(model.pair_geom1, model.pair_geom2, strict=True))
    for geoms, count in explicit.items():
        if count > 1:
            yield Obstacle("several explicit pairs of the same geoms", geom_pair(model, *geoms))
    for pair in pairs:
        name = geom_pair(model, *pair)
        kinds = model.geom_type[list(pair)].tolist()
        if not can_collide(*kinds) or set(kinds) == {int(mujoco.mjtGeom.mjGEOM_PLANE)}:
            first, second = (word(mujoco.mjtGeom(kind)) for kind in kinds)
            yield Obstacle(f"{second} against {first}", name)
        parameters = pair_parameters(model, *pair)
        if parameters.condim not in (1, 3):
            yield Obstacle(f"condim {parameters.condim}", name)
        compliance = edge_compliance(parameters.friction, model.opt.impratio) if parameters.condim > 1 else 1.0
        yield from _softness(parameters.solref, parameters.solimp, compliance, name)


def _softness(solref: Any, solimp: Any, compliance: float, name: str) -> Iterator[Obstacle]:
    if (solref[0] > 0) != (solref[1] > 0):
        yield Obstacle("a solref with mixed signs", name)
    softness = Softness(tuple(solref), tuple(solimp), margin=0.0, inverse_mass=1.0)
    if hardness(softness, compliance) > _HARDEST:
        yield Obstacle("contacts too hard for float32, which need more friction or condim 1", name)
