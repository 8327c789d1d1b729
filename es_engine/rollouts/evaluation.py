"""Measuring a policy: plain episodes that feed no filter and have no noise."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from es_engine.cluster import Pool
from es_engine.optimizers.candidates import MatrixPlan
from es_engine.policies.team import Team
from es_engine.rollouts.jobs import Episodes, Purpose
from es_engine.rollouts.outcomes import Conditions, mean_and_deviation
from es_engine.rollouts.runner import Setup
from es_engine.storage import Tree


@dataclass(frozen=True)
class Evaluation:
    returns: list[float]  # of the episodes that did not fail
    failed: int
    steps: int
    by_policy: dict[str, float]  # mean returns, where there are several policies

    @property
    def episodes(self) -> int:
        return len(self.returns) + self.failed

    @property
    def mean(self) -> float | None:
        return mean_and_deviation(np.array(self.returns))[0] if self.returns else None

    @property
    def std(self) -> float | None:
        return mean_and_deviation(np.array(self.returns))[1] if self.returns else None

    @property
    def merit(self) -> tuple[float, float]:
        """Fewer failed episodes come before a higher return."""
        mean = self.mean
        return -self.failed / self.episodes, -math.inf if mean is None else mean

    def reaches(self, target: float) -> bool:
        return self.merit >= (0, target)

    def tree(self) -> Tree:
        return dataclasses.asdict(self)

    def __str__(self) -> str:
        if not self.returns:
            return f"all {self.failed} episodes failed"
        text = f"{self.mean:,.2f} ± {self.std:,.2f} over {len(self.returns):,} episodes"
        return text + f"; {self.failed:,} more failed" * bool(self.failed)


def evaluate(
    pool: Pool, setup: Setup, runner: str, team: Team, episodes: int, limit: int, seed: int, purpose: Purpose | None
) -> Evaluation:
    """The same seed and purpose give the same starts, so that two policies meet the same test."""
    plan = MatrixPlan(team.weights[None], False)
    outcomes = Episodes(runner, plan, episodes, Conditions(team.filters, limit), seed, purpose).map(pool, setup)
    sound = ~outcomes.failed
    means = outcomes.policy_returns[sound].mean(axis=0).tolist() if sound.any() else []
    by_policy = dict(zip(team, means, strict=False))
    return Evaluation(outcomes.returns[sound].tolist(), int((~sound).sum()), int(outcomes.lengths.sum()), by_policy)
