"""`tune`: from a request to a finished study, on whatever ranks there are."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from es_engine.cluster import current_launch, open_pool
from es_engine.errors import require
from es_engine.search.stopping import StopRequests, pass_on_signal

if TYPE_CHECKING:
    from es_engine.experiments.tuning.study import Study


def tune(
    env: Any = None,
    *,
    space: Any = None,
    trials: int | None = None,
    seeds: int | None = None,
    finalists: int | None = None,
    prune: bool | None = None,
    comm: Any = None,
    **settings: Any,
) -> "Study":
    """Search for better settings than these, or resume the study in `out`. The keywords are the flags of `es-tune`.

    `env` and the settings are as for `train`. `space` is a TOML file, or a dict of the same form.
    Under `mpirun`, every rank calls this and gets the study. Signals act as they do on `train`.
    """
    with StopRequests() as stop_requests:
        keywords = settings | {"space": space, "trials": trials, "seeds": seeds, "finalists": finalists, "prune": prune}
        study = execute(env, keywords, stop_requests, comm)
    pass_on_signal(stop_requests)
    return study


def execute(target: Any, keywords: Mapping[str, Any], stop_requests: StopRequests, comm: Any = None) -> "Study":
    settings = dict(keywords)
    with contextlib.ExitStack() as stack:
        launched = comm is not None or current_launch() is not None
        pool = stack.enter_context(open_pool(settings.get("workers"), comm)) if launched else None
        if pool is not None and not pool.is_master:
            served: Study = pool.serve()
            return served
        for module in ("optuna", "matplotlib"):
            require(module, "tune")
        from es_engine.experiments.tuning.config import DESIGN_FILE, study_config
        from es_engine.experiments.tuning.study import run_study
        from es_engine.training.config.parse import read_request

        if isinstance(target, str | os.PathLike) and os.path.isfile(Path(target, DESIGN_FILE).expanduser()):
            target, settings["out"] = None, settings.get("out") or target
        space = settings.pop("space")
        wishes = {key: settings.pop(key) for key in ("trials", "seeds", "finalists", "prune")}
        request = read_request(target, settings)
        stop_requests.limit(request.max_time)
        pool = pool or stack.enter_context(open_pool(request.workers))
        pool.result = study = run_study(study_config(request, space, wishes), pool, stop_requests)
    return study
