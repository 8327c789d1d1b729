"""`es.tune` and `es-tune`: open a pool, read the user's arguments, and run the study."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from es_engine.cluster import configure_logging
from es_engine.errors import require
from es_engine.experiments.scheduling.master import PoolOpener, run_on_master
from es_engine.search.stopping import StopRequests, pass_on_signal
from es_engine.user_code import engine_block

if TYPE_CHECKING:
    from es_engine.experiments.tuning.study import Study

_STUDY_OPTIONS = ("trials", "seeds", "finalists", "prune")  # these and `space` are not settings of a run


def tune(
    env: Any = None,
    *,
    space: Any = None,
    trials: int | None = None,
    seeds: int | None = None,
    finalists: int | None = None,
    prune: bool | None = None,
    comm: Any = None,
    log_level: str | None = None,
    **settings: Any,
) -> "Study":
    """Search for better settings than these, or resume the study in `out`. The keywords are the flags of `es-tune`.

    `env` and the settings are as for `train`. `space` is a TOML file, or a dict of the same form.
    Under `mpirun`, every rank calls this and gets the study. Signals act as they do on `train`.
    """
    configure_logging(log_level)
    keywords = settings | {"space": space, "trials": trials, "seeds": seeds, "finalists": finalists, "prune": prune}
    with engine_block(), StopRequests() as stop_requests:
        study = execute(env, keywords, stop_requests, comm)
    pass_on_signal(stop_requests)
    return study


def execute(target: Any, keywords: Mapping[str, Any], stop_requests: StopRequests, comm: Any = None) -> "Study":
    """What `tune` and `es-tune` share. `target` is an environment, a settings file, a study's folder or None."""
    on_master = functools.partial(_tune_on_master, target, keywords, stop_requests)
    return run_on_master(on_master, {"env": target, **keywords}, comm)


def _tune_on_master(
    target: Any, keywords: Mapping[str, Any], stop_requests: StopRequests, open_ranks: PoolOpener
) -> "Study":
    require("optuna", "tune")
    require("matplotlib", "tune")
    from es_engine.experiments.tuning.config import study_config
    from es_engine.experiments.tuning.study import run_study
    from es_engine.training.config.parse import read_request

    settings = dict(keywords)
    space = settings.pop("space")
    options = {key: settings.pop(key) for key in _STUDY_OPTIONS}
    if _is_study_folder(target):
        settings["out"] = settings.get("out") or target
        target = None
    request = read_request(target, settings)
    stop_requests.set_time_limit(request.max_time)
    with open_ranks(request.workers) as pool:
        return run_study(study_config(request, space, options), pool, stop_requests)


def _is_study_folder(target: object) -> bool:
    from es_engine.experiments.tuning.config import STUDY_FILE

    return isinstance(target, str | os.PathLike) and os.path.isfile(Path(target, STUDY_FILE).expanduser())
