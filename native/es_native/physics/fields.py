"""The arrays of MuJoCo's `mjData` that a task may read.

As in MuJoCo, all but qpos and qvel are those of a step's last pass, and not of the state in which it ends.
"""

import numpy as np

from es_native.physics.inertia import Inertia
from es_native.physics.kinematics import BodyFrame, in_joint_frames
from es_native.physics.model import WORLD, Model
from es_native.physics.solver import PhysicsSolution
from es_native.physics.spatial import TracedArray, array, cross, join, motion_at, narrowed, zeros
from es_native.physics.tracing import Trace, is_zero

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
    """The fields that follow from a solution. What the task does not read is later dropped from the code."""
    forces = solution.contact_forces(trace)
    frames = solution.kinematics.frames
    centres = _centres_of_mass(model, frames)
    cinert = zeros(len(frames), 10)
    cvel = zeros(len(frames), 6)
    cfrc_ext = zeros(len(frames), 6)
    for index, centre in centres.items():
        body = model.bodies[index]
        frame = frames[index]
        velocity = solution.kinematics.velocities[index]
        force = forces[index]
        offset = frame.point(body.centre_of_mass) - centre
        inertia = Inertia.of_body(body).spatial(frame, offset)
        diagonal = np.diag(inertia)[:3]
        off_diagonal = [inertia[0, 1], inertia[0, 2], inertia[1, 2]]
        cinert[index] = [*diagonal, *off_diagonal, *(body.mass * offset), body.mass]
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
    """For each body, the centre of mass of the subtree below the world that it belongs to.

    MuJoCo gives `cinert`, `cvel` and `cfrc_ext` about that point. It is measured from the origin of the body's tree.
    """
    centres = {}
    for root in range(1, len(frames)):
        if model.bodies[root].parent != WORLD:
            continue
        members = model.subtree(root)
        mass = sum(model.bodies[index].mass for index in members)
        centre = zeros(3)
        for index in members:
            body = model.bodies[index]
            frame = frames[index]
            position = narrowed(frame.origin - frames[root].origin) + frame.point(body.centre_of_mass)
            if not is_zero(mass):
                centre = centre + position * (body.mass / mass)
            elif index == root:
                centre = position
        for index in members:
            centres[index] = centre + narrowed(frames[root].origin - frames[index].origin)
    return centres


def _constraint_forces(model: Model, solution: PhysicsSolution, contact_forces: list[TracedArray]) -> TracedArray:
    """The force of all limits and contacts on each degree of freedom."""
    forces = solution.limits.forces(solution.accelerations)
    for index in model.links:
        total = sum((contact_forces[member] for member in model.subtree(index)), zeros(6))
        for dof in model.bodies[index].dofs:
            forces[dof] += solution.kinematics.axes[dof] @ total
    return in_joint_frames(model, solution.kinematics, forces)
