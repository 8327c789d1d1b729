"""A study's trials in Optuna: what to try next, what to prune, and a journal that survives a kill.

Only the master writes the journal, and only by appending, which needs none of the locks that NFS and Lustre may lack.
"""

import contextlib
import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.trial import TrialState

from es_engine.errors import EngineError, UsageError
from es_engine.experiments.tuning.design import JOURNAL_FILE, Design
from es_engine.training.settings import Flat

_SHARES = (0.25, 0.5, 1.0)  # of the budget, at which a trial is judged; about half go on each time
_NAME = "es-tune"


@dataclass(frozen=True)
class Trial:
    number: int
    changes: Flat  # to the first settings, which are trial 0
    state: str = "running"  # or finished, pruned or failed
    share: float = 0.0  # of the budget, at which it was last judged
    score: float | None = None
    scores: tuple[float, ...] = ()  # by seed
    failure: str | None = None


class Ledger:
    """For a folder that this process has claimed."""

    def __init__(self, design: Design) -> None:
        self._design, self._path = design, design.folder.absolute() / JOURNAL_FILE
        self._shares = _SHARES if design.prune else _SHARES[-1:]
        pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=2)
        with self._writing():
            _mend(self._path)
            try:
                storage = optuna.storages.JournalStorage(
                    JournalFileBackend(str(self._path), JournalFileOpenLock(str(self._path)))
                )
            except (ValueError, KeyError, TypeError, AssertionError):
                raise UsageError(f"{self._path} is damaged; remove the folder, or give another --out") from None
            self._study = optuna.create_study(
                storage=storage, study_name=_NAME, direction="maximize", pruner=pruner, load_if_exists=True
            )
            self.trials = [self._read(each) for each in self._study.trials]
            self._open: dict[int, optuna.Trial] = {}
            for number in [trial.number for trial in self.trials if trial.state == "running"]:
                found = storage.get_trial_id_from_study_id_trial_number(storage.get_study_id_from_name(_NAME), number)
                self._seed_sampler(number)
                self._begin(optuna.Trial(self._study, found))

    @property
    def running(self) -> list[Trial]:
        return [self.trials[number] for number in self._open]

    @property
    def has_more(self) -> bool:
        return len(self.trials) < self._design.trials

    def next_share(self, trial: Trial) -> float:
        return min((share for share in self._shares if share > trial.share), default=1.0)

    def ask(self) -> Trial:
        with self._writing():
            self._seed_sampler(len(self.trials))
            return self._begin(self._study.ask())

    def report(self, number: int, scores: list[float]) -> Trial:
        """Every seed has reached the next share. The first settings are never pruned: they are the yardstick."""
        trial, share = self._open[number], self.next_share(self.trials[number])
        score = math.fsum(each / len(scores) for each in scores)
        with self._writing():
            trial.report(score, round(share / _SHARES[0]))
            pruned = share < 1 and trial.should_prune() and number > 0
            trial.set_user_attr("judged", {"share": share, "score": score, "scores": scores})
            if share == 1:
                self._study.tell(trial, score)
            elif pruned:
                self._study.tell(trial, state=TrialState.PRUNED)
            return self._refresh(number)

    def fail(self, number: int, failure: str) -> Trial:
        """To Optuna it is pruned. The sampler would overlook a failed trial, and come back to its settings."""
        with self._writing():
            trial = self._open[number]
            trial.set_user_attr("failure", failure)
            trial.report(math.nan, round(self.next_share(self.trials[number]) / _SHARES[0]))
            self._study.tell(trial, state=TrialState.PRUNED)
            return self._refresh(number)

    def _seed_sampler(self, number: int) -> None:
        """By the trial, or a resumed study would draw its first settings again."""
        seed = (self._design.first["seed"] * 1_000_003 + number) % 2**32
        self._study.sampler = optuna.samplers.TPESampler(seed=seed, multivariate=True, group=True, constant_liar=True)

    def _begin(self, trial: optuna.Trial) -> Trial:
        if "changes" not in trial.user_attrs:
            trial.set_user_attr("changes", self._design.suggest(trial) if trial.number else {})
        self._open[trial.number] = trial
        return self._refresh(trial.number)

    def _refresh(self, number: int) -> Trial:
        trial = self._read(self._study.get_trials(deepcopy=False)[number])
        self.trials[number : number + 1] = [trial]
        if trial.state != "running":
            del self._open[number]
        return trial

    @staticmethod
    def _read(frozen: Any) -> Trial:
        notes = frozen.user_attrs
        changes, judged = notes.get("changes", {}), notes.get("judged", {"share": 0.0, "score": None, "scores": ()})
        if frozen.state.is_finished() and "failure" in notes:
            return Trial(frozen.number, changes, "failed", judged["share"], failure=notes["failure"])
        state = {TrialState.COMPLETE: "finished", TrialState.PRUNED: "pruned"}.get(frozen.state, "running")
        return Trial(frozen.number, changes, state, judged["share"], judged["score"], tuple(judged["scores"]))

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """Optuna's own messages are held back: they speak of its states and of arguments that users do not give."""
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        except OSError as error:
            raise EngineError(f"cannot write {self._path}: {error.strerror}. The study can resume") from error
        finally:
            optuna.logging.set_verbosity(verbosity)


def _mend(journal: Path) -> None:
    """A kill may leave Optuna's lock, or half a line, which the next one would run into."""
    journal.with_name(f"{journal.name}.lock").unlink(missing_ok=True)
    with open(journal, "a+b") as file:
        file.seek(0)
        file.truncate(file.read().rfind(b"\n") + 1)
