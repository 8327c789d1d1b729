"""The limits and the friction of joints, as the solver sees them."""

from dataclasses import replace

from es_native.physics.articulated import Accelerations
from es_native.physics.constraints import friction_row, limit_distances, limit_row
from es_native.physics.dynamics import TreeDynamics
from es_native.physics.friction import JointFriction
from es_native.physics.kinematics import Kinematics
from es_native.physics.model import Model
from es_native.physics.pivoting import LaneMasks, Pivoting, TreeConstraint
from es_native.physics.spatial import TracedArray, zeros
from es_native.physics.tracing import Trace, is_zero


class JointLimits:
    """The limits and the friction of all joints in one pass. Each acts as more armature, and a force."""

    def __init__(self, trace: Trace, model: Model, kinematics: Kinematics, qpos: TracedArray, lanes: LaneMasks) -> None:
        self._constraints: list[tuple[int, TreeConstraint | JointFriction]] = []  # each with its degree of freedom
        for joint in model.joints:
            for distance, direction in limit_distances(joint, qpos[joint.qpos]):
                acts = lanes.live & (distance < joint.softness.margin)
                row = limit_row(model, joint, distance, direction, kinematics.speeds[joint.dof], acts)
                limit = TreeConstraint(trace, [row], acts, keeps_guess=acts & lanes.warm)
                self._constraints.append((joint.dof, limit))
            if not is_zero(joint.friction_loss):
                row = friction_row(model, joint, kinematics.speeds[joint.dof])
                self._constraints.append((joint.dof, JointFriction(trace, joint, row, lanes)))

    def added_to(self, dynamics: TreeDynamics) -> TreeDynamics:
        """The dynamics with the constraints, as they are guessed to act."""
        armature = dynamics.armature.copy()
        forces = dynamics.joint_forces.copy()
        for dof, constraint in self._constraints:
            mass, force = constraint.mass_and_force()
            armature[dof] += mass[0, 0]
            forces[dof] += force[0]
        return replace(dynamics, armature=armature, joint_forces=forces)

    def correct(self, pivoting: Pivoting, accelerations: Accelerations) -> None:
        for dof, constraint in self._constraints:
            constraint.correct(pivoting, accelerations.joints[dof : dof + 1])

    def forces(self, accelerations: Accelerations) -> TracedArray:
        """The force of the limits and the friction on each degree of freedom."""
        forces = zeros(len(accelerations.joints))
        for dof, constraint in self._constraints:
            forces[dof] += constraint.force(accelerations.joints[dof : dof + 1])[0]
        return forces
