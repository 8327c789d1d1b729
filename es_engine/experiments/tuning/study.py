"""Running a study on the master, from its config to its result."""

import functools
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from es_engine.cluster import Pool
from es_engine.errors import EngineError
from es_engine.experiments.scheduling.folders import create_folder, move_aside
from es_engine.experiments.scheduling.run_copies import remove_copies_and_locks
from es_engine.experiments.scheduling.scheduler import ERROR_FILE
from es_engine.experiments.tuning import report
from es_engine.experiments.tuning.config import (
    BEST_FILE,
    JOURNAL_FILE,
    PLOT_FILE,
    STUDY_FILE,
    TRIALS_FOLDER,
    StudyConfig,
)
from es_engine.experiments.tuning.study_code import CODE_FILE, compare_code, drop_outputs
from es_engine.experiments.tuning.study_plot import save_study_plot
from es_engine.experiments.tuning.trial_scheduler import TrialScheduler
from es_engine.experiments.tuning.trial_store import TrialStore
from es_engine.experiments.tuning.trials import Trial, best_trial, ranking, searched_settings
from es_engine.search.code_record import CODE_FOLDER
from es_engine.search.folder import STOP_FILE
from es_engine.search.lock import RunLock
from es_engine.search.stopping import StopRequests
from es_engine.storage import atomic_write
from es_engine.training.config.files import toml_text
from es_engine.training.display import say

_OWN_FILES = (TRIALS_FOLDER, BEST_FILE, PLOT_FILE, JOURNAL_FILE, CODE_FILE, CODE_FOLDER, STUDY_FILE)


@dataclass(frozen=True)
class Study:
    """The result of `es.tune`."""

    folder: Path
    finished: bool  # false if it was stopped early, and can resume
    best: dict[str, Any] | None  # the best trial's values of the searched settings
    score: float | None  # the best trial's: in the final, if there was one
    trials: list[dict[str, Any]] = field(repr=False)  # each one's number, state, scores and searched settings


def run_study(config: StudyConfig, pool: Pool, stop_requests: StopRequests) -> Study:
    """Run or resume the study in `config.folder`, until it is finished or asked to stop."""
    create_folder(config.folder)
    _warn_of_idle_ranks(config, pool)
    with RunLock(config.path):
        if config.overwrite:
            move_aside(config.folder, _OWN_FILES)
        config.save()
        compare_code(config.folder, config.code)
        stop_requests.watch_stop_file(config.path / STOP_FILE)
        store = TrialStore(config)
        _show(config, report.header(config, store.trials, pool.size))
        on_trial_end = functools.partial(_on_trial_end, config, store)
        remove_copies_and_locks(config.folder / TRIALS_FOLDER)  # those of a job that was killed
        busy_fraction = TrialScheduler(config, store, pool, stop_requests, on_trial_end).run()
        if store.finished:
            remove_copies_and_locks(config.folder / TRIALS_FOLDER)
        best = best_trial(store.trials)
        if best is not None:
            _save_best_settings(config, best)
            save_study_plot(config, store.trials)
        stop_requests.remove_stop_file()

    if store.finished and best is None:
        raise _no_trial_finished(config, store.trials)
    if ranking(store.trials):
        _show(config, report.summary(config, store.trials))
    if not store.finished:
        _show(config, f"Saved the study: stopped by {stop_requests.reason}. The same command resumes it.")
    elif pool.size > 1 and busy_fraction > 0:
        _show(config, f"The ranks spent {busy_fraction:.0%} of their time on runs.")
    return _result(config, store, best)


def _warn_of_idle_ranks(config: StudyConfig, pool: Pool) -> None:
    runs = config.trials * config.seeds
    if pool.size > runs:
        message = f"there are {pool.size} ranks but only {runs} runs, so some will idle; raise --trials or --seeds"
        warnings.warn(message, RuntimeWarning, stacklevel=6)  # points at the caller of `es.tune`


def _show(config: StudyConfig, text: str) -> None:
    if not config.start.quiet:
        say(text)


def _on_trial_end(config: StudyConfig, store: TrialStore, trial: Trial) -> None:
    """Print the trial's line, and keep best.toml current in case the job is killed."""
    _show(config, report.trial_line(config, trial))
    if len(ranking(store.trials)) == 1:
        drop_outputs(config.folder, config.code)
    best = best_trial(store.trials)
    if best is None:  # the only finished trial may have failed in the final
        (config.folder / BEST_FILE).unlink(missing_ok=True)
    elif trial.budget_fraction == 1:  # a trial that ended earlier cannot change which is the best
        _save_best_settings(config, best)


def _save_best_settings(config: StudyConfig, best: Trial) -> None:
    text = toml_text(config.settings(best.changes).tree())
    atomic_write(config.folder / BEST_FILE, text.encode(errors="replace"))


def _no_trial_finished(config: StudyConfig, trials: list[Trial]) -> EngineError:
    failed = [trial for trial in trials if trial.state == "failed"]
    last = failed[-1]
    error_file = config.trial_folder(last.number) / ERROR_FILE
    return EngineError(f"no trial finished. Trial {last.number} failed: {last.failure} (see {error_file})")


def _result(config: StudyConfig, store: TrialStore, best: Trial | None) -> Study:
    rows = []
    for trial in store.trials:
        outcome = {"trial": trial.number, "state": trial.state, "score": trial.score, "final": trial.final_score}
        rows.append(outcome | searched_settings(config, trial))
    if best is None:
        return Study(config.folder, store.finished, best=None, score=None, trials=rows)
    return Study(config.folder, store.finished, searched_settings(config, best), best.deciding_score, rows)
