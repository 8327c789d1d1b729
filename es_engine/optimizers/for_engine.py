"""What the rest of the engine reads of an optimizer, beyond what users may.

These are functions and not methods, because any new public name could be one that a user's subclass has already.
"""

from typing import Any

from es_engine.arrays import Array
from es_engine.forms import Form
from es_engine.optimizers.base import Optimizer
from es_engine.optimizers.constraints import ConstraintState
from es_engine.optimizers.space import Space


def has_gained(optimizer: Optimizer) -> bool:
    """Whether the latest generation did better than the first one."""
    return optimizer._progress.has_gained


def space_of(optimizer: Optimizer) -> Space | None:
    return optimizer._named_space


def form_of(optimizer: Optimizer) -> Form | None:
    """A space or a tree. None if the candidates are vectors."""
    return optimizer._candidate_form


def overlap_of(optimizer: Optimizer) -> int:
    return optimizer._overlap_lag


def constraints_of(optimizer: Optimizer) -> ConstraintState | None:
    return optimizer._constraint_state


def best_row(optimizer: Optimizer) -> Array | None:
    """The numbers of `optimizer.best`."""
    return optimizer._best


def candidate_of(optimizer: Optimizer, row: Array) -> Any:
    return optimizer._candidate_of_row(row)


def rows_to_inject(optimizer: Optimizer, points: Any) -> list[Array]:
    """Check a user's points, and return their numbers."""
    return optimizer._rows_to_inject(points)


def waiting_injections(optimizer: Optimizer) -> int:
    """How many injected points have not been drawn yet."""
    return len(optimizer._injected_rows or ())


def next_population(optimizer: Optimizer) -> int:
    """The size of the generation that `ask` gives next. With overlap, it may have been drawn before a restart."""
    return optimizer.population if optimizer._candidates is None else len(optimizer._candidates)


def forgive_failures(optimizer: Optimizer) -> None:
    """Let a search that has ended because all its calls failed try again. The cause may have passed."""
    if any(reason.startswith("failed") for reason in optimizer.stop()):
        optimizer._failed_generations = 0
