"""`minimize`: from the caller's arguments to a search on a function, on whatever ranks there are."""

import contextlib
import math
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from es_engine import validation
from es_engine.arrays import Array
from es_engine.cluster import Interrupt, Pool, configure_logging, open_pool
from es_engine.errors import UsageError
from es_engine.optimizers import Optimizer, optimizer_class, option_names
from es_engine.optimizers.options import unknown_option
from es_engine.quantities import duration
from es_engine.references import reference_to
from es_engine.search import optimizer_checkpoint
from es_engine.search.callbacks import as_callbacks
from es_engine.search.checkpoints import CheckpointStore
from es_engine.search.folder import RunFolder
from es_engine.search.function_record import FunctionRecord
from es_engine.search.function_search import FunctionProblem, FunctionSearch
from es_engine.search.functions import BatchedFunctionObjective, FunctionObjective
from es_engine.search.limits import Limits, Result
from es_engine.search.range_objective import FaultHandling, RangeObjective
from es_engine.search.stopping import StopRequests, pass_on_signal, unhandled_stop_signals
from es_engine.storage import Tree
from es_engine.user_code import engine_block

_DEFAULT_RESTARTS = 9
_LARGEST_BATCH = 10**9
_LONGEST_TIMEOUT = 1e8  # seconds, which the system's timer can hold


class _Arguments(NamedTuple):
    """What the caller passed, before any default is filled in."""

    f: Callable[..., Any]
    args: Any
    algorithm: object
    seed: int | None
    max_evaluations: int | None
    overwrite: bool
    options: dict[str, Any]  # of the optimizer


def minimize(
    f: Callable[..., Any],
    x0: ArrayLike,
    *,
    args: tuple[Any, ...] = (),
    algorithm: str | type[Optimizer] = "cma",
    max_evaluations: int | None = None,
    max_generations: int | None = None,
    max_time: float | str | None = None,
    target: float | None = None,
    seed: int | None = 0,
    batched: bool = False,
    batch_size: int | None = None,
    on_error: str = "stop",
    timeout: float | str | None = None,
    callback: Callable[[Optimizer], object] | None = None,
    callbacks: Any = None,
    progress: bool = False,
    out: str | os.PathLike[str] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: float | str = 60.0,
    overwrite: bool = False,
    workers: int | None = None,
    comm: Any = None,
    log_level: str | None = None,
    **options: Any,
) -> Result:
    """Minimise `f(x, *args)` from `x0`. Other keywords, such as `sigma` and `bounds`, go to the optimizer.

    With `batched`, `f` maps a matrix of at most `batch_size` candidates to their values. With `on_error="fail"`, a call
    of `f` that raises, crashes or overruns `timeout` counts as NaN. `callbacks` are as for `train`; `callback` is
    SciPy's kind, which gets the optimizer and ends the search by returning true.

    `out` is a run folder and `checkpoint` a single file. The same call resumes from either, unless `overwrite` sets the
    stored search aside. With one of them, Ctrl-C saves the search and raises KeyboardInterrupt, and SIGTERM and SIGUSR1
    save it and exit with status 75.
    Under `mpirun`, every rank (of `comm`, if given) makes this call, evaluates candidates, and gets the result.
    """
    if not callable(f) or not (callback is None or callable(callback)):
        raise UsageError(
            f"f and callback must be functions, got {validation.shown(f)} and {validation.shown(callback)}"
        )
    configure_logging(log_level)
    faults = _fault_handling(on_error, timeout)
    # Under a launcher, each rank has made this call with an `f` of its own.
    objective = _objective(f, args, batched, batch_size, faults=faults, send=workers is not None)
    with engine_block():
        new = _new_optimizer(algorithm, x0, seed, options)
    limits = Limits.checked(new, max_evaluations, max_generations, target)
    store = _store(out, checkpoint)
    checkpoint_seconds = duration("checkpoint_every", checkpoint_every)
    max_seconds = None if max_time is None else duration("max_time", max_time)
    listeners = as_callbacks(callbacks)
    arguments = _Arguments(f, args, algorithm, seed, max_evaluations, validation.flag("overwrite", overwrite), options)

    # Without a checkpoint there is nothing to save, and a signal may as well take its usual course.
    signals = [] if store is None else unhandled_stop_signals()
    call = {"f": f, "x0": new.mean, "args": args, "algorithm": algorithm, "seed": seed, "target": target, **options}
    call |= {"max_evaluations": max_evaluations, "max_generations": max_generations}
    call |= {"batched": batched, "batch_size": batch_size, "out": out, "checkpoint": checkpoint}
    with (
        engine_block(),
        StopRequests(signals) as stop_requests,
        open_pool(workers, comm, isolate=faults.needs_isolation, arguments=call) as pool,
    ):
        if pool.is_master:
            stop_requests.set_time_limit(max_seconds)
            problem = _problem(objective, new, x0, arguments, limits, store)
            if problem.checkpoint is not None:
                _prepare_resume(problem, pool, stop_requests)
            search = FunctionSearch(
                problem,
                pool,
                stop_requests,
                checkpoint_every=checkpoint_seconds,
                callbacks=listeners,
                scipy_callback=callback,
                progress=progress,
            )
            search.run()
            pass_on_signal(stop_requests)  # inside the pool's block, so that the other ranks raise it too
            result = search.result()
            pool.result = result
        else:
            result = Result(pool.serve(objective))
    pass_on_signal(stop_requests)  # for one that came as the pool closed
    return result


_DEFAULTS = minimize.__kwdefaults__ or {}


def _fault_handling(on_error: Any, timeout: Any) -> FaultHandling:
    goes_on = validation.choice("on_error", on_error, ("stop", "fail")) == "fail"
    seconds = 0.0
    if timeout is not None:
        seconds = validation.between("timeout", duration("timeout", timeout), 0, _LONGEST_TIMEOUT)
    return FaultHandling("fail" if goes_on else "stop", seconds or None)


