"""`train`: from the caller's arguments to a finished run, on whatever ranks there are."""

import contextlib
import math
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from es_engine.cluster import configure_logging, current_launch, open_master_pool, open_pool
from es_engine.errors import UsageError
from es_engine.importing import forget_edited_modules
from es_engine.quantities import counted
from es_engine.search.callbacks import as_callbacks
from es_engine.search.stopping import StopRequests, pass_on_signal
from es_engine.user_code import engine_block

if TYPE_CHECKING:
    from es_engine.training.preparation import Prepared
    from es_engine.training.run import Run


def train(
    env: Any = None, *, callbacks: Any = None, comm: Any = None, log_level: str | None = None, **settings: Any
) -> "Run":
    """Train a policy, or resume the run in `out`. The keywords are the flags and settings of `es-train`.

    `env` is a registered id, `module:factory`, a function that makes the environment, a settings file or a run folder.
    A table of settings is a dict, as in `optimizer={"top": 4}`. Under `mpirun`, every rank calls this and gets the run.
    Ctrl-C saves the run and raises KeyboardInterrupt; SIGTERM and SIGUSR1 save it and exit with status 75.
    """
    configure_logging(log_level)
    with engine_block(), StopRequests() as stop_requests:
        run = execute(env, settings, stop_requests, callbacks, comm)
    pass_on_signal(stop_requests)
    with contextlib.suppress(UsageError):  # this rank may not see the master's disk
        _ = run.metrics  # read them now, because the caller may remove the folder
    return run


def execute(
    target: Any, keywords: Mapping[str, Any], stop_requests: StopRequests, callbacks: Any = None, comm: Any = None
) -> "Run":
    """The part of `train` that the command shares."""
    forget_edited_modules()
    with contextlib.ExitStack() as stack:
        pool = None
        # Under a launcher the pool opens first, so that only the master reads the settings and reports a mistake.
        if comm is not None or current_launch() is not None:
            launched = open_pool(keywords.get("workers"), comm, arguments={"env": target, **keywords})
            stack.enter_context(launched)
            if not launched.is_master:
                masters_run: Run = launched.serve()
                return masters_run
            pool = launched

        # These imports are slow. The other ranks need none of them, and signals are already handled while they load.
        from es_engine.training.config.parse import read_request
        from es_engine.training.display import Display, say
        from es_engine.training.policy_search import run_prepared
        from es_engine.training.preparation import prepare

        request = read_request(target, keywords)
        listeners = as_callbacks(callbacks)
        stop_requests.set_time_limit(request.max_time)
        if pool is None:
            pool = stack.enter_context(open_master_pool(request.workers))
        prepared = prepare(request)
        stack.callback(prepared.problem.runner_spec.env_factory.shared.close)  # even if the run never starts
        _warn_of_idle_ranks(prepared, pool.size)
        if request.quiet:
            run = run_prepared(prepared, pool, stop_requests, listeners)
        else:
            display = Display(prepared, pool, stop_requests)
            run = run_prepared(prepared, pool, stop_requests, [display, *listeners], report=say)
        pool.result = run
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
