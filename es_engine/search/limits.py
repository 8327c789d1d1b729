"""When `minimize` is finished, and the result that it returns."""

import enum
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from es_engine import validation
from es_engine.optimizers import Optimizer, came_to_rest
from es_engine.quantities import counted

_DEFAULT_EVALUATIONS_PER_PARAMETER = 10_000
_FEWEST_DEFAULT_GENERATIONS = 100
_LARGEST_COUNT = 10**18


class Status(enum.IntEnum):
    """The result's `status`."""

    FINISHED = 0  # it reached the target or, without one, came to rest
    BUDGET_SPENT = 1  # of evaluations, generations or time
    STOPPED = 2  # by a callback or the STOP file
    FELL_SHORT = 3  # it came to rest short of the target, failed or diverged


class Ending(NamedTuple):
    """How a search ended."""

    status: Status
    message: str


class Result(dict[str, Any]):
    """x, fun, nfev, nit, success, status, message and mean, as keys and as attributes, like SciPy's result."""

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

    @classmethod
    def checked(cls, optimizer: Optimizer, evaluations: Any, generations: Any, target: Any) -> "Limits":
        """From the arguments of `minimize`, where None means that one is not given."""
        population = optimizer.population
        if evaluations is None and generations is None:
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
        return cls(evaluations or math.inf, generations or math.inf, target)

    def has_reached_target(self, optimizer: Optimizer) -> bool:
        return self.target is not None and optimizer.best_fitness <= self.target and optimizer.best is not None

    def ending(self, optimizer: Optimizer) -> Ending | None:
        """None if the search should go on."""
        if self.has_reached_target(optimizer):
            return Ending(Status.FINISHED, f"reached the target {self.target:g}")
        reasons = optimizer.stop()
        if reasons:
            is_finished = self.target is None and came_to_rest(reasons)
            return Ending(Status.FINISHED if is_finished else Status.FELL_SHORT, "; ".join(reasons))
        if optimizer.generation >= self.generations:
            return Ending(Status.BUDGET_SPENT, f"reached max_generations ({self.generations:,})")
        if optimizer.evaluations + optimizer.population > self.evaluations:
            return Ending(
                Status.BUDGET_SPENT, f"another generation would exceed max_evaluations ({self.evaluations:,})"
            )
        return None

    def fraction_spent(self, optimizer: Optimizer) -> float:
        return max(optimizer.evaluations / self.evaluations, optimizer.generation / self.generations)


def make_result(optimizer: Optimizer, limits: Limits, ending: Ending) -> Result:
    best = optimizer.best
    restarts = getattr(optimizer, "restarted", 0)
    message = f"{ending.message}, after {counted(restarts, 'restart')}" if restarts else ending.message
    # A restart means that an earlier descent came to rest.
    came_to_rest_earlier = ending.status == Status.BUDGET_SPENT and limits.target is None and restarts > 0
    found_minimum = optimizer.best_fitness < math.inf and (ending.status == Status.FINISHED or came_to_rest_earlier)
    return Result(
        x=optimizer.mean if best is None else best,
        fun=math.nan if best is None else optimizer.best_fitness,
        nfev=optimizer.evaluations,
        nit=optimizer.generation,
        success=limits.has_reached_target(optimizer) or found_minimum,
        status=int(ending.status),
        message=message,
        mean=optimizer.mean,
    )