def _objective(f: Callable[..., Any], args: Any, batched: bool, batch_size: Any, **options: Any) -> RangeObjective:
    """Choose the kind of objective. `options` are those of `RangeObjective`."""
    if not isinstance(args, tuple):
        args = (args,)
    if batch_size is not None:
        batch_size = validation.whole("batch_size", batch_size, 1, _LARGEST_BATCH)
    if batched or batch_size is not None:
        return BatchedFunctionObjective(f, args, batch_size, **options)
    return FunctionObjective(f, args, **options)


def _new_optimizer(algorithm: Any, x0: ArrayLike, seed: int | None, options: dict[str, Any]) -> Optimizer:
    cls = optimizer_class(algorithm)
    if cls.uses_behaviour:
        raise UsageError(f"{cls.__name__} needs the behaviour of episodes; use it in es-train, or with ask and tell")
    known = option_names(cls)
    unknown = [name for name in options if name not in known and name != "direction"]
    if unknown:
        keywords = [*known, *_DEFAULTS]
        raise unknown_option(f"keyword of minimize with {cls.__name__}", unknown[0], keywords)
    if "restarts" in known:
        options = {"restarts": _DEFAULT_RESTARTS} | options
    optimizer = cls(x0, seed=seed, **options)
    if optimizer.direction != "min":
        raise UsageError("minimize cannot take direction='max'; minimise -f(x) instead")
    return optimizer


def _store(out: Any, checkpoint: Any) -> CheckpointStore | None:
    if out is not None and checkpoint is not None:
        raise UsageError("give either out or checkpoint: the run folder has a checkpoint.h5 of its own")
    if out is not None:
        return RunFolder(_path("out", out, "folder").expanduser(), optimizer_checkpoint.KIND)
    if checkpoint is not None:
        return CheckpointStore(_path("checkpoint", checkpoint, "file"), optimizer_checkpoint.KIND)
    return None


def _path(name: str, value: Any, kind: str) -> Path:
    is_path = isinstance(value, str | os.PathLike) and os.fspath(value) != "" and "\0" not in os.fspath(value)
    if not is_path or (kind == "file" and not Path(value).name):
        raise UsageError(f"{name} must be the path of a {kind}, got {validation.shown(value)}")
    return Path(value)


def _problem(
    objective: RangeObjective,
    new: Optimizer,
    x0: ArrayLike,
    arguments: _Arguments,
    limits: Limits,
    store: CheckpointStore | None,
) -> FunctionProblem:
    """Resume from the store if it holds a search."""
    optimizer = new
    checkpoint = None
    x0_hash = ""
    record = None
    if store is not None:
        x0_hash = optimizer_checkpoint.start_hash(new)
        checkpoint = store.load_checkpoint(arguments.overwrite)
        if checkpoint is not None:
            given = list(arguments.options) if arguments.seed is None else [*arguments.options, "seed"]
            optimizer = optimizer_checkpoint.resumed_optimizer(checkpoint, new, x0, given, store.checkpoint_name)
        record = FunctionRecord(arguments.f, arguments.args, store, checkpoint)
    settings = _settings(arguments.f, optimizer, limits)
    origins = _origins(optimizer, new, arguments)
    return FunctionProblem(optimizer, objective, limits, settings, origins, store, checkpoint, x0_hash, record)


def _prepare_resume(problem: FunctionProblem, pool: Pool, stop_requests: StopRequests) -> None:
    """Check that the objective is the stored search's, before anything is written."""
    assert problem.record is not None
    objective = problem.objective
    optimizer = problem.optimizer
    if problem.record.has_whole_batches and isinstance(objective, BatchedFunctionObjective):
        _keep_whole_batches(objective, pool)
    if not problem.record.is_outdated:
        return

    def evaluate(x: Array) -> float:
        with stop_requests.interruptible:
            return objective.value_at(pool, x, optimizer.population)

    objective.start(pool)
    best = None if optimizer.best is None else (optimizer.best, optimizer.best_fitness)
    with contextlib.suppress(Interrupt):  # The search then stops before its first generation.
        problem.record.confirm(best, evaluate)


def _keep_whole_batches(objective: BatchedFunctionObjective, pool: Pool) -> None:
    if objective.batch_size is not None:
        return
    objective.batch_size = _LARGEST_BATCH
    if pool.size > 1:
        message = "the stored search gives f whole generations, so only one rank works; pass batch_size to divide them"
        warnings.warn(message, RuntimeWarning, stacklevel=4)


def _settings(f: Callable[..., Any], optimizer: Optimizer, limits: Limits) -> Tree:
    """A record of the search, for people to read. Nothing is resumed from it."""
    settings: Tree = {
        "function": reference_to(f),
        "algorithm": type(optimizer).__name__,
        "parameters": optimizer.dimension,
        "seed": optimizer.seed,
    }
    stops = {"max_evaluations": limits.evaluations, "max_generations": limits.generations, "target": limits.target}
    settings |= {name: value for name, value in stops.items() if value not in (None, math.inf)}
    return settings | {"optimizer": optimizer.options}


def _origins(optimizer: Optimizer, new: Optimizer, arguments: _Arguments) -> dict[str, str]:
    """Where each entry of `_settings` came from. An argument that equals its default counts as the default."""
    origins = dict.fromkeys(["function", "max_generations", "target"], "argument")
    origins["parameters"] = "argument: the length of x0"
    for name in ("algorithm", "seed", "max_evaluations"):
        origins[name] = "default" if getattr(arguments, name) == _DEFAULTS[name] else "argument"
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
