"""What a constrained search knows of feasibility: the constraints at its best point, or the nearest miss."""

from typing import ClassVar

import numpy as np

from es_engine.arrays import Array
from es_engine.optimizers.candidates import Candidates
from es_engine.optimizers.stateful import Stateful
from es_engine.storage.records import Stored


class Feasibility(Stateful):
    """It outlasts restarts, as the best point does."""

    stored: ClassVar[Stored] = {"constraints": "constraints", "nearest": "nearest", "fitness": "nearest_fitness"}

    def __init__(self) -> None:
        self.constraints: Array | None = None  # at the best feasible point or, until there is one, at `nearest`
        self.nearest: Array | None = None  # the row of the candidate whose largest violation is the smallest
        self.nearest_fitness = np.nan

    def record_miss(self, candidates: Candidates, fitness: Array, constraints: Array) -> None:
        """Call while no candidate has been feasible."""
        violations = np.where(np.isnan(fitness), np.nan, constraints.max(axis=1))
        index = int(np.nanargmin(violations.clip(max=np.finfo(float).max)))
        if self.constraints is None or violations[index] < self.constraints.max():
            self.constraints = constraints[index].copy()
            self.nearest = candidates.told_row(index)
            self.nearest_fitness = float(fitness[index])
