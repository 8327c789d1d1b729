"""`train`: from a request to a finished run, on whatever ranks there are."""

import contextlib
import math
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from es_engine.cluster import current_launch, open_pool
from es_engine.quantities import counted
from es_engine.search.callbacks import as_callbacks
from es_engine.search.stopping import StopRequests, pass_on_signal

if TYPE_CHECKING:
    from es_engine.training.preparation import Prepared
    from es_engine.training.run import Run


def train(env: Any = None, *, callbacks: Any = None, comm: Any = None, **settings: Any) -> "Run":
    """Train a policy, or resume the run in `out`. The keywords are the flags and settings of `es-train`.

    `env` is a registered id, `module:factory`, a function that makes the environment, a settings file or a run folder.
    A table of settings is a dict, as in `optimizer={"top": 4}`. Under `mpirun`, every rank calls this and gets the run.
    Ctrl-C saves the run and raises KeyboardInterrupt; SIGTERM and SIGUSR1 save it and exit with status 75.
    """
    with StopRequests() as stop_requests:
        run = execute(env, settings, stop_requests, callbacks, comm)
    pass_on_signal(stop_requests)
    with contextlib.suppress(ValueError):  # this rank may not see the master's disk
        _ = run.metrics  # read now, as the caller may remove the folder
    return run


def execute(
    target: Any, keywords: Mapping[str, Any], stop_requests: StopRequests, callbacks: Any = None, comm: Any = None
) -> "Run":
    with contextlib.ExitStack() as stack:
        pool = None
        if comm is not None or current_launch() is not None:  # first, so that the master alone can find a mistake
            pool = stack.enter_context(open_pool(keywords.get("workers"), comm))
            if not pool.is_master:
                served: Run = pool.serve()
                return served

        # Imported late: the other ranks need none of this, and a signal is handled from the start.
        from es_engine.training.config.parse import read_request
        from es_engine.training.display import Display
        from es_engine.training.policy_search import Loop
        from es_engine.training.preparation import prepare

        request, listeners = read_request(target, keywords), as_callbacks(callbacks)
        stop_requests.limit(request.max_time)
        pool = pool or stack.enter_context(open_pool(request.workers))
        prepared = prepare(request)
        _warn_of_idle_ranks(prepared, pool.size)
        shown = [] if request.quiet else [Display(prepared, pool, stop_requests)]
        pool.result = run = Loop(prepared, pool, stop_requests, [*shown, *listeners]).run()
    return run


def _warn_of_idle_ranks(prepared: "Prepared", ranks: int) -> None:
    episodes = prepared.trainer.width
    block = prepared.problem.block
    usable = math.ceil(episodes / block)
    if ranks <= usable:
        return
    each = f", {block} to a rank" if block > 1 else ""
    more = "optimizer.envs" if "envs" in prepared.trainer.options else "--population, try --preset wide"
    message = (
        f"there are {ranks} ranks but only {episodes} episodes at a time{each}, so some will idle; "
        f"this run can use {counted(usable, 'rank')}: raise {more}, or use fewer ranks"
    )
    warnings.warn(message, RuntimeWarning, stacklevel=4)
