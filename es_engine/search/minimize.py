"""`minimize`: from the caller's arguments to a search on a function, on whatever ranks there are."""

import contextlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from es_engine import validation
from es_engine.cluster import configure_logging, libraries_to_limit, open_pool
from es_engine.errors import UsageError
from es_engine.forms import TreeForm
from es_engine.forms.threads import one_torch_thread
from es_engine.optimizers import Optimizer, optimizer_class, option_names
from es_engine.optimizers.abilities import checked_overlap
from es_engine.optimizers.base import Start
from es_engine.optimizers.for_engine import form_of, rows_to_inject
from es_engine.optimizers.options import unknown_option
from es_engine.optimizers.space import Space, is_space
from es_engine.quantities import duration
from es_engine.search import optimizer_checkpoint
from es_engine.search.callbacks import as_callbacks
from es_engine.search.checkpoints import CheckpointStore
from es_engine.search.default_algorithm import DEFAULT_ALGORITHM, DefaultAlgorithm, default_class
from es_engine.search.folder import RunFolder
from es_engine.search.function_constraints import FunctionConstraints
from es_engine.search.function_problem import MinimizeCall, check_resume, make_problem
from es_engine.search.function_search import FunctionSearch
from es_engine.search.functions import BatchedFunctionObjective, FunctionObjective
from es_engine.search.limits import Limits, Result
from es_engine.search.range_objective import FaultHandling, RangeObjective
from es_engine.search.stopping import StopRequests, pass_on_signal, unhandled_stop_signals
from es_engine.search.time_limit import checked_timeout
from es_engine.user_code import engine_block

_DEFAULT_RESTARTS = 9
_LARGEST_BATCH = 10**9


