"""What a search optimises: anything that gives each candidate of a plan a fitness."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from es_engine.arrays import Array
from es_engine.cluster import Pool, StartedWork
from es_engine.optimizers import Plan
from es_engine.search.trainer import Metrics


@dataclass(slots=True)
class Results:
    """One entry for each candidate of a plan, in order. A subclass adds what else its objective keeps."""

    fitness: Array  # NaN for a candidate that failed
    behaviours: Array | None = None  # one row for each candidate, if the optimizer uses them
    constraints: Array | None = None  # one row for each candidate, which is feasible if no number in it is above 0


class Objective(ABC):
    """The master's side of an objective. For a new one, `RangeObjective` is usually the easier base class."""

    def start(self, pool: Pool) -> None:  # noqa: B027
        """Called once, to give the ranks what they need for `evaluate`."""

    @abstractmethod
    def evaluate(self, pool: Pool, plan: Plan, earlier: Results | None) -> Results:
        """Evaluate the plan's candidates. It may be abandoned at any moment, so it must change no state.

        If the population has grown within the generation, `earlier` holds the results of the plan's first candidates.
        """

    @abstractmethod
    def begin(self, pool: Pool, plan: Plan, earlier_sizes: Sequence[int]) -> StartedWork[Results]:
        """`evaluate` in two halves, for overlap. `earlier_sizes` are those of the generations running before this."""

    def wants_more(self, results: Results) -> bool:
        """Whether the population should grow by another batch before the optimizer is updated."""
        return False

    def record(self, results: Results) -> bool:
        """Take in a finished generation. Return false if the optimizer should skip it without a step."""
        return True

    @abstractmethod
    def metrics(self, results: Results) -> Metrics:
        """The objective's own entries in this generation's line of metrics."""
