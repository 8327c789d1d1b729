"""`es.compare` and `es-compare`: open a pool, read the user's arguments, and run the grid."""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from es_engine.cluster import configure_logging
from es_engine.errors import require
from es_engine.experiments.scheduling.master import PoolOpener, run_on_master
from es_engine.search.stopping import StopRequests, pass_on_signal
from es_engine.user_code import engine_block

if TYPE_CHECKING:
    from es_engine.experiments.comparing.running import Comparison


def compare(
    envs: Any,
    *,
    algorithm: Any = None,
    policy: Any = None,
    seeds: int | None = None,
    episodes: int | None = None,
    comm: Any = None,
    log_level: str | None = None,
    **settings: Any,
) -> "Comparison":
    """Train each algorithm with each policy on each task, or resume that. The keywords are the flags of `es-compare`.

    `envs`, `algorithm` and `policy` are each one value as for `train`, or a list of them.
    Under `mpirun`, every rank calls this and gets the comparison. Signals act as they do on `train`.
    """
    configure_logging(log_level)
    keywords = settings | {"algorithm": algorithm, "policy": policy, "seeds": seeds, "episodes": episodes}
    with engine_block(), StopRequests() as stop_requests:
        comparison = execute(envs, keywords, stop_requests, comm)
    pass_on_signal(stop_requests)
    return comparison


def execute(targets: Any, keywords: Mapping[str, Any], stop_requests: StopRequests, comm: Any = None) -> "Comparison":
    """What `compare` and `es-compare` share. `targets` are environments and files, or a comparison's folder."""
    on_master = functools.partial(_compare_on_master, targets, keywords, stop_requests)
    return run_on_master(on_master, {"envs": targets, **keywords}, comm)


def _compare_on_master(
    targets: Any, keywords: Mapping[str, Any], stop_requests: StopRequests, open_ranks: PoolOpener
) -> "Comparison":
    require("matplotlib", "plot")
    from es_engine.experiments.comparing.arguments import read_arguments
    from es_engine.experiments.comparing.config import comparison_config
    from es_engine.experiments.comparing.running import run_comparison

    arguments = read_arguments(targets, keywords)
    stop_requests.set_time_limit(arguments.common.max_time)
    with open_ranks(arguments.common.workers) as pool:
        return run_comparison(comparison_config(arguments), pool, stop_requests)
