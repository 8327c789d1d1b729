"""The options that a runner takes, and the results that it gives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from es_engine.arrays import Array
from es_engine.policies.filter import ObservationFilter
from es_engine.rollouts.settings import NO_CLIP
from es_native.arrays import FLOAT64_BYTES
from es_native.episodes import FAILURE, FITNESS, LENGTH, RETURN
from es_native.failure import Failure

_COMMON_COLUMNS = 4  # of `scores`: RETURN, FITNESS, LENGTH and FAILURE
_INFO_TOTALS = 3  # INFO_SUM, INFO_COUNT and INFO_LAST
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
    """What is the same for all episodes of a generation or an evaluation."""

    filters: tuple[ObservationFilter, ...]  # one for each policy
    limit: int  # the most steps of an episode
    shift: float = 0.0  # subtracted from each reward, for the fitness
    clip: tuple[float, float] = NO_CLIP  # the bounds of each reward, for the fitness
    noise: float = 0.0  # the std of the action noise
    behaviours: bool = False  # whether the results should have behaviours, as novelty search needs
    info: tuple[str, ...] = ()  # the keys of each step's `info` whose totals the results should have

    @property
    def moment_columns(self) -> list[int]:
        """The length of an episode's row of moments, for each policy. Without a filter, it has only the count."""
        return [len(each.moments) if each.settings.enabled else 1 for each in self.filters]

    @property
    def moment_bytes(self) -> int:
        """The size of an episode's moments, for all policies."""
        return FLOAT64_BYTES * sum(self.moment_columns)


@dataclass
class EpisodeResults:
    """The results of some episodes, with a row for each, in order."""

    scores: Array
    """The columns are the return, fitness, length and failure. With several policies, the return of each follows."""

    moments: list[Array]
    """The statistics of the observations, with an array for each policy. A job keeps only the rows for the filter."""

    behaviours: Array
    """It has no columns unless the options ask for behaviours."""

    info: Array
    """Of shape (episodes, names in the options, 3): the sum over the steps, their count, and the last value."""

    detail: str = ""
    """The type and text of the first exception that failed an episode."""

    info_keys: set[str] = field(default_factory=set)
    """All keys that any step's `info` had. It is empty unless the options ask for some."""

    @classmethod
    def blank(cls, count: int, options: EpisodeOptions) -> "EpisodeResults":
        """Rows of zeros, for a runner to fill."""
        filters = options.filters
        policy_columns = len(filters) if len(filters) > 1 else 0
        scores = np.zeros((count, _COMMON_COLUMNS + policy_columns))
        moments = [np.zeros((count, columns)) for columns in options.moment_columns]
        behaviour_size = len(filters[0].mean) if options.behaviours else 0
        info = np.zeros((count, len(options.info), _INFO_TOTALS))
        return cls(scores, moments, np.zeros((count, behaviour_size)), info)

    @classmethod
    def join(cls, parts: Sequence["EpisodeResults"]) -> "EpisodeResults":
        """The rows of all parts, in order."""
        if len(parts) == 1:
            return parts[0]
        scores = np.concatenate([part.scores for part in parts])
        moments = [_joined_moments(parts, policy) for policy in range(len(parts[0].moments))]
        detail = next((part.detail for part in parts if part.detail), "")
        info = np.concatenate([part.info for part in parts])
        info_keys = {key for part in parts for key in part.info_keys}
        return cls(scores, moments, _joined_behaviours(parts, len(scores)), info, detail, info_keys)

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
        """A column for each policy if there are several, and otherwise no columns."""
        return self.scores[:, _COMMON_COLUMNS:]

    def cause(self) -> str:
        """Why most of the failed episodes failed."""
        failures = self.scores[self.failed, FAILURE].astype(int)
        commonest = Failure(int(np.bincount(failures).argmax()))
        if self.detail:
            return f"{_CAUSES[commonest]} ({self.detail})"
        return _CAUSES[commonest]

    def record_rewards(self, row: int, rewards: ArrayLike, options: EpisodeOptions, failure: int) -> None:
        """Fill an episode's scores from the reward of each step. A return that is not finite fails the episode."""
        rewards = np.array(rewards, np.float64)
        with np.errstate(all="ignore"):
            total = float(rewards.sum())
            clipped_total = total
            if options.clip != NO_CLIP:
                clipped_total = float(rewards.clip(*options.clip).sum())
        if not failure and not math.isfinite(total):
            failure = Failure.REWARD
        fitness = clipped_total - options.shift * len(rewards)
        self.record_scores(row, total, fitness, len(rewards), failure)

    def record_scores(self, row: int, total: float, fitness: float, length: int, failure: int) -> None:
        self.scores[row, :_COMMON_COLUMNS] = total, fitness, length, failure

    def record_error(self, row: int, failure: Failure, error: Exception) -> None:
        """Fail an episode that an exception ended."""
        self.scores[row] = 0.0
        self.scores[row, FAILURE] = failure
        if not self.detail:
            self.detail = f"{type(error).__name__}: {error}"

    def info_indices(self, task_names: Sequence[str], options: EpisodeOptions) -> NDArray[np.int64]:
        """Note the keys of a compiled task's info, and return the index of each wanted one. If any is missing, none."""
        if not options.info or not set(options.info) <= set(task_names):
            return np.empty(0, np.int64)
        self.info_keys.update(task_names)
        return np.array([task_names.index(name) for name in options.info], np.int64)

    def leave_out_of_returns(self, is_frozen: Sequence[bool]) -> None:
        """Make each return the sum over the policies that are not frozen. What a rival earns is no goal of theirs."""
        if any(is_frozen):
            self.scores[:, RETURN] = self.policy_returns[:, np.logical_not(is_frozen)].sum(axis=1)

    def drop_moments(self) -> None:
        """Keep these episodes from feeding the filter."""
        self.moments = [rows[:0].copy() for rows in self.moments]  # A view would keep all rows in memory.

    def drop_scores(self) -> None:
        """Keep only the moments, for episodes that have not ended yet."""
        self.scores = self.scores[:0]
        self.behaviours = self.behaviours[:0]
        self.info = self.info[:0]