def minimize(
    f: Callable[..., Any],
    x0: Start,
    *,
    args: tuple[Any, ...] = (),
    constraints: Any = None,
    algorithm: str | type[Optimizer] = DEFAULT_ALGORITHM,
    max_evaluations: int | None = None,
    max_generations: int | None = None,
    max_time: float | str | None = None,
    target: float | None = None,
    seed: int | None = 0,
    inject: Iterable[Any] | None = None,
    overlap: int = 0,
    batched: bool = False,
    batch_size: int | None = None,
    on_error: str = "stop",
    timeout: float | str | None = None,
    repeat_slow_calls: bool = False,
    callback: Callable[[Optimizer], object] | None = None,
    callbacks: Any = None,
    progress: bool = False,
    out: str | os.PathLike[str] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: float | str = 60.0,
    record_calls: bool = True,
    overwrite: bool = False,
    workers: int | None = None,
    comm: Any = None,
    log_level: str | None = None,
    **options: Any,
) -> Result:
    """Minimise `f(x, *args)` from `x0`. Other keywords, such as `sigma` and `bounds`, go to the optimizer.

    `x0` is an array, a tree of arrays or a PyTorch module, and each `x` has its form. Or it is a space: a dict of
    `Real`, `Integer` and `Choice`, and then each `x` is a dict too.
    Without an `algorithm`, more parameters than CMA-ES takes get LM-MA-ES or separable CMA-ES.
    `constraints` is a function of `x` whose numbers must be at most 0, or how many such numbers `f` returns too.
    `inject` lists known points to try first. With `overlap`, so many later generations run beside the oldest one.

    With `batched`, `f` maps at most `batch_size` candidates, on a first axis, to values. With `on_error="fail"`, a call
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
    faults = _fault_handling(on_error, timeout, repeat_slow_calls)
    checked_constraints = FunctionConstraints.checked(constraints)
    # Under a launcher, each rank has made this call with an `f` of its own.
    objective = _objective(f, args, checked_constraints, batched, batch_size, faults=faults, send=workers is not None)
    has_end = any(limit is not None for limit in (max_evaluations, max_generations, max_time, target))
    with engine_block():
        new = _new_optimizer(algorithm, x0, seed, overlap, options, has_end)
    objective.form = form_of(new)
    limits = Limits.checked(new, max_evaluations, max_generations, target, has_time_limit=max_time is not None)
    store = _store(out, checkpoint)
    checkpoint_seconds = duration("checkpoint_every", checkpoint_every)
    max_seconds = None if max_time is None else duration("max_time", max_time)
    listeners = as_callbacks(callbacks)
    arguments = MinimizeCall(
        f=f,
        x0=x0,
        args=args,
        constraints=checked_constraints,
        algorithm=algorithm,
        seed=seed,
        max_evaluations=max_evaluations,
        injected=[] if inject is None else rows_to_inject(new, inject),
        record_calls=validation.flag("record_calls", record_calls),
        overwrite=validation.flag("overwrite", overwrite),
        options=options,
    )

    # Without a checkpoint there is nothing to save, and a signal may as well take its usual course.
    signals = [] if store is None else unhandled_stop_signals()
    call = {
        "f": f,
        "x0": _start_of(new),
        "args": args,
        "algorithm": algorithm,
        "seed": seed,
        "target": target,
        **options,
    }
    call |= {"max_evaluations": max_evaluations, "max_generations": max_generations}
    call |= {"constraints": constraints, "overlap": overlap}
    call |= {"batched": batched, "batch_size": batch_size, "out": out, "checkpoint": checkpoint}
    with (
        engine_block(),
        one_torch_thread() if _limits_torch(new) else contextlib.nullcontext(),
        StopRequests(signals) as stop_requests,
        open_pool(workers, comm, isolate=objective.faults.needs_isolation, arguments=call) as pool,
    ):
        if pool.is_master:
            stop_requests.set_time_limit(max_seconds)
            problem = make_problem(objective, new, arguments, limits, store)
            if problem.checkpoint is not None:
                check_resume(problem, pool, stop_requests)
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


def check_keywords(x0: Start, **keywords: Any) -> None:
    """Refuse the budget, the algorithm or the options that `minimize` would refuse, without a search."""
    given = _DEFAULTS | keywords
    options = {name: value for name, value in keywords.items() if name not in _DEFAULTS}
    new = _new_optimizer(given["algorithm"], x0, given["seed"], given["overlap"], options, has_end=True)
    Limits.checked(new, given["max_evaluations"], given["max_generations"], given["target"], has_time_limit=False)
    for name in ("max_time", "checkpoint_every"):
        if given[name] is not None:
            duration(name, given[name])
    if given["inject"] is not None:
        rows_to_inject(new, given["inject"])


_DEFAULTS = minimize.__kwdefaults__ or {}


def _limits_torch(new: Optimizer) -> bool:
    """A worker has one thread unless OMP_NUM_THREADS asks for more. A single process must compute the same bits."""
    form = form_of(new)
    return isinstance(form, TreeForm) and form.has_tensors and "openmp" in libraries_to_limit()


def _start_of(new: Optimizer) -> object:
    """What x0 says, however it was written."""
    form = form_of(new)
    if isinstance(form, Space):
        return form.tables()
    return [optimizer_checkpoint.start_hash(new), form.constants if isinstance(form, TreeForm) else None]


def _fault_handling(on_error: Any, timeout: Any, repeat_slow_calls: Any) -> FaultHandling:
    goes_on = validation.choice("on_error", on_error, ("stop", "fail")) == "fail"
    may_repeat = validation.flag("repeat_slow_calls", repeat_slow_calls)
    return FaultHandling("fail" if goes_on else "stop", checked_timeout(timeout), may_repeat)


def _objective(
    f: Callable[..., Any],
    args: Any,
    constraints: FunctionConstraints | None,
    batched: bool,
    batch_size: Any,
    **options: Any,
) -> RangeObjective:
    """Choose the kind of objective. `options` are those of `RangeObjective`."""
    if isinstance(f, RangeObjective):  # es-minimize has made its own
        return f
    if not isinstance(args, tuple):
        args = (args,)
    if batch_size is not None:
        batch_size = validation.whole("batch_size", batch_size, 1, _LARGEST_BATCH)
    if batched or batch_size is not None:
        return BatchedFunctionObjective(f, args, constraints, batch_size=batch_size, **options)
    return FunctionObjective(f, args, constraints, **options)


def _new_optimizer(
    algorithm: Any, x0: Start, seed: int | None, overlap: Any, options: dict[str, Any], has_end: bool
) -> Optimizer:
    """`has_end` says whether the caller gave a budget or a target."""
    is_default = isinstance(algorithm, DefaultAlgorithm)
    cls = default_class(x0, options, has_overlap=overlap != 0) if is_default else optimizer_class(algorithm)
    if cls.uses_behaviour:
        raise UsageError(f"{cls.__name__} needs the behaviour of episodes; use it in es-train, or with ask and tell")
    known = option_names(cls)
    unknown = [name for name in options if name not in known and name != "direction"]
    if unknown:
        keywords = [*known, *_DEFAULTS]
        raise unknown_option(f"keyword of minimize with {cls.__name__}", unknown[0], keywords)
    if "restarts" in known and "restarts" not in options:
        # A space is for calls that cost something, so there the first convergence is the end unless another is given.
        restarts = _DEFAULT_RESTARTS if has_end or not is_space(x0) else 0
        options = {"restarts": restarts} | ({"bipop": True} if "bipop" in known else {}) | options
    if overlap != 0 and ("overlap" in known or checked_overlap(cls, overlap)):
        options = options | {"overlap": overlap}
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
