"""Whitening: searching the first layer in coordinates that suit the correlations of its inputs.

The filter gives each input a variance of 1. But where many inputs move together, as Humanoid's 348 do, a few principal
directions hold most of the variance. Noise along those changes the actions so much that it hides the effect of all
other directions. So the optimizer's vector is multiplied by a matrix that damps them. The policy itself stays as it is.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from es_engine.arrays import Array
from es_engine.cluster import one_thread
from es_engine.errors import UsageError
from es_engine.optimizers import Plan
from es_engine.policies.networks import Floats
from es_engine.policies.policy_set import PolicySet
from es_engine.storage import Tree
from es_engine.storage.records import Stored, stored_attributes, stored_values
from es_engine.training.config.schema import Settings
from es_native.layers import GRU, LSTM, Dense

MOST_INPUTS = 10_000
_KEPT_INPUTS = 384  # the latest rows, on which a fit rests


@dataclass(frozen=True, eq=False)
class LayerTransform:
    """From the optimizer's vector to weights: the first matrix M becomes gain * (M - U diag(damping) U'M) + offset."""

    directions: Floats  # U, of shape (inputs, directions)
    damping: Floats  # for each direction, the fraction that is taken away
    gain: float
    offset: Floats  # of the shape of M: (inputs, units)

    stored: ClassVar[Stored] = {"directions": "directions", "damping": "damping", "gain": "gain", "offset": "offset"}

    def apply(self, rows: Array) -> None:
        """Change each row in place. Each has products of its own, so its bits do not depend on the other rows."""
        with one_thread:
            for row in rows:
                matrix = row[: self.offset.size].reshape(self.offset.shape)
                along = self.directions.T @ matrix
                along *= self.damping[:, None]
                matrix -= self.directions @ along
                matrix *= self.gain
                matrix += self.offset

    def first_matrix(self, vector: Array) -> Floats:
        """The first matrix of the weights for this vector."""
        rows = np.array([vector], np.float32)
        self.apply(rows)
        return rows[0, : self.offset.size].reshape(self.offset.shape)


@dataclass(frozen=True, eq=False)
class WhitenedPlan(Plan):
    """The weights for the candidates of another plan."""

    plan: Plan
    transform: LayerTransform
    mirrored: bool

    def __len__(self) -> int:
        return len(self.plan)

    @property
    def example(self) -> Array:
        return self.plan.example

    def _fill(self, start: int, out: Array) -> None:
        self.plan.fill(start, start + len(out), out)
        self.transform.apply(out)


@dataclass(frozen=True, eq=False)
class Whitening:
    """A transform, and the inputs to which it was fitted. It never changes: `fitted` returns a new one."""

    transform: LayerTransform
    inputs: Floats

    @classmethod
    def none(cls, policies: PolicySet) -> "Whitening":
        """The one that changes nothing."""
        (policy,) = policies.values()
        inputs, units = policy.architecture.network.layers[0].shapes[0]
        no_directions = np.zeros((inputs, 0), np.float32)
        transform = LayerTransform(no_directions, np.zeros(0, np.float32), 1.0, np.zeros((inputs, units), np.float32))
        return cls(transform, np.zeros((0, inputs), np.float32))

    def plan(self, plan: Plan) -> Plan:
        return WhitenedPlan(plan, self.transform, plan.mirrored)

    def fitted(self, new_inputs: Floats, most_variance: float, centre: Array) -> "Whitening":
        """The whitening that has also seen these inputs. It gives the same weights for the optimizer's `centre`."""
        inputs = np.concatenate([self.inputs, new_inputs])[-_KEPT_INPUTS:]
        old = self.transform
        new = _fit(inputs, most_variance, np.zeros_like(old.offset))
        offset = old.first_matrix(centre) - new.first_matrix(centre)
        return Whitening(replace(new, offset=offset), inputs)

    def tree(self) -> Tree:
        return stored_values(self.transform, LayerTransform.stored) | {"inputs": self.inputs}

    @classmethod
    def from_tree(cls, tree: Tree) -> "Whitening":
        return cls(LayerTransform(**stored_attributes(tree, LayerTransform.stored)), tree["inputs"])


def _fit(inputs: Floats, most_variance: float, offset: Floats) -> LayerTransform:
    """A direction with k times `most_variance` gets 1 / k of the noise.

    The gain restores the variance that noise gives to the layer's outputs, so that sigma keeps its meaning.
    """
    with one_thread:
        _, singular_values, directions = np.linalg.svd(inputs.astype(np.float64), full_matrices=False)
    variances = singular_values**2 / len(inputs)  # about zero, where the filter has put the mean
    factors = most_variance / np.maximum(variances, most_variance)
    is_damped = factors < 1
    gain = 1.0
    if is_damped.any():
        gain = math.sqrt(variances.sum() / (factors**2 * variances).sum())
    columns = np.ascontiguousarray(directions[is_damped].T, np.float32)
    return LayerTransform(columns, (1 - factors[is_damped]).astype(np.float32), gain, offset)


def check_whitening(policies: PolicySet, settings: Settings) -> None:
    """Refuse a run that has no single first matrix to transform, or no sample of its inputs."""
    architecture = next(iter(policies.values())).architecture
    network = architecture.network
    if architecture.agents:
        cause = "this environment has several agents"
    elif not (network.layers and isinstance(network.layers[0], Dense | GRU | LSTM)) or network.fixed is not None:
        cause = f"the policy {settings.policy} does not begin with a dense or recurrent layer, or has frozen weights"
    elif not settings.filter.enabled:
        cause = "it measures variances in the unit of the filter, and filter.enabled is false"
    elif architecture.observations.size > MOST_INPUTS:
        cause = f"it takes up to {MOST_INPUTS:,} inputs, and this policy has {architecture.observations.size:,}"
    elif settings.rollout.behaviour:
        cause = "it needs last observations, which rollout.behaviour replaces"
    else:
        return
    raise UsageError(f"this run cannot use whitening: {cause}. Give --set whitening=0")
