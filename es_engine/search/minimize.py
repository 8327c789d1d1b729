"""`minimize`: the ask/tell loop around a user's function, on one rank or on all."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from es_engine import validation
from es_engine.arrays import Array
from es_engine.cluster import Pool, open_pool
from es_engine.errors import UsageError
from es_engine.optimizers import Optimizer, Plan, optimizer_class, option_names
from es_engine.optimizers.convergence import came_to_rest
from es_engine.optimizers.options import unknown_option
from es_engine.quantities import duration
from es_engine.search.minimize_checkpoint import Checkpoint

_RESTARTS = 9
_EVALUATIONS_A_PARAMETER = 10_000
_FINISHED, _BUDGET, _CALLBACK, _SHORT = range(4)  # the result's `status`


class Result(dict[str, Any]):
    """x, fun, nfev, nit, success, status, message and mean, as keys and as attributes, like SciPy's result."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"a result has no {name!r}; it has {', '.join(self)}")
        return self[name]


def minimize(
    f: Callable[..., Any],
    x0: ArrayLike,
    *,
    args: tuple[Any, ...] = (),
    algorithm: str | type[Optimizer] = "cma",
    max_evaluations: int | None = None,
    max_generations: int | None = None,
    target: float | None = None,
    seed: int | None = 0,
    batched: bool = False,
    batch_size: int | None = None,
    callback: Callable[[Optimizer], object] | None = None,
    progress: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: float | str = 60.0,
    workers: int | None = None,
    comm: Any = None,
    **options: Any,
) -> Result:
    """Minimise `f(x, *args)` from `x0`. Other keywords, such as `sigma` and `bounds`, go to the optimizer.

    With `batched`, `f` maps a matrix of at most `batch_size` candidates to their values. `callback(optimizer)` runs on
    the master after each generation, and ends the search by returning true. A `checkpoint` file is resumed if it
    exists, and written every `checkpoint_every` seconds and at the end. Under `mpirun`, every rank (of `comm`, if
    given) makes this call, evaluates candidates, and gets the result.
    """
    if not callable(f) or not (callback is None or callable(callback)):
        raise UsageError(
            f"f and callback must be functions, got {validation.shown(f)} and {validation.shown(callback)}"
        )
    if batch_size is not None:
        batch_size = validation.whole("batch_size", batch_size, 1, 10**9)
    objective = _Objective(f, args if isinstance(args, tuple) else (args,), batched or bool(batch_size), batch_size)
    optimizer = _new_optimizer(algorithm, x0, seed, options)
    limits = _Limits.checked(optimizer, max_evaluations, max_generations, target)
    store = Checkpoint(checkpoint, duration("checkpoint_every", checkpoint_every), optimizer)

    with open_pool(workers, comm) as pool:
        if not pool.is_master:
            return Result(pool.serve(objective))
        optimizer = store.resume(optimizer, x0, [*options, *([] if seed is None else ["seed"])])
        if pool.size > 1:
            pool.install(objective, send=workers is not None)  # under a launcher each rank has its own `f`
            for table in optimizer.tables:
                pool.share(table)
            optimizer.parallel_map = pool.map
        with _progress_bar(progress, limits) as show:
            while (end := limits.reached(optimizer)) is None:
                plan = optimizer.ask().plan
                with store.on_error(optimizer):
                    values = objective.evaluate(plan, pool)
                optimizer.tell(values)
                store.save_if_due(optimizer)
                show(optimizer)
                with store.on_error(optimizer):
                    if callback is not None and _asks_to_stop(callback, optimizer):
                        end = (_CALLBACK, "the callback ended the search")
                        break
        store.save(optimizer)
        pool.result = result = _result(optimizer, limits, *end)
    return result


def _new_optimizer(algorithm: Any, x0: ArrayLike, seed: int | None, options: dict[str, Any]) -> Optimizer:
    cls = optimizer_class(algorithm)
    if cls.uses_behaviour:
        raise UsageError(f"{cls.__name__} needs the behaviour of episodes; use it in es-train, or with ask and tell")
    for name in options.keys() - {*option_names(cls), "direction"}:
        raise unknown_option(
            f"keyword of minimize with {cls.__name__}", name, [*option_names(cls), *(minimize.__kwdefaults__ or ())]
        )
    defaults: dict[str, Any] = {"restarts": _RESTARTS} if "restarts" in option_names(cls) else {}
    optimizer = cls(x0, seed=seed, **(defaults | options))
    if optimizer.direction != "min":
        raise UsageError("minimize cannot take direction='max'; minimise -f(x) instead")
    return optimizer


