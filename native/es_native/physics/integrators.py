"""One time step, by one of three methods of the manual's "Numerical integration"."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from es_native.physics.elementary import polynomial
from es_native.physics.implicit import damped_acceleration, implicit_fast_acceleration
from es_native.physics.kinematics import in_joint_frames
from es_native.physics.model import Integrator, JointType, Model
from es_native.physics.solver import PhysicsSolution
from es_native.physics.spatial import TracedArray, array, cross, turned, zeros
from es_native.physics.tracing import Trace, Variables, equal, where

SolvePass = Callable[[TracedArray, TracedArray], PhysicsSolution]  # from qpos and qvel

# (1 - x/2 × cot(x/2)) / x² in powers of x², from Bernoulli's numbers.
_BERNOULLI = (1 / 6, 1 / 30, 1 / 42, 1 / 30, 5 / 66, 691 / 2730, 7 / 6, 3617 / 510)
_COTANGENT_SERIES = [number / math.factorial(2 * k) for k, number in enumerate(_BERNOULLI, 1)]


@dataclass(frozen=True)
class JointState:
    """The variables that hold a robot's positions and velocities from frame to frame."""

    qpos: Variables
    qvel: Variables


def integrate(trace: Trace, model: Model, state: JointState, solve: SolvePass, steps: Any) -> PhysicsSolution:
    """Advance `state` by one frame, and return the solution of the last pass.

    If the mask `steps` is false, the caller wants only to observe the state, and the first pass is the last.
    """
    if model.integrator == Integrator.RK4:
        return _runge_kutta(trace, model, state, solve, steps)
    return _euler(model, state, solve)


def _euler(model: Model, state: JointState, solve: SolvePass) -> PhysicsSolution:
    """Semi-implicit: the position moves by the new velocity. `implicitfast` takes more forces implicitly."""
    solution = solve(state.qpos.get(), state.qvel.get())
    if model.integrator == Integrator.IMPLICIT_FAST:
        acceleration = implicit_fast_acceleration(model, solution)
    elif model.eulerdamp:
        acceleration = damped_acceleration(model, solution, array(model.damping))
    else:
        acceleration = solution.accelerations.joints
    state.qvel.add(model.timestep * in_joint_frames(model, solution.kinematics, acceleration))
    state.qpos.set(_displaced(model, state.qpos.get(), model.timestep * state.qvel.get()))
    return solution


def _runge_kutta(trace: Trace, model: Model, state: JointState, solve: SolvePass, steps: Any) -> PhysicsSolution:
    """The classical method of order four. The stages are a loop, so that the code holds the pass only once."""
    qpos = trace.variables(state.qpos.get())  # of the stage
    qvel = trace.variables(state.qvel.get())
    displacement = trace.variables(zeros(model.nv))  # from the start of the step to the stage
    total_displacement = trace.variables(zeros(model.nv))
    total_velocity_change = trace.variables(zeros(model.nv))
    stage = trace.variable(0.0)
    with trace.loop() as loop:
        solution = solve(qpos.get(), qvel.get())
        acceleration = in_joint_frames(model, solution.kinematics, solution.accelerations.joints)
        rate = _displacement_rate(model, displacement.get(), qvel.get())

        is_middle = equal(stage.get(), 1.0) | equal(stage.get(), 2.0)
        weight = where(is_middle, model.timestep / 3, model.timestep / 6)
        total_displacement.add(rate * weight)
        total_velocity_change.add(acceleration * weight)

        time_to_next_stage = where(stage.get() < 2, model.timestep / 2, model.timestep)
        displacement.set(rate * time_to_next_stage)
        qpos.set(_displaced(model, state.qpos.get(), displacement.get()))
        qvel.set(state.qvel.get() + acceleration * time_to_next_stage)
        stage.set(stage.get() + 1)
        loop.again = steps & (stage.get() < 4)
    state.qpos.set(_displaced(model, state.qpos.get(), total_displacement.get()))
    state.qvel.add(total_velocity_change.get())
    return solution


def _displacement_rate(model: Model, displacement: TracedArray, qvel: TracedArray) -> TracedArray:
    """Turns do not commute, so a rotation vector does not grow at quite the angular velocity (Munthe-Kaas 1999)."""
    rate = qvel.copy()
    for joint in model.free_joints:
        angular = joint.angular_dofs
        turn = displacement[angular]
        commutator = cross(turn, qvel[angular])
        rate[angular] += commutator / 2 + cross(turn, commutator) * polynomial(_COTANGENT_SERIES, turn @ turn)
    return rate


def _displaced(model: Model, qpos: TracedArray, displacement: TracedArray) -> TracedArray:
    """qpos after a displacement of each degree of freedom."""
    moved = qpos.copy()
    for joint in model.joints:
        if joint.type == JointType.FREE:
            moved[joint.position_qpos] += displacement[joint.linear_dofs]
            moved[joint.quaternion_qpos] = turned(qpos[joint.quaternion_qpos], displacement[joint.angular_dofs])
        else:
            moved[joint.qpos] += displacement[joint.dof]
    return moved
