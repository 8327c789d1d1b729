"""The articulated-body algorithm (Featherstone, chapter 7), which solves M a = f in time linear in the joints.

All spatial vectors of a tree share one frame, so no transforms appear. Velocity terms are in the bias forces already.

The algorithm is a factorisation M = Lᵀ D L. The inward sweep gives D and y = L⁻ᵀ f, and the outward one a = L⁻¹ D⁻¹ y.
"""

from dataclasses import dataclass

import numpy as np

from es_native.physics.dynamics import TreeDynamics
from es_native.physics.model import WORLD, Model
from es_native.physics.spatial import TracedArray, symmetric, zeros


@dataclass(frozen=True)
class Accelerations:
    """The result of a solve."""

    joints: TracedArray  # by degree of freedom
    bodies: list[TracedArray]  # by body: the part of its spatial acceleration that is due to `joints`


class Factorisation:
    """The factors of a tree's mass matrix, with the two sweeps that solve for a force."""

    def __init__(self, model: Model, axes: list[TracedArray], dynamics: TreeDynamics) -> None:
        """Work from the leaves to the root. Each joint passes on the inertia that its own motion does not absorb."""
        self._model = model
        self._axes = axes
        self._gains = [zeros(6)] * model.nv  # Featherstone's U / D
        self.inverse_diagonal = zeros(model.nv)

        inertias = dict(dynamics.inertias)
        for link in reversed(model.links):
            inertia = inertias[link]
            for dof in reversed(model.bodies[link].dofs):
                momentum = inertia @ axes[dof]
                self.inverse_diagonal[dof] = 1 / (dynamics.armature[dof] + axes[dof] @ momentum)
                self._gains[dof] = momentum * self.inverse_diagonal[dof]
                inertia = symmetric(inertia - np.outer(self._gains[dof], momentum))
            parent = model.parent_link(link)
            if parent != WORLD:
                inertias[parent] = inertias[parent] + inertia

    def inward(self, joint_forces: TracedArray, bias_forces: dict[int, TracedArray] | None = None) -> TracedArray:
        """y: the force on each joint, while the joints further out yield freely."""
        model = self._model
        forces = dict(bias_forces or dict.fromkeys(model.links, zeros(6)))
        net = zeros(model.nv)
        for link in reversed(model.links):
            force = forces[link]
            for dof in reversed(model.bodies[link].dofs):
                net[dof] = joint_forces[dof] - self._axes[dof] @ force
                force = force + self._gains[dof] * net[dof]
            parent = model.parent_link(link)
            if parent != WORLD:
                forces[parent] = forces[parent] + force
        return net

    def outward(self, unsupported: TracedArray) -> Accelerations:
        """From D⁻¹ y, which is each joint's acceleration if its parent had none."""
        joints = zeros(self._model.nv)
        bodies = [zeros(6)]
        for body in self._model.bodies[1:]:
            acceleration = bodies[body.parent]
            for dof in body.dofs:
                joints[dof] = unsupported[dof] - self._gains[dof] @ acceleration
                acceleration = acceleration + self._axes[dof] * joints[dof]
            bodies.append(acceleration)
        return Accelerations(joints, bodies)
