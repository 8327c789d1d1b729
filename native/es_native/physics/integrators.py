"""One time step, by either of two methods of the manual's "Numerical integration"."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from es_native.physics.articulated import Factorisation
from es_native.physics.elementary import polynomial
from es_native.physics.kinematics import in_joint_frames
from es_native.physics.model import Integrator, JointType, Model
from es_native.physics.solver import PhysicsSolution
from es_native.physics.spatial import TracedArray, array, cross, turned, zeros
from es_native.physics.tracing import Trace, Variables, equal, where

Solve = Callable[[TracedArray, TracedArray], PhysicsSolution]  # from qpos and qvel

# (1 - x/2 × cot(x/2)) / x² in powers of x², from Bernoulli's numbers.
_BERNOULLI = (1 / 6, 1 / 30, 1 / 42, 1 / 30, 5 / 66, 691 / 2730, 7 / 6, 3617 / 510)
_COTANGENT_SERIES = [number / math.factorial(2 * k) for k, number in enumerate(_BERNOULLI, 1)]


@dataclass(frozen=True)
class JointState:
    qpos: Variables
    qvel: Variables


def integrate(trace: Trace, model: Model, state: JointState, solve: Solve, finishes: Any) -> PhysicsSolution:
    """Advance `state`, and return the solution of the last pass. Unless `finishes`, that is the first pass."""
    if model.integrator == Integrator.EULER:
        return _euler(model, state, solve)
    return _runge_kutta(trace, model, state, solve, finishes)


def _euler(model: Model, state: JointState, solve: Solve) -> PhysicsSolution:
    """Semi-implicit: the position moves by the new velocity. The damping B is implicit too.

    With a time step h, (M + h B) a' = M a. That is solved for the difference: (M + h B)(a' - a) = -h B a.
    """
    solution = solve(state.qpos.get(), state.qvel.get())
    acceleration = solution.accelerations.joints
    if any(model.damping):
        damping = model.timestep * array(model.damping)
        damped = replace(solution.dynamics, armature=solution.dynamics.armature + damping)
        factorisation = Factorisation(model, solution.kinematics.axes, damped)
        forces = factorisation.inward(-damping * acceleration)
        acceleration = acceleration + factorisation.outward(forces * factorisation.inverse_diagonal).joints
    state.qvel.add(model.timestep * in_joint_frames(model, solution.kinematics, acceleration))
    state.qpos.set(_displaced(model, state.qpos.get(), model.timestep * state.qvel.get()))
    return solution


def _runge_kutta(trace: Trace, model: Model, state: JointState, solve: Solve, finishes: Any) -> PhysicsSolution:
    """The classical method of order four. The stages are a loop, so that the code holds the pass only once."""
    qpos = trace.variables(state.qpos.get())  # of the stage
    qvel = trace.variables(state.qvel.get())
    displacement = trace.variables(zeros(model.nv))  # from the start of the step to the stage
    total_displacement = trace.variables(zeros(model.nv))
    total_gain = trace.variables(zeros(model.nv))  # of velocity
    stage = trace.variable(0.0)
    with trace.loop() as loop:
        solution = solve(qpos.get(), qvel.get())
        acceleration = in_joint_frames(model, solution.kinematics, solution.accelerations.joints)
        rate = _displacement_rate(model, displacement.get(), qvel.get())

        is_middle = equal(stage.get(), 1.0) | equal(stage.get(), 2.0)
        share = where(is_middle, model.timestep / 3, model.timestep / 6)
        total_displacement.add(rate * share)
        total_gain.add(acceleration * share)

        ahead = where(stage.get() < 2, model.timestep / 2, model.timestep)
        displacement.set(rate * ahead)
        qpos.set(_displaced(model, state.qpos.get(), displacement.get()))
        qvel.set(state.qvel.get() + acceleration * ahead)
        stage.set(stage.get() + 1)
        loop.again = finishes & (stage.get() < 4)
    state.qpos.set(_displaced(model, state.qpos.get(), total_displacement.get()))
    state.qvel.add(total_gain.get())
    return solution


def _displacement_rate(model: Model, displacement: TracedArray, qvel: TracedArray) -> TracedArray:
    """Turns do not commute, so a rotation vector does not grow at quite the angular velocity (Munthe-Kaas 1999)."""
    rate = qvel.copy()
    for joint in model.free_joints:
        angular = slice(joint.dof + 3, joint.dof + 6)
        turn = displacement[angular]
        commutator = cross(turn, qvel[angular])
        rate[angular] += commutator / 2 + cross(turn, commutator) * polynomial(_COTANGENT_SERIES, turn @ turn)
    return rate


def _displaced(model: Model, qpos: TracedArray, displacement: TracedArray) -> TracedArray:
    moved = qpos.copy()
    for joint in model.joints:
        if joint.type == JointType.FREE:
            position = slice(joint.qpos, joint.qpos + 3)
            orientation = slice(joint.qpos + 3, joint.qpos + 7)
            moved[position] += displacement[joint.dof : joint.dof + 3]
            moved[orientation] = turned(qpos[orientation], displacement[joint.dof + 3 : joint.dof + 6])
        else:
            moved[joint.qpos] += displacement[joint.dof]
    return moved
