"""What the search loop drives, one generation at a time."""

from abc import ABC, abstractmethod
from typing import Any

from es_engine.cluster import Pool

Metrics = dict[str, Any]


class Trainer(ABC):
    """Makes generations: an optimizer on an objective (`Evolution`), or the gradient learners.

    A generation has two steps. `collect` is the slow one, and a stop may abandon it at any moment. `update` is short,
    and is never interrupted.
    """

    reports_metrics = True  # false if nobody reads them: for a cheap function they cost as much as the generation

    def start(self, pool: Pool) -> None:  # noqa: B027
        """Called once, before the first generation."""

    @abstractmethod
    def collect(self, pool: Pool) -> Any:
        """Do the generation's evaluations. If this is abandoned and called again, it must give the same result."""

    @abstractmethod
    def update(self, pool: Pool, collected: Any) -> Metrics:
        """Learn from what `collect` returned, and return this generation's metrics."""

    def close(self, pool: Pool) -> None:  # noqa: B027
        """Called once after `start`, however the search ends."""
