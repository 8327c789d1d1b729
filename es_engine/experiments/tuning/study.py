"""A study from its design to its result, on the master."""

import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from es_engine.cluster import Pool
from es_engine.errors import EngineError, UsageError
from es_engine.experiments.tuning import report
from es_engine.experiments.tuning.config import BEST_FILE, StudyConfig
from es_engine.experiments.tuning.picture import draw_study
from es_engine.experiments.tuning.scheduler import ERROR_FILE, Scheduler
from es_engine.experiments.tuning.trial_store import Trial, TrialStore
from es_engine.search.folder import STOP_FILE
from es_engine.search.lock import RunLock
from es_engine.search.stopping import StopRequests
from es_engine.storage import atomic_write
from es_engine.training.config.files import toml_text
from es_engine.training.display import say


@dataclass(frozen=True)
class Study:
    """docs/experiments.md lists the attributes."""

    folder: Path
    finished: bool
    best: dict[str, Any] | None
    score: float | None
    trials: list[dict[str, Any]] = field(repr=False)


def run_study(design: StudyConfig, pool: Pool, stop_requests: StopRequests) -> Study:
    show = (lambda _: None) if design.start.quiet else say

    def save_best(trial: Trial) -> None:
        text = toml_text(design.settings(trial.changes).tree())
        atomic_write(design.folder / BEST_FILE, text.encode(errors="replace"))

    def ended(trial: Trial) -> None:
        show(report.progress(design, trial))
        best = report.best_trial(store.trials)
        if best is None:  # the only one may have failed in the final
            (design.folder / BEST_FILE).unlink(missing_ok=True)
        elif trial.share == 1:
            save_best(best)

    try:
        design.folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot create the folder {design.folder}: {error.strerror}; give another --out") from None
    if pool.size > (runs := design.trials * design.seeds):
        message = f"there are {pool.size} ranks but only {runs} runs, so some will idle; raise --trials or --seeds"
        warnings.warn(message, RuntimeWarning, stacklevel=4)
    with RunLock(design.folder.absolute()):
        design.save()
        stop_requests.watch(design.folder.absolute() / STOP_FILE)
        store = TrialStore(design)
        show(report.opening(design, store.trials, pool.size))
        busy = Scheduler(design, store, pool, stop_requests, ended).run()
        if best := report.best_trial(store.trials):
            save_best(best)
            draw_study(design, store.trials)
        stop_requests.acknowledge()
    finished = not (store.running or store.has_more)
    if finished and best is None:
        last = next(trial for trial in reversed(store.trials) if trial.failure)
        where = design.trial_folder(last.number) / ERROR_FILE
        raise EngineError(f"no trial finished. Trial {last.number} failed: {last.failure} (see {where})")
    if report.ranking(store.trials):
        show(report.closing(design, store.trials))
    if not finished:
        show(f"Saved the study: stopped by {stop_requests.reason}. The same command resumes it.")
    elif pool.size > 1 and busy:
        show(f"The ranks spent {busy:.0%} of their time on runs.")
    rows = [
        {"trial": trial.number, "state": trial.state, "score": trial.score, "final": trial.final_score}
        | report.values_of(design, trial)
        for trial in store.trials
    ]
    values, score = (report.values_of(design, best), best.sort_key) if best else (None, None)
    return Study(design.folder, finished, values, score, rows)
