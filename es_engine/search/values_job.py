"""The pool's job for one generation of a `RangeObjective`."""

import dataclasses
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from es_engine.optimizers import Plan
from es_engine.search.calls import CallStatus, Outcome

if TYPE_CHECKING:
    from es_engine.search.range_objective import RangeObjective


@dataclass(frozen=True)
class ValuesJob:
    """An item is a block of candidates, which is one call."""

    plan: Plan
    block: int
    starts: Sequence[int]  # of the blocks. Those that the journal has are left out.
    first_evaluation: int  # the number of the plan's first candidate in the whole search
    is_timed: bool  # whether each call needs an outcome of its own

    def run(self, objective: "RangeObjective", start: int, stop: int) -> list[Outcome]:
        if self.is_timed:
            return [self._timed_call(objective, item) for item in range(start, stop)]
        first, end = self.starts[start], self.candidates(stop - 1)[1]
        return [Outcome(first, objective.values(self.plan, first, end).reshape(end - first, -1))]

    def lost(self, item: int) -> list[Outcome]:
        start, stop = self.candidates(item)
        return [failed_outcome(start, stop, CallStatus.CRASH, "it crashed or hung the process that ran it")]

    def candidates(self, item: int) -> tuple[int, int]:
        """The range of an item's candidates."""
        start = self.starts[item]
        return start, min(start + self.block, len(self.plan))

    def _timed_call(self, objective: "RangeObjective", item: int) -> Outcome:
        start, stop = self.candidates(item)
        began = time.perf_counter()
        outcome = objective.call(self.plan, start, stop, self.first_evaluation + start)
        return dataclasses.replace(outcome, seconds=round(time.perf_counter() - began, 6))


def failed_outcome(start: int, stop: int, status: CallStatus, reason: str) -> Outcome:
    return Outcome(start, np.full((stop - start, 1), np.nan), status, reason)
