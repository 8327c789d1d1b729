"""A study's trials in Optuna: what to try next, what to prune, and a journal that survives a kill.

Only the master writes the journal, and only by appending. That needs no file locks, which NFS and Lustre may lack.
"""

import contextlib
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.trial import FrozenTrial, TrialState

from es_engine.errors import EngineError, UsageError
from es_engine.experiments.tuning.config import JOURNAL_FILE, StudyConfig
from es_engine.experiments.tuning.trials import Trial, TrialStatus, mean_score

_WHOLE_BUDGET = 1.0
_PRUNING_FRACTIONS = (0.25, 0.5)  # of the budget. At each, about half of the trials are pruned
_SAMPLER_SEED_STRIDE = 1_000_003  # keeps apart the sampler's seeds of studies whose own seeds are neighbours
_STATUSES: dict[TrialState, TrialStatus] = {TrialState.COMPLETE: "finished", TrialState.PRUNED: "pruned"}

# These names are in the journal, so they never change. A trial's user attributes are:
#   {"changes": {...}, "judged": {"share": 0.5, "score": 2.0, "scores": [1.0, 3.0]}, "failure": "..."}
# Optuna cannot change a finished trial, so the results of the final are user attributes of the study, by trial number:
#   {"7": {"scores": [...]}, "12": {"failure": "..."}}
_STUDY_NAME = "es-tune"
_CHANGES = "changes"
_LAST_REPORT = "judged"
_BUDGET_FRACTION = "share"
_SCORE = "score"
_SEED_SCORES = "scores"
_FAILURE = "failure"


