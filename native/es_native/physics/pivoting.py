"""The guess of which rows push, and how a solve corrects it.

Flipping every wrong row at once usually ends in one to three solves, but it can cycle. Flipping only the first wrong
row cannot (Murty 1974). The solver begins with the first rule and falls back on the second (Júdice and Pires 1994).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from es_native.physics.constraints import ConstraintRow
from es_native.physics.spatial import TracedArray, symmetric, zeros
from es_native.physics.tracing import Kind, Trace, TracedValue, Variable, where


@dataclass(frozen=True)
class LaneMasks:
    """Masks that say how to treat each lane."""

    live: TracedValue  # the lane's results are wanted; other lanes need no constraints
    warm: TracedValue  # the last pass was of the same episode, so its guesses may be used


class Pivoting:
    """One round of corrections, in which the rows must come in a fixed order."""

    def __init__(self, first_only: bool, changed: Variable) -> None:
        self.first_only = first_only
        self._changed = changed  # true in lanes where a guess of this round was wrong

    def correct(self, slack: Variable, shortfall: Any, acts: TracedValue, index: TracedValue | int = 0) -> None:
        """`slack` is the guess: true in lanes where the row's constraint acts, but the row does not push.

        For the friction of a joint, it is true where the force is at one of its bounds.
        """
        guess = slack.get(index)
        corrected = acts & (shortfall < 0)
        wrong = guess ^ corrected
        if self.first_only:
            is_first_wrong = wrong & ~self._changed.get()
            corrected = guess ^ is_first_wrong
        slack.set(corrected, index)
        self._changed.set(self._changed.get() | wrong)


class TreeConstraint:
    """The rows on one joint or one point, with a guess for each. A new row is guessed as if nothing accelerated.

    A row that pushes adds weight × (direction · a - reference)² / 2 to the cost, which has the form of a mass and a
    force. So such a constraint joins the dynamics of its own joint or link, and the robot stays a tree.
    """

    def __init__(self, trace: Trace, rows: list[ConstraintRow], acts: TracedValue, keeps_guess: TracedValue) -> None:
        self._rows = rows
        self._acts = acts
        self._slack = [Variable(trace, Kind.MASK, persistent=True) for _ in rows]
        is_new = acts & ~keeps_guess
        for row, slack in zip(rows, self._slack, strict=True):
            old_guess = slack.get() & keeps_guess
            new_guess = is_new & (row.reference < 0)
            slack.set(old_guess | new_guess)

    def mass_and_force(self) -> tuple[TracedArray, TracedArray]:
        """What the rows that are guessed to push add to the dynamics."""
        size = len(self._rows[0].direction)
        mass = zeros(size, size)
        force = zeros(size)
        for row, slack in zip(self._rows, self._slack, strict=True):
            weighted = row.direction * where(slack.get(), 0.0, row.weight)
            mass = mass + np.outer(weighted, row.direction)
            force = force + weighted * row.reference
        return symmetric(mass), force

    def correct(self, pivoting: Pivoting, acceleration: TracedArray) -> None:
        for row, slack in zip(self._rows, self._slack, strict=True):
            pivoting.correct(slack, row.shortfall(acceleration), self._acts)

    def force(self, acceleration: TracedArray) -> TracedArray:
        return sum((row.force(acceleration) for row in self._rows), zeros(len(acceleration)))
