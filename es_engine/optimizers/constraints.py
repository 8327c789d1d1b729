"""An optimizer's constraints: the costs that it ranks by, and what it knows of feasibility."""

from typing import ClassVar

import numpy as np

from es_engine.arrays import Array
from es_engine.optimizers.candidates import Candidates
from es_engine.optimizers.lagrangian import AugmentedLagrangian
from es_engine.optimizers.stateful import Stateful
from es_engine.storage.records import Stored


class ConstraintState(Stateful):
    """It exists from the first `tell` with constraints on. All but the Lagrangian outlasts a restart."""

    stored: ClassVar[Stored] = {
        "count": "count",
        "lagrangian": "lagrangian",
        "at_result": "at_result",
        "nearest": "nearest",
        "nearest_fitness": "nearest_fitness",
    }

    def __init__(self, count: int, dimension: int, has_discrete: bool) -> None:
        self.count = count
        self.at_result: Array | None = None  # the constraints at the best feasible point or else at `nearest`
        self.nearest: Array | None = None  # the row of the candidate whose largest violation is the smallest
        self.nearest_fitness = np.nan
        self._dimension = dimension
        self._has_discrete = has_discrete
        self.restart()

    def restart(self) -> None:
        self.lagrangian = AugmentedLagrangian(self.count, self._dimension, self._has_discrete)

    def record_miss(self, candidates: Candidates, fitness: Array, constraints: Array) -> None:
        """Call while no candidate has been feasible."""
        violations = constraints.max(axis=1)
        infeasible = np.flatnonzero(violations > 0)
        if not len(infeasible):
            return
        index = int(infeasible[violations[infeasible].argmin()])
        if self.at_result is None or violations[index] < self.at_result.max():
            self.at_result = constraints[index].copy()
            self.nearest = candidates.told_row(index)
            self.nearest_fitness = float(fitness[index])


def feasible_leader(signed_fitness: Array, constraints: Array) -> int | None:
    """The index of the feasible candidate with the highest fitness, if there is one."""
    feasible = np.flatnonzero((constraints <= 0).all(axis=1) & ~np.isnan(signed_fitness))
    return int(feasible[signed_fitness[feasible].argmax()]) if len(feasible) else None


def shows_the_way(constraints: Array | None) -> bool:
    """Whether a generation without any value still has violations to learn from."""
    return constraints is not None and bool(
        (np.isfinite(constraints).all(axis=1) & (constraints > 0).any(axis=1)).any()
    )