class TrialStore:
    """Hands out the trials of a study, and records their results. The caller must hold the lock on its folder."""

    def __init__(self, config: StudyConfig) -> None:
        self._config = config
        self._journal = config.path / JOURNAL_FILE
        self._in_search: dict[int, optuna.Trial] = {}  # the running trials, by number
        self._in_final: set[int] = set()  # the numbers of the finished trials that are running again
        with self._calling_optuna():
            storage = _open_journal(self._journal)
            self._study = optuna.create_study(
                storage=storage,
                study_name=_STUDY_NAME,
                direction="maximize",
                pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=2),
                load_if_exists=True,
            )
            self._final_results: dict[str, Any] = self._study.user_attrs
            self.trials = [self._trial_from(stored) for stored in self._study.trials]
            self._resume_running_trials(storage)
        self._waiting_finalists = self._choose_finalists()

    @property
    def running(self) -> list[Trial]:
        """The trials that were handed out and have not ended, in the search or in the final."""
        return [self.trials[number] for number in [*self._in_search, *self._in_final]]

    @property
    def can_ask(self) -> bool:
        """Whether `ask` has a trial to give now. The finalists become known only when the search has ended."""
        return len(self.trials) < self._config.trials or bool(self._waiting_finalists)

    @property
    def finished(self) -> bool:
        return not self.running and not self.can_ask

    def next_budget_fraction(self, trial: Trial) -> float:
        """How far the trial's runs must train before its next report."""
        if self._config.prune:
            for fraction in _PRUNING_FRACTIONS:
                if fraction > trial.budget_fraction:
                    return fraction
        return _WHOLE_BUDGET

    def seeds(self, number: int) -> range:
        """The seeds on which a running trial trains."""
        if number in self._in_final:
            return self._config.final_seeds
        return self._config.trial_seeds(number)

    def ask(self) -> Trial:
        """Start a new trial, or send a finished one to the final."""
        if self._waiting_finalists:
            number = self._waiting_finalists.pop(0)
            self._in_final.add(number)
            return self.trials[number]
        with self._calling_optuna():
            self._seed_sampler(len(self.trials))
            return self._start(self._study.ask())

    def report(self, number: int, seed_scores: list[float]) -> Trial:
        """Record the scores at the trial's next budget fraction. Return the trial: running, pruned or finished."""
        if number in self._in_final:
            return self._record_final_result(number, {_SEED_SCORES: seed_scores})
        trial = self.trials[number]
        optuna_trial = self._in_search[number]
        fraction = self.next_budget_fraction(trial)
        score = mean_score(seed_scores)
        with self._calling_optuna():
            optuna_trial.report(score, _pruner_step(fraction))
            # The pruner is asked about the baseline too, because it records a score only when it is asked.
            is_poor = fraction < _WHOLE_BUDGET and optuna_trial.should_prune()
            last_report = {_BUDGET_FRACTION: fraction, _SCORE: score, _SEED_SCORES: seed_scores}
            optuna_trial.set_user_attr(_LAST_REPORT, last_report)
            if fraction == _WHOLE_BUDGET:
                self._study.tell(optuna_trial, score)
            elif is_poor and not trial.is_baseline:
                self._study.tell(optuna_trial, state=TrialState.PRUNED)
            return self._reload(number)

    def fail(self, number: int, failure: str) -> Trial:
        """Record that one of the trial's runs failed, which ends the trial."""
        if number in self._in_final:
            return self._record_final_result(number, {_FAILURE: failure})
        optuna_trial = self._in_search[number]
        fraction = self.next_budget_fraction(self.trials[number])
        with self._calling_optuna():
            optuna_trial.set_user_attr(_FAILURE, failure)
            optuna_trial.report(math.nan, _pruner_step(fraction))
            # Optuna's sampler ignores failed trials, and would try their settings again. It learns from pruned ones.
            self._study.tell(optuna_trial, state=TrialState.PRUNED)
            return self._reload(number)

    def _resume_running_trials(self, storage: JournalStorage) -> None:
        study_id = storage.get_study_id_from_name(_STUDY_NAME)
        numbers = [trial.number for trial in self.trials if trial.state == "running"]
        for number in numbers:
            trial_id = storage.get_trial_id_from_study_id_trial_number(study_id, number)
            self._seed_sampler(number)
            self._start(optuna.Trial(self._study, trial_id))

    def _seed_sampler(self, number: int) -> None:
        """Each trial has a sampler with its own seed. With one seed, a resumed study would repeat its first trials."""
        seed = (self._config.first["seed"] * _SAMPLER_SEED_STRIDE + number) % 2**32
        self._study.sampler = optuna.samplers.TPESampler(seed=seed, multivariate=True, group=True, constant_liar=True)

    def _start(self, optuna_trial: optuna.Trial) -> Trial:
        """Draw the trial's settings, unless it resumes and has them already."""
        number = optuna_trial.number
        if _CHANGES not in optuna_trial.user_attrs:
            is_baseline = number == 0
            changes = {} if is_baseline else self._config.suggest(optuna_trial)
            optuna_trial.set_user_attr(_CHANGES, changes)
        self._in_search[number] = optuna_trial
        return self._reload(number)

    def _record_final_result(self, number: int, result: dict[str, Any]) -> Trial:
        with self._calling_optuna():
            self._study.set_user_attr(str(number), result)
            self._final_results[str(number)] = result
            self._in_final.remove(number)
            return self._reload(number)

    def _reload(self, number: int) -> Trial:
        """Bring this object up to date after Optuna has changed or added a trial."""
        trial = self._trial_from(self._study.get_trials(deepcopy=False)[number])
        if number == len(self.trials):
            self.trials.append(trial)
        else:
            self.trials[number] = trial
        if trial.state != "running":
            self._in_search.pop(number, None)
        self._waiting_finalists = self._choose_finalists()
        return trial

    def _choose_finalists(self) -> list[int]:
        """The numbers of the leaders that have yet to start the final. If a finalist fails, the next trial moves up."""
        if len(self.trials) < self._config.trials or self._in_search:
            return []
        finished = [trial for trial in self.trials if trial.state == "finished"]
        finished.sort(key=lambda trial: trial.score or 0.0, reverse=True)
        leaders = finished[: self._config.finalists]
        return [trial.number for trial in leaders if not trial.is_finalist and trial.number not in self._in_final]

    def _trial_from(self, stored: FrozenTrial) -> Trial:
        attributes = stored.user_attrs
        final_result = self._final_results.get(str(stored.number), {})
        changes = attributes.get(_CHANGES, {})
        last_report = attributes.get(_LAST_REPORT, {})
        fraction = last_report.get(_BUDGET_FRACTION, 0.0)
        failure = final_result.get(_FAILURE, attributes.get(_FAILURE))
        if failure is not None and stored.state.is_finished():
            return Trial(stored.number, changes, "failed", fraction, failure=failure)
        return Trial(
            stored.number,
            changes,
            state=_STATUSES.get(stored.state, "running"),
            budget_fraction=fraction,
            score=last_report.get(_SCORE),
            seed_scores=tuple(last_report.get(_SEED_SCORES, ())),
            final_seed_scores=tuple(final_result.get(_SEED_SCORES, ())),
        )

    @contextlib.contextmanager
    def _calling_optuna(self) -> Iterator[None]:
        """Explain a failed write. Silence Optuna, whose messages name states and arguments that users never see."""
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        except OSError as error:
            raise EngineError(f"cannot write {self._journal}: {error.strerror}. The study can resume") from error
        finally:
            optuna.logging.set_verbosity(verbosity)


def _pruner_step(budget_fraction: float) -> int:
    """Optuna's pruner counts in whole steps: 1, 2 and 4 for a quarter, a half and all of the budget."""
    return round(budget_fraction / _PRUNING_FRACTIONS[0])


def _open_journal(path: Path) -> JournalStorage:
    _repair_journal(path)
    try:
        return JournalStorage(JournalFileBackend(str(path), JournalFileOpenLock(str(path))))
    except (ValueError, KeyError, TypeError, AssertionError):
        raise UsageError(f"{path} is damaged; remove the folder, or give another --out") from None


def _repair_journal(path: Path) -> None:
    """Remove what a kill may leave: Optuna's lock file, and half a line to which the next line would be appended."""
    path.with_name(f"{path.name}.lock").unlink(missing_ok=True)
    with open(path, "a+b") as file:
        file.seek(0)
        end_of_last_line = file.read().rfind(b"\n") + 1
        file.truncate(end_of_last_line)
