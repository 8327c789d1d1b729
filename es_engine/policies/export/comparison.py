"""Comparing the actions of an export with those of its policy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from es_engine.arrays import Array
from es_engine.policies.actions import ActionCodec
from es_engine.policies.policy import Policy

# Rounding errors may grow without bound in a recurrent network, so its memory is cleared after this many steps.
_STEPS_BETWEEN_RESETS = 50
# The largest error of a float in an action, relative to the largest of 1, its magnitude and half its range.
_TOLERANCE = 1e-3
# Rounding may change a choice between two nearly equal outputs. This fraction of all choices may differ.
_MOST_CHANGED_CHOICES = 0.01


@dataclass(frozen=True)
class ActionComparison:
    """How the actions of an export differ from the policy's. Every number that is not a float counts as a choice."""

    largest_difference: float
    floats_are_close: bool
    choices: int
    changed_choices: int

    @property
    def passed(self) -> bool:
        return self.floats_are_close and self.changed_choices <= _MOST_CHANGED_CHOICES * self.choices

    def __str__(self) -> str:
        text = f"the largest difference in an action is {self.largest_difference:.2g}"
        if self.changed_choices:
            text += f"; {self.changed_choices:,} of {self.choices:,} choices differ"
        return text


def compare_actions(policy: Policy, exported: Any, observations: Sequence[Any]) -> ActionComparison:
    """Give the same observations to the policy and to the loaded export, which has `reset` and `act` too."""
    codec = policy.architecture.actions
    expected = _actions(policy, observations, codec)
    found = _actions(exported, observations, codec)
    errors = np.abs(found - expected)

    is_float = np.array([component.noisy for component in codec.components])  # only floats get action noise
    # How far a change of 1 in an output moves each number. For a choice among options, any error counts.
    scales = np.array([0 if component.options else component.scale for component in codec.components])

    magnitudes = np.maximum(np.maximum(1, scales), np.abs(expected))
    is_close = errors <= _TOLERANCE * magnitudes
    is_same_choice = errors <= _TOLERANCE * scales
    same_choices = is_same_choice[:, ~is_float]
    return ActionComparison(
        largest_difference=float(errors.max()),
        floats_are_close=bool(is_close[:, is_float].all()),
        choices=same_choices.size,
        changed_choices=int(np.count_nonzero(~same_choices)),
    )


def _actions(actor: Any, observations: Sequence[Any], codec: ActionCodec) -> Array:
    """The numbers of the actions, with a row for each observation."""
    rows = []
    for index, observation in enumerate(observations):
        if index % _STEPS_BETWEEN_RESETS == 0:
            actor.reset()
        rows.append(codec.numbers(actor.act(observation)))
    return np.array(rows)
