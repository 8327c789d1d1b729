"""`es.plot`: from run folders to a figure and a table."""

import os
import warnings
from typing import Any

from es_engine.errors import UsageError, unknown
from es_engine.experiments.comparison import comparison_table
from es_engine.experiments.plots import figures
from es_engine.experiments.plots.curves import RETURN_LABELS, draw_curves
from es_engine.experiments.plots.diagnostics import draw_diagnostics
from es_engine.experiments.plots.x_axis import x_metric_named
from es_engine.experiments.run_logs import RunLog, RunPaths, load_run_logs
from es_engine.experiments.seed_groups import all_groups, group_runs
from es_engine.rollouts.step_info import LAST_PREFIX, MEAN_PREFIX, names_in
from es_engine.training.display import say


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
    """
    path = None if out is None else figures.figure_path(out)
    x_metric = x_metric_named(x)
    if not isinstance(y, str | None):
        raise UsageError(f"y must be the name of one metric, such as 'return_mean', got {y!r:.80}")

    logs = load_run_logs(runs)
    metric = y or default_metric(logs)
    shows_diagnostics = len(logs) == 1 and y is None
    if shows_diagnostics and metric not in logs[0].columns:
        groups_by_env = {}  # a run without returns still has diagnostics, but it gets no table
    else:
        groups_by_env = group_runs(_runs_with_metric(logs, metric))

    with figures.styled():
        if shows_diagnostics:
            figure = draw_diagnostics(logs[0], x_metric)
        else:
            figure = draw_curves(groups_by_env, x_metric, metric)
        if path is not None:
            figures.save(figure, path)
    if groups_by_env and not quiet:
        say(comparison_table(groups_by_env, metric))
    return figure


def default_metric(runs: list[RunLog]) -> str:
    """Evaluation returns if every group has them, or else training returns. One figure never mixes the two."""
    if any(run.settings.get("eval_every") == 0 for run in runs):
        return "return_mean"
    for group in all_groups(group_runs(runs)):
        if not any("eval_return" in run.columns for run in group.runs):
            return "return_mean"
    return "eval_return"


def _runs_with_metric(runs: list[RunLog], metric: str) -> list[RunLog]:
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
            warnings.warn(f"{run.folder} has no {metric} so far. It is left out", RuntimeWarning, stacklevel=3)
    return kept
