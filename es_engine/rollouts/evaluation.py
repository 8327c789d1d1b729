"""Measuring a policy: plain episodes that feed no filter and have no noise."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from es_engine.cluster import Pool
from es_engine.optimizers.candidates import MatrixPlan
from es_engine.policies.policy_set import PolicySet
from es_engine.rollouts.job import RolloutJob
from es_engine.rollouts.results import EpisodeOptions, mean_and_std
from es_engine.rollouts.runners.base import RunnerSpec
from es_engine.rollouts.seeds import Purpose
from es_engine.storage import Tree
from es_engine.storage.records import Stored, stored_attributes, stored_values


@dataclass(frozen=True)
class Evaluation:
    stored: ClassVar[Stored] = {"returns": "returns", "failed": "failed", "steps": "steps", "by_policy": "by_policy"}

    returns: list[float]  # of the episodes that did not fail
    failed: int
    steps: int
    by_policy: dict[str, float]  # mean returns, where there are several policies

    @property
    def episodes(self) -> int:
        return len(self.returns) + self.failed

    @property
    def mean(self) -> float | None:
        return mean_and_std(np.array(self.returns))[0] if self.returns else None

    @property
    def std(self) -> float | None:
        return mean_and_std(np.array(self.returns))[1] if self.returns else None

    @property
    def sort_key(self) -> tuple[float, float]:
        """Fewer failed episodes come before a higher return."""
        mean = self.mean
        return -self.failed / self.episodes, -math.inf if mean is None else mean

    def reaches(self, target: float) -> bool:
        return self.sort_key >= (0, target)

    def tree(self) -> Tree:
        return stored_values(self, self.stored)

    @classmethod
    def from_tree(cls, tree: Tree) -> "Evaluation":
        return cls(**stored_attributes(tree, cls.stored))

    def __str__(self) -> str:
        if not self.returns:
            return f"all {self.failed} episodes failed"
        text = f"{self.mean:,.2f} ± {self.std:,.2f} over {len(self.returns):,} episodes"
        return text + f"; {self.failed:,} more failed" * bool(self.failed)


def evaluate(
    pool: Pool,
    runner_spec: RunnerSpec,
    runner: str,
    policies: PolicySet,
    episodes: int,
    limit: int,
    seed: int,
    purpose: Purpose | None,
) -> Evaluation:
    """The same seed and purpose give the same starts, so that two policies meet the same test."""
    plan = MatrixPlan(policies.weights[None], False)
    results = RolloutJob(runner, plan, episodes, EpisodeOptions(policies.filters, limit), seed, purpose).map(
        pool, runner_spec
    )
    sound = ~results.failed
    means = results.policy_returns[sound].mean(axis=0).tolist() if sound.any() else []
    by_policy = dict(zip(policies, means, strict=False))
    return Evaluation(results.returns[sound].tolist(), int((~sound).sum()), int(results.lengths.sum()), by_policy)
