"""When `minimize` is finished, and the result that it returns."""

import enum
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from es_engine import validation
from es_engine.optimizers import Optimizer, came_to_rest, has_converged, has_gained
from es_engine.optimizers.for_engine import (
    candidate_of,
    constraints_of,
    next_population,
    space_of,
)
from es_engine.quantities import counted

_DEFAULT_EVALUATIONS_PER_PARAMETER = 10_000
_FEWEST_DEFAULT_GENERATIONS = 100
_LARGEST_COUNT = 10**18


class Status(enum.IntEnum):
    """The result's `status`."""

    FINISHED = 0  # it reached the target or, without one, converged
    BUDGET_SPENT = 1  # of evaluations, generations or time
    STOPPED = 2  # by a callback or the STOP file
    FELL_SHORT = 3  # it converged short of the target, stalled, failed or diverged


class Ending(NamedTuple):
    """How a search ended."""

    status: Status
    message: str


class Result(dict[str, Any]):
    """x, fun, nfev, nit, success, status, message and mean, as keys and as attributes, like SciPy's result.

    A constrained search adds feasible, constraints and maxcv.
    """

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"a result has no {name!r}; it has {', '.join(self)}")
        return self[name]


@dataclass(frozen=True)
class Limits:
    """The budget and the target of a search. The budget is a total over all resumes."""

    evaluations: float  # infinite if there is no limit
    generations: float
    target: float | None
    is_default_budget: bool  # The caller gave none.

    @classmethod
    def checked(
        cls, optimizer: Optimizer, evaluations: Any, generations: Any, target: Any, has_time_limit: bool
    ) -> "Limits":
        """From the arguments of `minimize`, where None means that one is not given."""
        population = optimizer.population
        is_default_budget = evaluations is None and generations is None
        if is_default_budget and not (has_time_limit and space_of(optimizer) is not None):
            evaluations = max(
                _DEFAULT_EVALUATIONS_PER_PARAMETER * optimizer.dimension, _FEWEST_DEFAULT_GENERATIONS * population
            )
        if evaluations is not None:
            name = f"max_evaluations (a generation takes {population})"
            evaluations = validation.whole(name, evaluations, population, _LARGEST_COUNT)
        if generations is not None:
            generations = validation.whole("max_generations", generations, 1, _LARGEST_COUNT)
        if target is not None:
            target = validation.between("target", target)
        return cls(evaluations or math.inf, generations or math.inf, target, is_default_budget)

    def has_reached_target(self, optimizer: Optimizer) -> bool:
        return self.target is not None and optimizer.best_fitness <= self.target and optimizer.best is not None

    def is_satisfied(self, optimizer: Optimizer, reasons: list[str]) -> bool:
        """Whether there is no target, and this descent or an earlier one has converged on a finite value."""
        converged = has_converged(reasons) or getattr(optimizer, "converged_before", False)
        return self.target is None and converged and math.isfinite(optimizer.best_fitness)

    def ending(self, optimizer: Optimizer) -> Ending | None:
        """None if the search should go on."""
        if self.has_reached_target(optimizer):
            return Ending(Status.FINISHED, f"reached the target {self.target:g}")
        reasons = optimizer.stop()
        if reasons:
            is_finished = came_to_rest(reasons) and self.is_satisfied(optimizer, reasons)
            return Ending(Status.FINISHED if is_finished else Status.FELL_SHORT, "; ".join(reasons))
        return self.end_of_budget(optimizer)

    def end_of_budget(self, optimizer: Optimizer) -> Ending | None:
        if optimizer.generation >= self.generations:
            return Ending(Status.BUDGET_SPENT, f"reached max_generations ({self.generations:,})")
        if optimizer.evaluations + next_population(optimizer) > self.evaluations:
            if self.is_default_budget and self.is_satisfied(optimizer, reasons=[]):
                return Ending(Status.FINISHED, f"converged, and searched on for {optimizer.evaluations:,} evaluations")
            return Ending(
                Status.BUDGET_SPENT, f"another generation would exceed max_evaluations ({self.evaluations:,})"
            )
        return None

    def affordable(self, optimizer: Optimizer, sizes: Sequence[int]) -> int:
        """How many of the next generations, which have these sizes, the budget allows."""
        totals = itertools.accumulate(sizes)
        within_evaluations = sum(optimizer.evaluations + total <= self.evaluations for total in totals)
        return int(min(within_evaluations, self.generations - optimizer.generation))

    def fraction_spent(self, optimizer: Optimizer) -> float:
        return max(optimizer.evaluations / self.evaluations, optimizer.generation / self.generations)


def make_result(optimizer: Optimizer, limits: Limits, ending: Ending, is_constrained: bool) -> Result:
    best = optimizer.best
    is_out_of_budget = ending.status == Status.BUDGET_SPENT
    success = (
        ending.status == Status.FINISHED
        or limits.has_reached_target(optimizer)
        or (is_out_of_budget and limits.is_satisfied(optimizer, reasons=[]))
    )
    message = ending.message
    restarts = getattr(optimizer, "restarted", 0)
    if restarts:
        message += f", after {counted(restarts, 'restart')}"
    feasibility = constraints_of(optimizer)
    if feasibility is not None and feasibility.nearest is not None and best is None:
        message = f"no feasible point was found, and x is the one that came nearest; {message}"
    elif is_out_of_budget and not success:
        message += _hint(optimizer)
    elif is_out_of_budget and limits.target is None:
        message += "; the search has converged at least once"
    result = Result(
        x=optimizer.mean if best is None else best,
        fun=math.nan if best is None else optimizer.best_fitness,
        nfev=optimizer.evaluations,
        nit=optimizer.generation,
        success=success,
        status=int(ending.status),
        message=message,
        mean=optimizer.mean,
    )
    if is_constrained:
        result.update(feasible=False, constraints=np.zeros(0), maxcv=math.nan)  # for a search whose calls all failed
    if feasibility is not None and feasibility.at_result is not None:
        result["feasible"] = best is not None
        result["constraints"] = feasibility.at_result.copy()
        result["maxcv"] = max(0.0, float(feasibility.at_result.max()))
        if best is None and feasibility.nearest is not None:
            result.update(x=candidate_of(optimizer, feasibility.nearest), fun=feasibility.nearest_fitness)
    return result


def _hint(optimizer: Optimizer) -> str:
    """What, apart from its budget, held a search back."""
    stall = getattr(optimizer, "last_stall", "")
    if stall:
        return f"; an earlier descent ended with {stall}"
    if optimizer.generation == 0 or has_gained(optimizer):
        return ""
    if not math.isfinite(optimizer.best_fitness):
        return "; the best value is NaN or infinite, so check f and x0"
    return "; the values are no better than at the start, so f may be flat there: try another sigma or x0"
