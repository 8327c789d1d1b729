"""A study's trials in Optuna: what to try next, what to prune, and a journal that survives a kill.

The best of many noisy scores owes much to luck. So after the last trial, the leaders run again on new seeds: the final.
Optuna cannot change a finished trial, so the final's results are notes on the study.

Only the master writes the journal, and only by appending, which needs none of the locks that NFS and Lustre may lack.
"""

import contextlib
import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.trial import TrialState

from es_engine.errors import EngineError, UsageError
from es_engine.experiments.tuning.config import JOURNAL_FILE, StudyConfig
from es_engine.training.config.schema import Flat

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
    final_scores: tuple[float, ...] = ()  # by seed of the final

    @property
    def final_score(self) -> float | None:
        return _mean(self.final_scores) if self.final_scores else None

    @property
    def sort_key(self) -> float | None:
        """Its score in the final, or else in the search."""
        return self.final_score if self.final_scores else self.score


class TrialStore:
    """For a folder that this process has claimed."""

    def __init__(self, design: StudyConfig) -> None:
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
            self._finals: dict[str, Any] = self._study.user_attrs
            self._in_final: set[int] = set()
            self.trials = [self._read(each) for each in self._study.trials]
            self._open: dict[int, optuna.Trial] = {}
            for number in [trial.number for trial in self.trials if trial.state == "running"]:
                found = storage.get_trial_id_from_study_id_trial_number(storage.get_study_id_from_name(_NAME), number)
                self._seed_sampler(number)
                self._begin(optuna.Trial(self._study, found))
        self._call_finalists()

    @property
    def running(self) -> list[Trial]:
        return [self.trials[number] for number in [*self._open, *self._in_final]]

    @property
    def has_more(self) -> bool:
        return len(self.trials) < self._design.trials or bool(self._called)

    def next_share(self, trial: Trial) -> float:
        return min((share for share in self._shares if share > trial.share), default=1.0)

    def seeds(self, number: int) -> range:
        return self._design.final_seeds if number in self._in_final else self._design.trial_seeds(number)

    def ask(self) -> Trial:
        """A new trial, or a finished one for the final."""
        if self._called:
            self._in_final.add(number := self._called.pop(0))
            return self.trials[number]
        with self._writing():
            self._seed_sampler(len(self.trials))
            return self._begin(self._study.ask())

    def report(self, number: int, scores: list[float]) -> Trial:
        """Every seed has reached the next share. The first settings are never pruned: they are the yardstick."""
        if number in self._in_final:
            return self._end_final(number, {"scores": scores})
        trial, share, score = self._open[number], self.next_share(self.trials[number]), _mean(scores)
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
        if number in self._in_final:
            return self._end_final(number, {"failure": failure})
        with self._writing():
            trial = self._open[number]
            trial.set_user_attr("failure", failure)
            trial.report(math.nan, round(self.next_share(self.trials[number]) / _SHARES[0]))
            self._study.tell(trial, state=TrialState.PRUNED)
            return self._refresh(number)

    def _end_final(self, number: int, result: dict[str, Any]) -> Trial:
        with self._writing():
            self._study.set_user_attr(str(number), result)
            self._finals[str(number)] = result
            self._in_final.remove(number)
            return self._refresh(number)

    def _call_finalists(self) -> None:
        """One that fails leaves its place to the next."""
        over = len(self.trials) >= self._design.trials and not self._open
        finished = [trial for trial in self.trials if trial.state == "finished"] if over else []
        leaders = sorted(finished, key=lambda trial: -(trial.score or 0))[: self._design.finalists]
        self._called = [each.number for each in leaders if not (each.final_scores or each.number in self._in_final)]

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
            self._open.pop(number, None)
        self._call_finalists()
        return trial

    def _read(self, frozen: Any) -> Trial:
        notes = frozen.user_attrs | self._finals.get(str(frozen.number), {})
        changes, judged = notes.get("changes", {}), notes.get("judged", {"share": 0.0, "score": None, "scores": ()})
        if frozen.state.is_finished() and "failure" in notes:
            return Trial(frozen.number, changes, "failed", judged["share"], failure=notes["failure"])
        state = {TrialState.COMPLETE: "finished", TrialState.PRUNED: "pruned"}.get(frozen.state, "running")
        scores, final = tuple(judged["scores"]), tuple(notes.get("scores", ()))
        return Trial(frozen.number, changes, state, judged["share"], judged["score"], scores, final_scores=final)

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


def _mean(scores: Sequence[float]) -> float:
    return math.fsum(each / len(scores) for each in scores)


def _mend(journal: Path) -> None:
    """A kill may leave Optuna's lock, or half a line, which the next one would run into."""
    journal.with_name(f"{journal.name}.lock").unlink(missing_ok=True)
    with open(journal, "a+b") as file:
        file.seek(0)
        file.truncate(file.read().rfind(b"\n") + 1)
