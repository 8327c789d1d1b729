"""What episodes are run under, and what comes of them. Every runner speaks in these terms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from es_engine.policies.filter import ObservationFilter
from es_native.episodes import FAILURE, FITNESS, LENGTH, RETURN
from es_native.failure import Failure

Array = NDArray[np.float64]

_CAUSES = {
    Failure.OBSERVATION: "an observation was NaN or infinite",
    Failure.REWARD: "a reward was NaN or infinite",
    Failure.UNSTABLE: "the simulation became unstable, or had more contacts than it has room for",
    Failure.EXCEPTION: "the environment raised an exception",
    Failure.TIMEOUT: "the episode overran rollout.timeout",
    Failure.LOST: "the episode killed or hung the ranks that ran it",
}


@dataclass(frozen=True)
class EpisodeOptions:
    """The same for all episodes of a generation or an evaluation."""

    filters: tuple[ObservationFilter, ...]  # one a policy
    limit: int
    shift: float = 0.0
    clip: tuple[float, float] = (-math.inf, math.inf)
    noise: float = 0.0
    behaviours: bool = False  # whether they are wanted


@dataclass
class EpisodeResults:
    """A row for each episode, in order. A job keeps the `moments` of only those that feed the filter."""

    scores: Array  # the return, fitness, length and failure, then with several policies the return of each
    moments: list[Array]  # one array a policy
    behaviours: Array  # without columns where none are wanted
    detail: str = ""  # of the first exception that failed an episode

    @classmethod
    def blank(cls, count: int, options: EpisodeOptions) -> "EpisodeResults":
        filters = options.filters
        moments = [np.zeros((count, len(each.moments) if each.settings.enabled else 1)) for each in filters]
        observed = len(filters[0].mean) * options.behaviours
        return cls(np.zeros((count, 4 + len(filters) * (len(filters) > 1))), moments, np.zeros((count, observed)))

    @classmethod
    def join(cls, parts: Sequence["EpisodeResults"]) -> "EpisodeResults":
        if len(parts) == 1:
            return parts[0]
        scores = np.concatenate([part.scores for part in parts])
        behaviours = np.zeros((len(scores), 0))
        if any(part.behaviours.size for part in parts):
            # Failed episodes may have no behaviour, so theirs take the width of the others.
            width = max((part.behaviours.shape[1] for part in parts if not part.failed.all()), default=0)
            behaviours = np.concatenate(
                [p.behaviours if p.behaviours.shape[1] == width else np.zeros((len(p), width)) for p in parts]
            )
        moments = [
            np.concatenate([part.moments[policy] for part in parts if len(part.moments[policy])] or [first])
            for policy, first in enumerate(parts[0].moments)
        ]
        return cls(scores, moments, behaviours, next((part.detail for part in parts if part.detail), ""))

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def returns(self) -> Array:
        return self.scores[:, RETURN]

    @property
    def fitness(self) -> Array:
        return self.scores[:, FITNESS]

    @property
    def lengths(self) -> Array:
        return self.scores[:, LENGTH]

    @property
    def failed(self) -> NDArray[np.bool_]:
        failed: NDArray[np.bool_] = self.scores[:, FAILURE] != 0
        return failed

    @property
    def policy_returns(self) -> Array:
        """A column for each policy, where there are several."""
        return self.scores[:, 4:]

    def cause(self) -> str:
        """Why most of the failed episodes failed."""
        commonest = np.bincount(self.scores[self.failed, FAILURE].astype(int)).argmax()
        return _CAUSES[Failure(int(commonest))] + (f" ({self.detail})" if self.detail else "")

    def score(self, episode: int, rewards: Any, options: EpisodeOptions, failure: int) -> None:
        """Fill an episode's scores from its rewards, one a step."""
        paid = np.array(rewards, np.float64)
        with np.errstate(all="ignore"):
            total = fitness = float(paid.sum())
            if options.clip != (-math.inf, math.inf):
                fitness = float(paid.clip(*options.clip).sum())
        failure = failure or (Failure.NONE if math.isfinite(total) else Failure.REWARD)
        self.scores[episode, :4] = total, fitness - options.shift * len(paid), len(paid), failure


def mean_and_std(returns: Array) -> tuple[float, float]:
    """Both are finite for any finite returns."""
    unit = 2.0 ** (math.frexp(np.abs(returns).max())[1] - 1)  # exact, and keeps sums and squares in range
    scaled = returns / unit
    mean = float(scaled.sum()) / len(scaled)
    return mean * unit, math.sqrt(float(np.square(scaled - mean).sum()) / len(scaled)) * unit


def episode_metrics(results: EpisodeResults, policies: list[str]) -> dict[str, Any]:
    """The totals of all episodes, and the returns of those that did not fail."""
    failed = int(np.count_nonzero(results.failed))
    returns = results.returns[~results.failed] if failed else results.returns
    steps = int(results.lengths.sum())
    metrics: dict[str, Any] = {"timesteps": steps, "episodes": len(results)}
    metrics |= dict.fromkeys(["return_mean", "return_max", "return_min", "return_std"])
    if len(returns):
        metrics["return_mean"], metrics["return_std"] = mean_and_std(returns)
        metrics["return_max"], metrics["return_min"] = float(returns.max()), float(returns.min())
        if len(policies) > 1:
            means = results.policy_returns[~results.failed].mean(axis=0).tolist()
            metrics |= {f"return_mean/{name}": mean for name, mean in zip(policies, means, strict=True)}
    return metrics | {"length_mean": steps / max(1, len(results)), "failed_episodes": failed}
