"""The arrays of MuJoCo's `mjData` that a task may read.

As in MuJoCo, all but qpos and qvel are those of a step's last pass, and not of the state in which it ends.
"""

import numpy as np

from es_native.physics.inertia import Inertia
from es_native.physics.kinematics import BodyFrame, in_joint_frames
from es_native.physics.model import WORLD, Model
from es_native.physics.solver import PhysicsSolution
from es_native.physics.spatial import TracedArray, array, cross, join, motion_at, narrowed, zeros
from es_native.physics.tracing import Trace

FIELDS = (
    "qpos",
    "qvel",
    "ctrl",
    "qfrc_actuator",
    "qfrc_constraint",
    "xpos",
    "xipos",
    "site_xpos",
    "cinert",
    "cvel",
    "cfrc_ext",
)


def derived_fields(trace: Trace, model: Model, solution: PhysicsSolution) -> dict[str, TracedArray]:
    """Those that follow from a solution. What no task reads is dropped from the code."""
    forces = solution.contact_forces(trace)
    frames = solution.kinematics.frames
    centres = _centres_of_mass(model, frames)
    cinert = zeros(len(frames), 10)
    cvel = zeros(len(frames), 6)
    cfrc_ext = zeros(len(frames), 6)
    for index, centre in centres.items():
        body, frame = model.bodies[index], frames[index]
        velocity, force = solution.kinematics.velocities[index], forces[index]
        offset = frame.point(body.centre_of_mass) - centre
        inertia = Inertia.of_body(body).spatial(frame, offset)
        cinert[index] = [*np.diag(inertia)[:3], *inertia[0, 1:3], inertia[1, 2], *(body.mass * offset), body.mass]
        cvel[index] = join(velocity[:3], motion_at(centre, velocity))
        cfrc_ext[index] = join(force[:3] - cross(centre, force[3:]), force[3:])
    body_frames = list(zip(model.bodies, frames, strict=True))
    return {
        "qfrc_constraint": _constraint_forces(model, solution, forces),
        "xpos": array(frame.origin + frame.position for frame in frames),
        "xipos": array(frame.origin + frame.point(body.centre_of_mass) for body, frame in body_frames),
        "site_xpos": array(frames[site.body].origin + frames[site.body].point(site.position) for site in model.sites),
        "cinert": cinert,
        "cvel": cvel,
        "cfrc_ext": cfrc_ext,
    }


def _centres_of_mass(model: Model, frames: list[BodyFrame]) -> dict[int, TracedArray]:
    """For each body, that of its ancestor below the world with all descendants, from the origin of the body's tree."""
    centres = {}
    for root in range(1, len(frames)):
        if model.bodies[root].parent != WORLD:
            continue
        members = model.subtree(root)
        mass = sum(model.bodies[index].mass for index in members)
        centre = zeros(3)
        for index in members:
            body, frame = model.bodies[index], frames[index]
            position = narrowed(frame.origin - frames[root].origin) + frame.point(body.centre_of_mass)
            centre = centre + position * (body.mass / mass if mass else float(index == root))
        for index in members:
            centres[index] = centre + narrowed(frames[root].origin - frames[index].origin)
    return centres


def _constraint_forces(model: Model, solution: PhysicsSolution, contact_forces: list[TracedArray]) -> TracedArray:
    forces = solution.limits.forces(solution.accelerations)
    for index in model.links:
        total = sum((contact_forces[member] for member in model.subtree(index)), zeros(6))
        for dof in model.bodies[index].dofs:
            forces[dof] += solution.kinematics.axes[dof] @ total
    return in_joint_frames(model, solution.kinematics, forces)
