"""`es.plot`: from run folders to a figure and a table."""

import os
import warnings
from pathlib import Path
from typing import Any, TypeVar

from es_engine.errors import UsageError, unknown
from es_engine.experiments.comparison import comparison_table
from es_engine.experiments.plots import figures
from es_engine.experiments.plots.curves import RETURN_LABELS, draw_curves
from es_engine.experiments.plots.diagnostics import draw_diagnostics
from es_engine.experiments.plots.search_curves import draw_search_curves
from es_engine.experiments.plots.search_sheet import SearchSheet
from es_engine.experiments.plots.x_axis import x_metric_named
from es_engine.experiments.run_logs import FolderLog, RunLog, RunPaths, holds_search, load_logs, load_run_log
from es_engine.experiments.search_logs import SearchLog, load_search_log, search_table
from es_engine.experiments.seed_groups import all_groups, group_runs
from es_engine.rollouts.step_info import LAST_PREFIX, MEAN_PREFIX, names_in
from es_engine.training.display import say

_Log = TypeVar("_Log", bound=FolderLog)


def plot(
    runs: RunPaths,
    out: str | os.PathLike[str] | None = None,
    *,
    x: str = "steps",
    y: str | None = None,
    quiet: bool = False,
) -> Any:
    """Draw the runs in or below some folders, print their final returns, and return the Matplotlib figure.

    Several runs give learning curves. One run gives panels of diagnostics, unless `y` names a metric.
    `x` is "steps", "generations" or "time". The figure is saved if `out` names a file.

    A search of `minimize` gives its values, failures and parameters, and several give their best values so far.
    Their steps are evaluations.
    """
    path = None if out is None else figures.figure_path(out)
    if not isinstance(y, str | None):
        raise UsageError(f"y must be the name of one metric, such as 'return_mean', got {y!r:.80}")

    logs = load_logs(runs, _load_log)
    trainings = [log for log in logs if isinstance(log, RunLog)]
    searches = [log for log in logs if isinstance(log, SearchLog)]
    if trainings:
        for search in searches:
            reason = f"{search.folder} holds a search of es.minimize, which cannot share a figure with training runs"
            warnings.warn(f"{reason}. It is left out; plot it on its own", RuntimeWarning, stacklevel=2)

    with figures.styled():
        figure, table = _draw_trainings(trainings, x, y) if trainings else _draw_searches(searches, x, y)
        if path is not None:
            figures.save(figure, path)
    if table and not quiet:
        say(table)
    return figure


def _load_log(folder: Path) -> FolderLog:
    return load_search_log(folder) if holds_search(folder) else load_run_log(folder)


def _draw_searches(searches: list[SearchLog], x: str, y: str | None) -> tuple[Any, str]:
    """The figure and the table."""
    x_metric = x_metric_named(x, of_search=True)
    if y:
        figure = draw_search_curves(_runs_with_metric(searches, y), x_metric, y)
    elif len(searches) == 1:
        figure = SearchSheet(searches[0], x_metric).draw()
    else:
        figure = draw_search_curves(searches, x_metric, None)
    return figure, search_table(searches)


def _draw_trainings(logs: list[RunLog], x: str, y: str | None) -> tuple[Any, str]:
    """The figure and the table, which may be empty."""
    x_metric = x_metric_named(x)
    metric = y or default_metric(logs)
    shows_diagnostics = len(logs) == 1 and y is None
    if shows_diagnostics and metric not in logs[0].columns:
        groups_by_env = {}  # a run without returns still has diagnostics, but it gets no table
    else:
        groups_by_env = group_runs(_runs_with_metric(logs, metric))

    table = comparison_table(groups_by_env, metric) if groups_by_env else ""
    if shows_diagnostics:
        return draw_diagnostics(logs[0], x_metric), table
    return draw_curves(groups_by_env, x_metric, metric), table


def default_metric(runs: list[RunLog]) -> str:
    """Evaluation returns if every group has them, or else training returns. One figure never mixes the two."""
    if any(run.settings.get("eval_every") == 0 for run in runs):
        return "return_mean"
    for group in all_groups(group_runs(runs)):
        if not any("eval_return" in run.columns for run in group.runs):
            return "return_mean"
    return "eval_return"


def _runs_with_metric(runs: list[_Log], metric: str) -> list[_Log]:
    """A run that lacks the metric is left out with a warning. It is an error if all runs lack it."""
    kept = [run for run in runs if metric in run.columns]
    if not kept and metric in RETURN_LABELS:
        raise UsageError(f"no run has any {metric} yet, {runs[0].folder} among them; choose another metric as y")
    if not kept:
        metrics = [name for run in runs for name in run.columns]
        if metric.startswith((MEAN_PREFIX, LAST_PREFIX)) and not names_in(metrics):
            advice = "it needs --info and an evaluation, for which a short run also needs --eval-every"
            raise UsageError(f"no run has any {metric} yet, {runs[0].folder} among them; {advice}")
        raise unknown("metric", metric, metrics)
    for run in runs:
        if metric not in run.columns:
            warnings.warn(f"{run.folder} has no {metric} so far. It is left out", RuntimeWarning, stacklevel=4)
    return kept
