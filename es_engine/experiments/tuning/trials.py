"""A trial of a study, and the order of trials from best to worst."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from es_engine.experiments.tuning.config import StudyConfig
from es_engine.storage.tags import untagged
from es_engine.training.config.schema import Flat

TrialStatus = Literal["running", "finished", "pruned", "failed"]


@dataclass(frozen=True)
class Trial:
    """One choice of settings, and how well it has done on its seeds.

    The best of many noisy scores is partly luck. So after the search, the leading trials run again on new seeds.
    That round is called the final.
    """

    number: int
    changes: Flat  # to the settings that the user gave
    state: TrialStatus = "running"
    budget_fraction: float = 0.0  # how far its runs had come when it got its score
    score: float | None = None  # the mean of `seed_scores`
    seed_scores: tuple[float, ...] = ()
    failure: str | None = None
    final_seed_scores: tuple[float, ...] = ()  # empty unless it has run in the final

    @property
    def is_baseline(self) -> bool:
        """The first trial has the user's own settings, and the others are compared with it."""
        return self.number == 0

    @property
    def is_finalist(self) -> bool:
        """Whether it has completed the final."""
        return bool(self.final_seed_scores)

    @property
    def final_score(self) -> float | None:
        return mean_score(self.final_seed_scores) if self.is_finalist else None

    @property
    def deciding_score(self) -> float | None:
        """Its score in the final if it has one, or else its score in the search."""
        return self.final_score if self.is_finalist else self.score


def mean_score(scores: Sequence[float]) -> float:
    """Each score is divided first, because the sum of huge scores could overflow."""
    return math.fsum(score / len(scores) for score in scores)


def ranking(trials: list[Trial]) -> list[Trial]:
    """The trials that have ended, best first: finalists, other finished trials, pruned ones, and failed ones."""
    ended = [trial for trial in trials if trial.state != "running"]
    return sorted(ended, key=_quality, reverse=True)


def _quality(trial: Trial) -> tuple[bool, bool, float, float]:
    return trial.state != "failed", trial.is_finalist, trial.budget_fraction, trial.deciding_score or 0.0


def best_trial(trials: list[Trial]) -> Trial | None:
    """Only a trial that finished can be the best."""
    finished = [trial for trial in trials if trial.state == "finished"]
    return max(finished, key=_quality, default=None)


def searched_settings(config: StudyConfig, trial: Trial) -> Flat:
    """A trial's values of the settings in the search space. The baseline changes none, so it has the user's."""
    if trial.is_baseline:
        values = {key: config.first[key] for key in config.space if key in config.first}
    else:
        values = trial.changes
    return dict(untagged(values))
