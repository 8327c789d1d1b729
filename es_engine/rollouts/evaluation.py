"""Measuring a policy, in episodes that have no action noise and do not feed the filter."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from es_engine.cluster import Pool
from es_engine.optimizers.candidates import MatrixPlan
from es_engine.policies.policy_set import PolicySet
from es_engine.rollouts.job import RolloutJob
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults, mean_and_std
from es_engine.rollouts.runners.base import RunnerSpec
from es_engine.rollouts.seeds import Purpose
from es_engine.rollouts.step_info import InfoFigures, info_figures
from es_engine.storage import Tree
from es_engine.storage.records import Stored, stored_attributes, stored_values


@dataclass(frozen=True)
class Evaluation:
    """What a policy earned in the episodes of one evaluation. Users meet it as `run.closing`."""

    returns: list[float]  # of the episodes that did not fail
    failed: int  # the number of episodes that did
    steps: int  # of all episodes
    by_policy: dict[str, float]  # the mean return of each policy, if there are several
    info: InfoFigures = field(default_factory=dict)  # for the names that were asked for
    # These two are not stored: the keys that any step's info had, and the steps of each episode.
    info_keys: set[str] = field(default_factory=set, compare=False, repr=False)
    lengths: list[int] = field(default_factory=list, compare=False, repr=False)

    stored: ClassVar[Stored] = {
        "returns": "returns",
        "failed": "failed",
        "steps": "steps",
        "by_policy": "by_policy",
        "info": "info",
    }

    @property
    def episodes(self) -> int:
        return len(self.returns) + self.failed

    @property
    def mean(self) -> float | None:
        """The mean return, or None if every episode failed."""
        if not self.returns:
            return None
        mean, _ = mean_and_std(np.array(self.returns))
        return mean

    @property
    def std(self) -> float | None:
        """The std of the returns, or None if every episode failed."""
        if not self.returns:
            return None
        _, std = mean_and_std(np.array(self.returns))
        return std

    @property
    def sort_key(self) -> tuple[float, float]:
        """It is greater for the better evaluation: the one with fewer failed episodes, and then the higher return."""
        failed_fraction = self.failed / self.episodes
        mean = self.mean
        if mean is None:
            mean = -math.inf
        return -failed_fraction, mean

    def reaches(self, target: float) -> bool:
        """Whether no episode failed, and the mean return is at least the target."""
        mean = self.mean
        return self.failed == 0 and mean is not None and mean >= target

    def tree(self) -> Tree:
        return stored_values(self, self.stored)

    @classmethod
    def from_tree(cls, tree: Tree) -> "Evaluation":
        return cls(**stored_attributes(tree, cls.stored))

    def __str__(self) -> str:
        if not self.returns:
            return f"all {self.failed} episodes failed"
        text = f"{self.mean:,.2f} ± {self.std:,.2f} over {len(self.returns):,} episodes"
        if self.failed:
            text += f"; {self.failed:,} more failed"
        return text


def evaluate(
    pool: Pool,
    runner_spec: RunnerSpec,
    runner: str,
    policies: PolicySet,
    episodes: int,
    limit: int,
    seed: int,
    purpose: Purpose | None,
    info: tuple[str, ...] = (),
    frozen: Collection[str] = (),
) -> Evaluation:
    """Run the policies for some episodes of at most `limit` steps. `info` names the keys of the steps' info to report.

    The same seed and purpose give the same reset seeds, so that two policies can be compared fairly. The returns
    leave out the policies that are named in `frozen`.
    """
    job = RolloutJob(
        runner=runner,
        plan=MatrixPlan(policies.weights[None]),
        repeats=episodes,
        options=EpisodeOptions(policies.filters, limit, info=info),
        seed=seed,
        purpose=purpose,
    )
    results = job.map(pool, runner_spec)
    results.leave_out_of_returns([name in frozen for name in policies])
    return _summary(results, list(policies), info)


def _summary(results: EpisodeResults, policy_names: list[str], info: tuple[str, ...]) -> Evaluation:
    valid = ~results.failed
    by_policy = {}
    if len(policy_names) > 1 and valid.any():
        means = results.policy_returns[valid].mean(axis=0).tolist()
        by_policy = dict(zip(policy_names, means, strict=True))
    return Evaluation(
        returns=results.returns[valid].tolist(),
        failed=int(results.failed.sum()),
        steps=int(results.lengths.sum()),
        by_policy=by_policy,
        info=info_figures(results, info),
        info_keys=results.info_keys,
        lengths=results.lengths.astype(int).tolist(),
    )
