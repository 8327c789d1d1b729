"""The limits of joints, as the solver sees them."""

from dataclasses import replace

from es_native.physics.articulated import Accelerations
from es_native.physics.constraints import limit_distances, limit_row
from es_native.physics.dynamics import TreeDynamics
from es_native.physics.kinematics import Kinematics
from es_native.physics.model import Model
from es_native.physics.pivoting import LaneMasks, Pivoting, TreeConstraint
from es_native.physics.spatial import TracedArray, zeros
from es_native.physics.tracing import Trace


class JointLimits:
    """The limits of all joints in one pass. A limit that pushes acts as more armature, and a force."""

    def __init__(self, trace: Trace, model: Model, kinematics: Kinematics, qpos: TracedArray, lanes: LaneMasks) -> None:
        self._limits: list[tuple[int, TreeConstraint]] = []  # each with its degree of freedom
        for joint in model.joints:
            for distance, direction in limit_distances(joint, qpos[joint.qpos]):
                acts = lanes.live & (distance < joint.softness.margin)
                row = limit_row(model, joint, distance, direction, kinematics.speeds[joint.dof], acts)
                limit = TreeConstraint(trace, [row], acts, keeps_guess=acts & lanes.warm)
                self._limits.append((joint.dof, limit))

    def added_to(self, dynamics: TreeDynamics) -> TreeDynamics:
        """The dynamics with the limits that are guessed to push."""
        armature = dynamics.armature.copy()
        forces = dynamics.joint_forces.copy()
        for dof, limit in self._limits:
            mass, force = limit.mass_and_force()
            armature[dof] += mass[0, 0]
            forces[dof] += force[0]
        return replace(dynamics, armature=armature, joint_forces=forces)

    def correct(self, pivoting: Pivoting, accelerations: Accelerations) -> None:
        for dof, limit in self._limits:
            limit.correct(pivoting, accelerations.joints[dof : dof + 1])

    def forces(self, accelerations: Accelerations) -> TracedArray:
        """The force of the limits on each degree of freedom."""
        forces = zeros(len(accelerations.joints))
        for dof, limit in self._limits:
            forces[dof] += limit.force(accelerations.joints[dof : dof + 1])[0]
        return forces
