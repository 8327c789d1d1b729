"""The guess of which rows push, and how a solve corrects it.

Flipping every wrong row at once usually ends in one to three solves, but it can cycle. Flipping only the first wrong
row cannot (Murty 1974). The solver begins with the first rule and falls back on the second (Júdice and Pires 1994).
"""

from typing import Any

from es_native.physics.tracing import Kind, Trace, Value, Variable


class Pivoting:
    """One round of corrections, in which the rows must come in a fixed order."""

    def __init__(self, first_only: bool, changed: Variable) -> None:
        self._first_only = first_only
        self._changed = changed

    def correct(self, slack: Variable, shortfall: Any, acts: Value, index: Value | int = 0) -> None:
        """`slack` is the guess: true in lanes where the row's constraint acts, but the row does not push."""
        guess = slack.get(index)
        found = acts & (shortfall < 0)
        wrong = guess ^ found
        if self._first_only:
            found = guess ^ (wrong & ~self._changed.get())
        slack.set(found, index)
        self._changed.set(self._changed.get() | wrong)


def slack_variable(trace: Trace, length: int = 1) -> Variable:
    """It lasts from one solve to the next, as the best guess for that one."""
    return Variable(trace, Kind.MASK, length, persistent=True)
