"""From a call of `minimize` and its store to the problem that the master searches: a new one, or one to resume."""

import contextlib
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from es_engine.arrays import Array
from es_engine.cluster import Interrupt, Pool
from es_engine.forms import TreeForm
from es_engine.optimizers import Optimizer
from es_engine.optimizers.base import Start
from es_engine.optimizers.descents import RestartingAdaptation, allow_restarts
from es_engine.optimizers.for_engine import (
    best_row,
    candidate_of,
    constraints_of,
    forgive_failures,
    overlap_of,
    space_of,
)
from es_engine.references import reference_to
from es_engine.search import optimizer_checkpoint
from es_engine.search.checkpoints import CheckpointStore
from es_engine.search.default_algorithm import DEFAULT_ALGORITHM
from es_engine.search.folder import TABLE_FILE, RunFolder
from es_engine.search.function_constraints import FunctionConstraints
from es_engine.search.function_record import FunctionRecord
from es_engine.search.functions import BatchedFunctionObjective
from es_engine.search.journal import Journal
from es_engine.search.limits import Limits
from es_engine.search.objective_record import ObjectiveRecord, Point
from es_engine.search.programs.objective import ProgramObjective
from es_engine.search.programs.record import ProgramRecord
from es_engine.search.range_objective import MOST_RECORDED_ENTRIES, RangeObjective
from es_engine.search.stopping import StopRequests
from es_engine.search.table import EvaluationTable
from es_engine.storage import Tree

_WHOLE_GENERATION = 10**9  # as a batch size
_DEFAULTS = {"algorithm": DEFAULT_ALGORITHM, "seed": 0, "max_evaluations": None}  # of `minimize`


class MinimizeCall(NamedTuple):
    """What the caller passed, before any default is filled in."""

    f: Callable[..., Any]
    x0: Start
    args: Any
    constraints: FunctionConstraints | None
    algorithm: object
    seed: int | None
    max_evaluations: int | None
    injected: list[Array]  # the rows of the points
    record_calls: bool
    overwrite: bool
    options: dict[str, Any]  # of the optimizer


@dataclass(frozen=True, kw_only=True)
class FunctionProblem:
    """What `minimize` searches, and where the search stands."""

    optimizer: Optimizer  # new, or from the checkpoint
    objective: RangeObjective
    limits: Limits
    settings: Tree  # for config.toml
    origins: dict[str, str]  # where each setting came from, by its dotted key
    store: CheckpointStore | None
    checkpoint: Tree | None  # from which the search resumes
    x0_hash: str
    record: ObjectiveRecord | None  # if there is a store
    journal: Journal | None
    injected: list[list[float]]  # the rows of all points that any start of this search was given


def make_problem(
    objective: RangeObjective, new: Optimizer, arguments: MinimizeCall, limits: Limits, store: CheckpointStore | None
) -> FunctionProblem:
    """Resume from the store if it holds a search."""
    optimizer = new
    checkpoint = None
    x0_hash = ""
    record = None
    journal = None
    if store is not None:
        x0_hash = optimizer_checkpoint.start_hash(new)
        checkpoint = store.load_checkpoint(arguments.overwrite)
        record = _record(objective, arguments, store, checkpoint)
        if checkpoint is not None:
            given = list(arguments.options) if arguments.seed is None else [*arguments.options, "seed"]
            optimizer = optimizer_checkpoint.resumed_optimizer(
                checkpoint, new, arguments.x0, given, store.checkpoint_name, record.way_out
            )
            forgive_failures(optimizer)
            _restart_if_extended(optimizer, new)
        if arguments.record_calls:
            journal = _journal(store, optimizer, is_new=checkpoint is None)
    injected = _inject_new_points(optimizer, arguments.injected, checkpoint, journal)
    settings = _settings(objective, arguments.f, optimizer, limits)
    origins = _origins(optimizer, new, arguments)
    return FunctionProblem(
        optimizer=optimizer,
        objective=objective,
        limits=limits,
        settings=settings,
        origins=origins,
        store=store,
        checkpoint=checkpoint,
        x0_hash=x0_hash,
        record=record,
        journal=journal,
        injected=injected,
    )


def check_resume(problem: FunctionProblem, pool: Pool, stop_requests: StopRequests) -> None:
    """Check that the objective is the stored search's, before anything is written."""
    assert problem.record is not None
    objective = problem.objective
    optimizer = problem.optimizer
    if problem.record.has_whole_batches and isinstance(objective, BatchedFunctionObjective):
        _keep_whole_batches(objective, pool)
    is_installed = False

    def evaluate(x: Array) -> Array:
        nonlocal is_installed
        if not is_installed:
            objective.start(pool)
            is_installed = True
        with stop_requests.interruptible:
            return objective.numbers_at(pool, x, optimizer.population)

    with contextlib.suppress(Interrupt):  # The search then stops before its first generation.
        results_hold = problem.record.results_hold(_known_point(problem), evaluate, optimizer.generation == 0)
        if not results_hold and problem.journal is not None:
            problem.journal.forget()