@dataclass(frozen=True)
class _Objective:
    """The pool's worker."""

    f: Callable[..., Any]
    args: tuple[Any, ...]
    batched: bool
    batch_size: int | None

    def evaluate(self, plan: Plan, pool: Pool) -> Array:
        if pool.size == 1:  # directly, so that an exception of `f` reaches the caller as itself
            return self(plan, 0, len(plan))
        return np.concatenate(pool.map(plan, len(plan), grain=self.batch_size or 1))

    def __call__(self, job: Plan | Callable[[int, int], Array], start: int, stop: int) -> Array:
        if not isinstance(job, Plan):  # a part of the optimizer's own arithmetic
            return job(start, stop)
        if not self.batched:
            f, args, rows = self.f, self.args, job.each(start, stop)
            return np.array([value if isinstance(value := f(x, *args), float) else _number(value) for x in rows])
        size = self.batch_size or stop - start
        return np.concatenate([self._batch(job.rows(at, min(at + size, stop))) for at in range(start, stop, size)])

    def _batch(self, matrix: Array) -> Array:
        values = validation.real_array("what a batched f returns", self.f(matrix, *self.args))
        if values.size != len(matrix):
            raise UsageError(f"a batched f must return {len(matrix)} values, one a row, got shape {values.shape}")
        return values.ravel()


def _number(value: Any) -> float:
    try:
        return float(validation.real_array("the value", value).item())
    except ValueError:
        raise UsageError(f"f must return one number (NaN for a failure), got {validation.shown(value)}") from None


@dataclass(frozen=True)
class _Limits:
    """Totals for the search, over all resumes."""

    evaluations: float
    generations: float
    target: float | None

    @classmethod
    def checked(cls, optimizer: Optimizer, evaluations: Any, generations: Any, target: Any) -> "_Limits":
        if evaluations is None and generations is None:
            evaluations = max(_EVALUATIONS_A_PARAMETER * optimizer.dimension, 100 * optimizer.population)
        name = f"max_evaluations (a generation takes {optimizer.population})"
        return cls(
            math.inf if evaluations is None else validation.whole(name, evaluations, optimizer.population, 10**18),
            math.inf if generations is None else validation.whole("max_generations", generations, 1, 10**18),
            None if target is None else validation.between("target", target),
        )

    def on_target(self, optimizer: Optimizer) -> bool:
        return self.target is not None and optimizer.best_fitness <= self.target and optimizer.best is not None

    def reached(self, optimizer: Optimizer) -> tuple[int, str] | None:
        """The status and message to end with, if it is time."""
        if self.on_target(optimizer):
            return _FINISHED, f"reached the target {self.target:g}"
        if reasons := optimizer.stop():
            return _FINISHED if self.target is None and came_to_rest(reasons) else _SHORT, "; ".join(reasons)
        if optimizer.generation >= self.generations:
            return _BUDGET, f"reached max_generations ({self.generations:,})"
        if optimizer.evaluations + optimizer.population > self.evaluations:
            return _BUDGET, f"another generation would exceed max_evaluations ({self.evaluations:,})"
        return None


def _asks_to_stop(callback: Callable[[Optimizer], object], optimizer: Optimizer) -> bool:
    try:
        answer = callback(optimizer)
    except StopIteration:  # SciPy's way
        return True
    return isinstance(answer, bool | np.bool_) and bool(answer)  # not the count that a `file.write` returns


def _result(optimizer: Optimizer, limits: _Limits, status: int, message: str) -> Result:
    best = optimizer.best
    if restarted := getattr(optimizer, "restarted", 0):
        message += f", after {restarted} restart{'s' * (restarted > 1)}"
    converged_earlier = status == _BUDGET and limits.target is None and restarted > 0
    return Result(
        x=optimizer.mean if best is None else best,
        fun=math.nan if best is None else optimizer.best_fitness,
        nfev=optimizer.evaluations,
        nit=optimizer.generation,
        success=limits.on_target(optimizer)
        or (optimizer.best_fitness < math.inf and (status == _FINISHED or converged_earlier)),
        status=status,
        message=message,
        mean=optimizer.mean,
    )


@contextmanager
def _progress_bar(wanted: bool, limits: _Limits) -> Iterator[Callable[[Optimizer], None]]:
    """Gives a function that shows an optimizer's progress on standard error: a bar on a terminal, otherwise lines."""
    if not wanted:
        yield lambda optimizer: None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    printed_at = time.monotonic()
    with Progress(console=console) as bar:
        task = bar.add_task("", total=1)

        def show(optimizer: Optimizer) -> None:
            nonlocal printed_at
            text = f"{optimizer.evaluations:,} evaluations, best {optimizer.best_fitness:.6g}"
            share = max(optimizer.evaluations / limits.evaluations, optimizer.generation / limits.generations)
            bar.update(task, completed=share, description=text)
            if not console.is_terminal and time.monotonic() - printed_at > 10:
                console.print(f"{text} ({share:.0%})")
                printed_at = time.monotonic()

        yield show
