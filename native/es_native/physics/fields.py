"""The arrays of MuJoCo's `mjData` that a task may read.

As in MuJoCo, all but qpos and qvel are those of a step's last pass, and not of the state in which it ends. `sensordata`
is that of the first pass of the last frame, which is another pass only with Runge-Kutta.
"""

import numpy as np

from es_native.physics.inertia import Inertia
from es_native.physics.kinematics import Kinematics, body_quaternions, in_joint_frames
from es_native.physics.model import WORLD, Model
from es_native.physics.solver import PhysicsSolution
from es_native.physics.spatial import TracedArray, array, cross, join, motion_at, narrowed, zeros
from es_native.physics.subtrees import Subtree
from es_native.physics.tracing import Trace

FIELDS = (
    "qpos",
    "qvel",
    "ctrl",
    "actuator_force",
    "qfrc_actuator",
    "qfrc_constraint",
    "xpos",
    "xquat",
    "xmat",
    "xipos",
    "site_xpos",
    "site_xmat",
    "subtree_com",
    "cinert",
    "cvel",
    "cfrc_ext",
    "sensordata",
)
FORCE_FIELDS = ("cfrc_ext", "qfrc_constraint")


def kinematic_fields(model: Model, kinematics: Kinematics) -> dict[str, TracedArray]:
    """The fields that follow from positions and velocities. What the task does not read is dropped from the code."""
    frames = kinematics.frames
    cinert = zeros(len(frames), 10)
    cvel = zeros(len(frames), 6)
    for index, centre in _centres_of_mass(model, kinematics).items():
        body = model.bodies[index]
        frame = frames[index]
        velocity = kinematics.velocities[index]
        offset = frame.point(body.centre_of_mass) - centre
        inertia = Inertia.of_body(body).spatial(frame, offset)
        diagonal = np.diag(inertia)[:3]
        off_diagonal = [inertia[0, 1], inertia[0, 2], inertia[1, 2]]
        cinert[index] = [*diagonal, *off_diagonal, *(offset * body.mass), body.mass]
        cvel[index] = join(velocity[:3], motion_at(centre, velocity))
    body_frames = list(zip(model.bodies, frames, strict=True))
    subtrees = [Subtree(model, kinematics, root) for root in range(len(frames))]
    return {
        "xpos": array(frame.origin + frame.position for frame in frames),
        "xquat": array(body_quaternions(model, kinematics.qpos)),
        "xmat": array(frame.rotation.ravel() for frame in frames),
        "xipos": array(frame.origin + frame.point(body.centre_of_mass) for body, frame in body_frames),
        "site_xpos": array(frames[site.body].origin + frames[site.body].point(site.position) for site in model.sites),
        "site_xmat": array(frames[site.body].axes(site.quaternion).ravel() for site in model.sites),
        "subtree_com": array(subtree.origin + subtree.centre_of_mass() for subtree in subtrees),
        "cinert": cinert,
        "cvel": cvel,
    }


def force_fields(trace: Trace, model: Model, solution: PhysicsSolution) -> dict[str, TracedArray]:
    """The `FORCE_FIELDS`. They leave branches in the code even if the task does not read them."""
    forces = solution.contact_forces(trace)
    cfrc_ext = zeros(len(forces), 6)
    for index, centre in _centres_of_mass(model, solution.kinematics).items():
        force = forces[index]
        cfrc_ext[index] = join(force[:3] - cross(centre, force[3:]), force[3:])
    return {"cfrc_ext": cfrc_ext, "qfrc_constraint": _constraint_forces(model, solution, forces)}


def _centres_of_mass(model: Model, kinematics: Kinematics) -> dict[int, TracedArray]:
    """For each body, the centre of mass of the subtree below the world that it belongs to.

    MuJoCo gives `cinert`, `cvel` and `cfrc_ext` about that point. It is measured from the origin of the body's tree.
    """
    centres = {}
    for root in range(1, len(model.bodies)):
        if model.bodies[root].parent != WORLD:
            continue
        subtree = Subtree(model, kinematics, root)
        centre = subtree.centre_of_mass()
        for index in model.subtree(root):
            centres[index] = narrowed(subtree.origin - kinematics.frames[index].origin + centre)
    return centres


def _constraint_forces(model: Model, solution: PhysicsSolution, contact_forces: list[TracedArray]) -> TracedArray:
    """The force of all limits and contacts on each degree of freedom."""
    forces = solution.limits.forces(solution.accelerations)
    for index in model.links:
        total = sum((contact_forces[member] for member in model.subtree(index)), zeros(6))
        for dof in model.bodies[index].dofs:
            forces[dof] += solution.kinematics.axes[dof] @ total
    return in_joint_frames(model, solution.kinematics, forces)
