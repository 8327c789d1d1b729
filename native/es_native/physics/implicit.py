"""Accelerations that take a force at the velocity with which a time step ends, and not at that with which it begins.

Let D say how the force falls with the velocity, and let h be the time step. Then the acceleration a becomes a', where
(M + h D) a' = M a. That is solved for the difference: (M + h D)(a' - a) = -h D a.
"""

from dataclasses import replace

import numpy as np

from es_native.physics.articulated import Factorisation
from es_native.physics.model import JointType, Model
from es_native.physics.solver import PhysicsSolution
from es_native.physics.spatial import TracedArray, array, skew, zeros
from es_native.physics.tracing import is_zero


def damped_acceleration(model: Model, solution: PhysicsSolution, damping: TracedArray) -> TracedArray:
    """a' for a diagonal D, which joins the armature."""
    acceleration = solution.accelerations.joints
    if all(map(is_zero, damping)):
        return acceleration.copy()
    extra_mass = model.timestep * damping
    damped = replace(solution.dynamics, armature=solution.dynamics.armature + extra_mass)
    factorisation = Factorisation(model, solution.kinematics.axes, damped)
    forces = factorisation.inward(-extra_mass * acceleration)
    result: TracedArray = acceleration + factorisation.outward(forces * factorisation.inverse_diagonal).joints
    return result


def implicit_fast_acceleration(model: Model, solution: PhysicsSolution) -> TracedArray:
    """D has the damping of joints and servos, and the gyroscopic forces of each free body that carries no joints."""
    acceleration = damped_acceleration(model, solution, array(model.damping) + solution.actuation.damping)
    parents = {model.parent_link(link) for link in model.links}
    for link in model.links:
        body = model.bodies[link]
        if body.joints[0].type == JointType.FREE and link not in parents:
            acceleration[body.dofs] = _free_body_acceleration(model, solution, link)
    return acceleration


def _free_body_acceleration(model: Model, solution: PhysicsSolution, link: int) -> TracedArray:
    """The gyroscopic torque and force are ω × (H ω), where H ω is the angular or the linear momentum of the spin ω."""
    dofs = model.bodies[link].dofs
    axes = array(solution.kinematics.axes[dof] for dof in dofs)
    inertia = solution.dynamics.inertias[link]
    spin = solution.kinematics.velocities[link][:3]
    gyroscopic = zeros(6, 6)
    for rows in (slice(0, 3), slice(3, 6)):
        momentum = inertia[rows, :3]
        gyroscopic[rows, :3] = skew(spin) @ momentum - skew(momentum @ spin)

    mass = axes @ inertia @ axes.T + np.diag(solution.dynamics.armature[dofs])
    extra_mass = model.timestep * (axes @ gyroscopic @ axes.T + np.diag(array(model.damping)[dofs]))
    acceleration = solution.accelerations.joints[dofs]
    result: TracedArray = acceleration - _solve(mass + extra_mass, extra_mass @ acceleration)
    return result


def _solve(matrix: TracedArray, vector: TracedArray) -> TracedArray:
    """Gauss-Jordan elimination. The matrix is close to a mass matrix, so its rows need no exchange."""
    rows = np.column_stack([matrix, vector])
    for pivot in range(len(rows)):
        scaled = rows[pivot] * (1 / rows[pivot, pivot])
        rows = rows - np.outer(rows[:, pivot], scaled)
        rows[pivot] = scaled
    return rows[:, -1]