def mean_and_std(returns: Array) -> tuple[float, float]:
    """Both are finite for any finite returns, however large."""
    # Division by a power of two is exact, and it keeps the sums and the squares from overflowing.
    _, exponent = math.frexp(np.abs(returns).max())
    unit = 2.0 ** (exponent - 1)
    scaled = returns / unit
    mean = float(scaled.sum()) / len(scaled)
    variance = float(np.square(scaled - mean).sum()) / len(scaled)
    return mean * unit, math.sqrt(variance) * unit


def episode_metrics(results: EpisodeResults, policies: list[str]) -> dict[str, Any]:
    """The totals of all episodes, and the returns of those that did not fail. `policies` are their names."""
    failed = results.failed
    failed_count = int(np.count_nonzero(failed))
    returns = results.returns[~failed] if failed_count else results.returns
    steps = int(results.lengths.sum())
    metrics: dict[str, Any] = {"timesteps": steps, "episodes": len(results)}
    metrics |= _return_metrics(returns)
    if len(returns) and len(policies) > 1:
        means = results.policy_returns[~failed].mean(axis=0).tolist()
        for name, mean in zip(policies, means, strict=True):
            metrics[f"return_mean/{name}"] = mean
    metrics["length_mean"] = steps / max(1, len(results))
    metrics["failed_episodes"] = failed_count
    return metrics


def _return_metrics(returns: Array) -> dict[str, float | None]:
    if not len(returns):
        return {"return_mean": None, "return_max": None, "return_min": None, "return_std": None}
    mean, std = mean_and_std(returns)
    return {
        "return_mean": mean,
        "return_max": float(returns.max()),
        "return_min": float(returns.min()),
        "return_std": std,
    }


def _joined_moments(parts: Sequence[EpisodeResults], policy: int) -> Array:
    with_rows = [part.moments[policy] for part in parts if len(part.moments[policy])]
    if not with_rows:
        return parts[0].moments[policy]
    return np.concatenate(with_rows)


def _joined_behaviours(parts: Sequence[EpisodeResults], count: int) -> Array:
    if not any(part.behaviours.size for part in parts):
        return np.zeros((count, 0))
    # A part in which every episode failed does not know the size of a behaviour. It gets zeros of the others' size.
    size = max((part.behaviours.shape[1] for part in parts if not part.failed.all()), default=0)
    pieces = []
    for part in parts:
        has_size = part.behaviours.shape[1] == size
        pieces.append(part.behaviours if has_size else np.zeros((len(part), size)))
    return np.concatenate(pieces)