def _restart_if_extended(stored: Optimizer, new: Optimizer) -> None:
    """The search of a space has no restarts without a budget. A resume may bring one."""
    if space_of(new) is not None and isinstance(new, RestartingAdaptation) and stored.options.get("restarts") == 0:
        allow_restarts(stored, new.restarts)


def _known_point(problem: FunctionProblem) -> Point | None:
    optimizer = problem.optimizer
    best = best_row(optimizer)
    if best is not None:
        state = constraints_of(optimizer)
        constraints = np.zeros(0) if state is None or state.at_result is None else state.at_result
        return best, np.array([optimizer.best_fitness, *constraints])
    for record in [] if problem.journal is None else problem.journal.pending:
        if math.isfinite(record.numbers[0]) and record.generation == optimizer.generation + 1:
            index = record.evaluation - optimizer.evaluations - 1
            return optimizer.ask().plan.rows(index, index + 1)[0], np.array(record.numbers)
    return None


def _record(
    objective: RangeObjective, arguments: MinimizeCall, store: CheckpointStore, checkpoint: Tree | None
) -> ObjectiveRecord:
    if isinstance(objective, ProgramObjective):
        return ProgramRecord(objective.program, store, checkpoint)
    objects: dict[str, Any] = {"f": arguments.f}
    constraints = arguments.constraints or FunctionConstraints()
    objects |= {f"constraints[{index}]": each for index, each in enumerate(constraints.functions)}
    if objective.space is not None:  # The stored space has only the names of choices that are objects.
        objects["the choices"] = [choice.values for choice in objective.space.choices.values()]
    if isinstance(objective.form, TreeForm):
        objects["what x0 holds fixed"] = objective.form.constants
    return FunctionRecord(objects, arguments.args, constraints.form, store, checkpoint)


def _journal(store: CheckpointStore, optimizer: Optimizer, is_new: bool) -> Journal:
    table = None
    if isinstance(store, RunFolder):
        row_length = min(optimizer.dimension, MOST_RECORDED_ENTRIES)
        table = EvaluationTable(store.path / TABLE_FILE, space_of(optimizer), row_length)
    return Journal(store.journal_path, table, told=None if is_new else optimizer.evaluations)


def _inject_new_points(
    optimizer: Optimizer, rows: list[Array], checkpoint: Tree | None, journal: Journal | None
) -> list[list[float]]:
    """A resume may bring more points. Return the rows of all that the search has been given."""
    earlier: list[list[float]] = (checkpoint or {}).get(optimizer_checkpoint.INJECTED_KEY, [])
    new = [row for row in rows if row.tolist() not in earlier]
    if new:
        if journal is not None and journal.pending:  # Draw that generation first, so that its finished calls count.
            optimizer.ask()
        optimizer.inject([candidate_of(optimizer, row) for row in new])
    return [*earlier, *(row.tolist() for row in new)]


def _keep_whole_batches(objective: BatchedFunctionObjective, pool: Pool) -> None:
    if objective.batch_size is not None:
        return
    objective.batch_size = _WHOLE_GENERATION
    if pool.size > 1:
        message = "the stored search gives f whole generations, so only one rank works; pass batch_size to divide them"
        warnings.warn(message, RuntimeWarning, stacklevel=4)


def _settings(objective: RangeObjective, f: Callable[..., Any], optimizer: Optimizer, limits: Limits) -> Tree:
    """A record of the search, for people to read. Nothing is resumed from it."""
    space = space_of(optimizer)
    what = (
        {"command": objective.program.words}
        if isinstance(objective, ProgramObjective)
        else {"function": reference_to(f)}
    )
    settings: Tree = {
        **what,
        "algorithm": type(optimizer).__name__,
        "parameters": optimizer.dimension if space is None else len(space.parameters),
        "seed": optimizer.seed,
    }
    stops = {"max_evaluations": limits.evaluations, "max_generations": limits.generations, "target": limits.target}
    settings |= {name: value for name, value in stops.items() if value not in (None, math.inf)}
    if overlap_of(optimizer):
        settings["overlap"] = overlap_of(optimizer)
    settings["optimizer"] = optimizer.options
    if space is not None:
        settings["space"] = space.tables()
    return settings


def _origins(optimizer: Optimizer, new: Optimizer, arguments: MinimizeCall) -> dict[str, str]:
    """Where each entry of `_settings` came from. An argument that equals its default counts as the default."""
    origins = dict.fromkeys(["function", "command", "max_generations", "target", "overlap"], "argument")
    origins["parameters"] = "argument: the length of x0" if space_of(optimizer) is None else "argument: their number"
    for name, default in _DEFAULTS.items():
        origins[name] = "default" if getattr(arguments, name) == default else "argument"
    if arguments.seed is None:
        origins["seed"] = "argument: drawn at random for seed=None"
    new_options = new.options
    for name, value in optimizer.options.items():
        if arguments.options.get(name) is not None:
            origin = "argument"
        elif value == new_options.get(name):
            origin = "default"
        else:
            origin = "checkpoint"
        origins[f"optimizer.{name}"] = origin
    return origins
