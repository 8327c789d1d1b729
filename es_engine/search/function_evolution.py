"""The trainer of `minimize`: with overlap, it starts only what the budget allows, and finishes all that it starts."""

from es_engine.cluster import Pool
from es_engine.optimizers import Candidates, Optimizer
from es_engine.search.evolution import Evolution
from es_engine.search.limits import Limits
from es_engine.search.objective import Objective, Results
from es_engine.search.trainer import Metrics


class FunctionEvolution(Evolution):
    """Which generations run depends only on the results, so the table is the same on any number of ranks."""

    def __init__(
        self, optimizer: Optimizer, objective: Objective, limits: Limits, started: int, *, reports_metrics: bool
    ) -> None:
        super().__init__(optimizer, objective, reports_metrics=reports_metrics)
        self.started = started  # the generations that have been started, and not yet told
        self.is_ending = False  # The search has reached its end, and only finishes those.
        self._limits = limits

    def update(self, pool: Pool, collected: Results) -> Metrics:
        self.started = max(0, self.started - 1)
        return super().update(pool, collected)

    def _generations_to_run(self, in_flight: list[Candidates]) -> int:
        affordable = self._limits.affordable(self.optimizer, [len(candidates) for candidates in in_flight])
        self.started = min(self.started, affordable) if self.is_ending else affordable
        return self.started
