"""Reading the run folder of `minimize`: its parameters, its evaluations and its best values."""

import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.experiments.run_logs import FolderLog, metric_columns
from es_engine.experiments.search_calls import RecordedCalls, load_calls
from es_engine.experiments.tables import text_table
from es_engine.optimizers.parameters import Choice, Parameter, parameter_from
from es_engine.search.folder import CONFIG_FILE, JOURNAL_FILE, METRICS_FILE
from es_engine.search.metrics_reader import load_metrics
from es_engine.storage import Tree
from es_engine.storage.toml_files import read_toml

MOST_PARAMETERS = 12  # whose values are read
_REQUIRED_METRICS = ("generation", "evaluations", "wall_time")


@dataclass(frozen=True)
class SearchedParameter:
    """A parameter that is not fixed. An entry of a vector has no `definition`."""

    name: str
    column: int  # in a candidate's row
    definition: Parameter | None = None


@dataclass(frozen=True, eq=False)
class SearchLog(FolderLog):
    """What a search has written to its folder so far. In its first generation, it has calls but no metrics."""

    parameters: list[SearchedParameter]  # the first ones, which `calls` has
    parameter_count: int  # of all that are searched
    calls: RecordedCalls

    @property
    def evaluations(self) -> int:
        """How many have finished."""
        told = self.columns["evaluations"].max(initial=0)
        return int(told + np.count_nonzero(self.calls.evaluation > told))

    @property
    def failures(self) -> int:
        """The metrics stand in for calls that were not recorded."""
        if len(self.calls) == self.evaluations or "failed_evaluations" not in self.columns:
            return int(np.count_nonzero(self.calls.is_failed))
        told = self.columns["evaluations"].max(initial=0)
        in_metrics = self.values("failed_evaluations").sum()
        return int(in_metrics + np.count_nonzero(self.calls.is_failed & (self.calls.evaluation > told)))

    @functools.cached_property
    def best_value(self) -> float | None:
        """Of the feasible points, or None if there is none."""
        _, values = self.best_so_far("evaluations")
        return float(values[-1]) if len(values) else None

    @functools.cached_property
    def best_call(self) -> int | None:
        """The index in `calls` of the first evaluation with the best value, if that was recorded."""
        matches = np.flatnonzero(self.calls.is_feasible & (self.calls.value == self.best_value))
        return int(matches[0]) if len(matches) else None

    def end(self, metric: str) -> float:
        return float(max(self.columns[metric].max(initial=0), self.positions(metric).max(initial=0)))

    def positions(self, x_metric: str) -> Array:
        """Where each call lies on an axis. Its time is the end of its generation.

        In an unfinished generation, it is the end of the last finished one plus the call's own duration.
        """
        if x_metric == "evaluations":
            return self.calls.evaluation
        if x_metric == "generation":
            return self.calls.generation
        ends = self.columns["wall_time"]
        lines = np.searchsorted(self.columns["evaluations"], self.calls.evaluation)
        is_finished = lines < len(ends)
        times: Array = ends.max(initial=0) + self.calls.seconds
        times[is_finished] = ends[lines[is_finished]]
        return times

    def best_so_far(self, x_metric: str) -> tuple[Array, Array]:
        """Where the best feasible value fell, and to what. The metrics stand in for calls that were not recorded."""
        xs = self.positions(x_metric)[self.calls.is_feasible]
        values = self.calls.value[self.calls.is_feasible]
        if len(self.calls) < self.evaluations and "value_best" in self.columns:
            generation_xs, generation_values = self.series(x_metric, "value_best")
            xs = np.concatenate([xs, generation_xs])
            values = np.concatenate([values, generation_values])
        order = np.lexsort((values, xs))
        best = np.minimum.accumulate(values[order])
        has_fallen = np.ones(len(best), bool)
        has_fallen[1:] = best[1:] < best[:-1]
        return xs[order][has_fallen], best[has_fallen]


def load_search_log(folder: Path) -> SearchLog:
    """The metrics are read first, so that the calls of a running search cover all of their generations."""
    lines = load_metrics(folder) if os.path.exists(folder / METRICS_FILE) else []
    columns = metric_columns(folder, lines, _REQUIRED_METRICS)
    parameters, count = _searched_parameters(read_toml(folder / CONFIG_FILE), folder / CONFIG_FILE)
    calls = load_calls(folder / JOURNAL_FILE, [parameter.column for parameter in parameters])
    if not lines and not len(calls):
        raise UsageError(f"the search in {folder} has not recorded an evaluation yet")
    return SearchLog(folder, columns, parameters, count, calls)


def search_table(searches: Sequence[SearchLog]) -> str:
    rows = []
    for search in searches:
        best = "none" if search.best_value is None else f"{search.best_value:.8g}"
        rows.append([str(search.folder), f"{search.evaluations:,}", f"{search.failures:,}", best])
    return text_table(["search", "evaluations", "failed", "best value"], rows, word_columns=1)


def _searched_parameters(config: Tree, path: Path) -> tuple[list[SearchedParameter], int]:
    """The first ones, and the number of all."""
    space = config.get("space")
    if not isinstance(space, dict):
        length = config.get("parameters")
        if not isinstance(length, int):
            raise UsageError(f"{path} is incomplete: it is not as es.minimize writes it")
        return [SearchedParameter(f"x{column}", column) for column in range(min(length, MOST_PARAMETERS))], length

    searched = []
    for column, (name, table) in enumerate(space.items()):
        try:
            definition = parameter_from(name, table)
        except UsageError as error:
            raise UsageError(f"{path} is damaged: {error}") from None
        varies = len(definition.values) > 1 if isinstance(definition, Choice) else definition.low < definition.high
        if varies:
            searched.append(SearchedParameter(name, column, definition))
    return searched[:MOST_PARAMETERS], len(searched)
