"""One generation of an optimizer on an objective: ask, evaluate, tell."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from es_engine.cluster import Pool, StartedWork
from es_engine.optimizers import Candidates, Optimizer, Plan
from es_engine.optimizers.for_engine import (
    overlap_of,
)
from es_engine.search.objective import Objective, Results
from es_engine.search.trainer import Metrics, Trainer


class Evolution(Trainer):
    """The trainer for every ask/tell optimizer, in `train` and in `minimize`."""

    def __init__(self, optimizer: Optimizer, objective: Objective, *, reports_metrics: bool = True) -> None:
        self.optimizer = optimizer
        self._objective = objective
        self.reports_metrics = reports_metrics
        self._parallel_map: Callable[[Callable[[int, int], Any], int], list[Any]] | None = None
        self._running: list[tuple[Candidates, StartedWork[Results]]] = []  # with overlap; the oldest is first

    def start(self, pool: Pool) -> None:
        self._objective.start(pool)
        if pool.size > 1:  # one rank builds a table on first use, and keeps it a while for the next search
            for table in self.optimizer.tables:
                pool.share(table)
        if pool.size > 1 and not overlap_of(self.optimizer):  # With overlap, the ranks are busy during the update.
            self._parallel_map = lambda compute, count: pool.map(_ArithmeticJob(compute), count)

    def collect(self, pool: Pool) -> Results:
        if overlap_of(self.optimizer):
            self._start_generations(pool)
            _, oldest = self._running.pop(0)
            return oldest.finish()
        results = self._objective.evaluate(pool, self._for_objective(self.optimizer.ask().plan), None)
        while self._objective.wants_more(results):
            results = self._objective.evaluate(pool, self._for_objective(self.optimizer.grow().plan), results)
        return results

    def update(self, pool: Pool, collected: Results) -> Metrics:
        if not self.reports_metrics:
            self._tell(collected)
            return {}
        metrics = self._objective.metrics(collected)
        metrics["population"] = len(collected.fitness)
        metrics["sigma"] = float(self.optimizer.sigma)
        old_centre = self.optimizer.centre.copy()
        self._tell(collected)
        metrics["update_size"] = math.sqrt(np.square(self.optimizer.centre - old_centre).sum())
        return metrics

    def close(self, pool: Pool) -> None:
        self._cancel_running()
        self.optimizer.parallel_map = None  # the caller may keep the optimizer after the pool has closed
        if pool.size > 1:
            for table in self.optimizer.tables:
                pool.unshare(table)

    def _start_generations(self, pool: Pool) -> None:
        """Generation g + overlap starts once generation g - 1 has been told, however long any call takes."""
        in_flight = self.optimizer.ask_ahead()
        if self._running and self._running[0][0] is not in_flight[0]:  # The optimizer has begun again.
            self._cancel_running()
        for ahead in range(len(self._running), self._generations_to_run(in_flight)):
            plan = self._for_objective(in_flight[ahead].plan, ahead)
            started = self._objective.begin(pool, plan, [len(earlier) for earlier in in_flight[:ahead]])
            self._running.append((in_flight[ahead], started))

    def _generations_to_run(self, in_flight: list[Candidates]) -> int:
        """How many of these generations should be running. It is at least one."""
        return len(in_flight)

    def _cancel_running(self) -> None:
        while self._running:
            _, started = self._running.pop()
            started.cancel()

    def _for_objective(self, plan: Plan, ahead: int = 0) -> Plan:
        """The candidates as the objective takes them. A subclass may let the optimizer search in other coordinates.

        `ahead` counts the generations that are running before this one.
        """
        return plan

    def _tell(self, results: Results) -> None:
        optimizer = self.optimizer
        optimizer.parallel_map = self._parallel_map  # each time, because a restart clears it
        if not self._objective.record(results):
            optimizer.skip()
        elif results.constraints is not None:
            optimizer.tell(results.fitness, constraints=results.constraints)
        elif results.behaviours is None:
            optimizer.tell(results.fitness)
        else:
            optimizer.tell(results.fitness, behaviours=results.behaviours)


@dataclass(frozen=True)
class _ArithmeticJob:
    """A part of the optimizer's own arithmetic, such as a large weighted sum, as a job for the ranks."""

    compute: Callable[[int, int], Any]

    def run(self, worker: object, start: int, stop: int) -> Any:
        return self.compute(start, stop)
