"""The accelerations of one state, with its limits and contacts: one pass of the physics.

They minimise the cost of the manual's "Primal problem", where a₀ is the acceleration without constraints:

    (a - a₀)ᵀ M (a - a₀) / 2  +  Σ weight × max(0, reference - J a)² / 2

Once it is known which rows push, the cost is quadratic, and one linear solve gives its minimum. So the solver guesses,
solves, and corrects the guess until it holds. A lane whose guess holds repeats the same solve, to the same bits.
"""

from dataclasses import dataclass
from typing import Any

from es_native.physics.articulated import Accelerations, Factorisation
from es_native.physics.body_contacts import BodyContacts
from es_native.physics.dynamics import Actuation, TreeDynamics, actuate, smooth_dynamics
from es_native.physics.kinematics import Kinematics, forward_kinematics
from es_native.physics.limits import JointLimits
from es_native.physics.model import Model
from es_native.physics.pivoting import LaneMasks, Pivoting
from es_native.physics.plane_contacts import PlaneContacts
from es_native.physics.spatial import TracedArray, zeros
from es_native.physics.tracing import Kind, Trace, any_lane

BLOCK_SOLVES = 6  # after so many solves, only one row is flipped at a time
MOST_SOLVES = 100  # rounding can flip a row for ever if its force is nearly 0, and then either guess is right


@dataclass(frozen=True)
class PhysicsSolution:
    """What one pass has computed, and the constraints from which the forces can be read."""

    kinematics: Kinematics
    actuation: Actuation
    dynamics: TreeDynamics  # without the constraints
    accelerations: Accelerations
    limits: JointLimits
    plane_contacts: PlaneContacts
    body_contacts: BodyContacts | None

    @property
    def overflows(self) -> Any:
        """The lanes that had more contacts than there is room for."""
        return self.body_contacts.overflows if self.body_contacts else False

    def contact_forces(self, trace: Trace) -> list[TracedArray]:
        """The spatial force of all contacts on each body."""
        totals = [trace.variables(zeros(6)) for _ in self.kinematics.frames]
        self.plane_contacts.add_forces(totals, self.kinematics, self.accelerations)
        if self.body_contacts:
            self.body_contacts.add_forces(totals, self.accelerations)
        return [total.get() for total in totals]


def solve(
    trace: Trace, model: Model, qpos: TracedArray, qvel: TracedArray, controls: TracedArray, lanes: LaneMasks
) -> PhysicsSolution:
    """Trace one pass."""
    kinematics = forward_kinematics(model, qpos, qvel)
    actuation = actuate(model, controls, qpos, qvel)
    dynamics = smooth_dynamics(model, kinematics, qpos, actuation.joint_forces)
    limits = JointLimits(trace, model, kinematics, qpos, lanes)
    planes = PlaneContacts(trace, model, kinematics, dynamics, lanes)
    bodies = BodyContacts(trace, model, kinematics, lanes) if model.body_pairs else None

    solves = trace.variable(0.0)
    with trace.loop() as loop:
        constrained = limits.added_to(planes.added_to(dynamics))
        factorisation = Factorisation(model, kinematics.axes, constrained)
        forces = factorisation.inward(constrained.joint_forces, constrained.bias_forces)
        unsupported = forces * factorisation.inverse_diagonal
        if bodies:
            unsupported = bodies.applied_to(factorisation, unsupported)
        accelerations = factorisation.outward(unsupported)

        solves.set(solves.get() + 1)
        changed = trace.variable(False, Kind.MASK)
        is_early = solves.get() < BLOCK_SOLVES
        # Both rules of `pivoting` are traced. The number of solves decides which one runs.
        for applies, first_only in ((is_early, False), (~is_early, True)):
            with trace.when(any_lane(applies)):
                pivoting = Pivoting(first_only, changed)
                limits.correct(pivoting, accelerations)
                planes.correct(pivoting, accelerations)
                if bodies:
                    bodies.correct(pivoting, accelerations)
        loop.again = changed.get() & (solves.get() < MOST_SOLVES)
    return PhysicsSolution(kinematics, actuation, dynamics, accelerations, limits, planes, bodies)
