"""`plot`: from run folders to a figure and a table."""

import os
import statistics
import warnings
from typing import Any

from es_engine.errors import UsageError, unknown
from es_engine.experiments.plots import canvas
from es_engine.experiments.plots.curves import NAMES, draw_curves
from es_engine.experiments.plots.groups import Group, group_records
from es_engine.experiments.plots.records import Paths, Record, load_records
from es_engine.experiments.plots.series import progress_column
from es_engine.experiments.plots.sheet import draw_sheet
from es_engine.experiments.scores import median_interval
from es_engine.experiments.tables import text_table
from es_engine.quantities import clock, counted
from es_engine.training.display import return_text, say, short_count


def plot(
    runs: Paths,
    out: str | os.PathLike[str] | None = None,
    *,
    x: str = "steps",
    y: str | None = None,
    quiet: bool = False,
) -> Any:
    """Draw the runs in or below some folders, print their final returns, and return the Matplotlib figure.

    Several runs give learning curves, and one gives a sheet of diagnostics unless `y` names a metric.
    `x` is "steps", "generations" or "time". The figure is saved if `out` names a file.
    """
    path = None if out is None else canvas.picture_path(out)
    progress_column(x)
    if not isinstance(y, str | None):
        raise UsageError(f"y must be the name of one metric, such as 'return_mean', got {y!r:.80}")
    records = load_records(runs)
    sheet, metric = len(records) == 1 and y is None, y or _default_metric(records)
    by_env = {} if sheet and metric not in records[0].columns else group_records(_having(records, metric))
    with canvas.styled():
        figure = draw_sheet(records[0], x) if sheet else draw_curves(by_env, x, metric)
        if path is not None:
            canvas.save(figure, path)
    if by_env and not quiet:
        say(_table(by_env, metric))
    return figure


def _default_metric(records: list[Record]) -> str:
    """Evaluation and training returns differ in kind, so a figure has only one of them: one that every group has."""
    groups = [group for each in group_records(records).values() for group in each]
    evaluated = all(any("eval_return" in record.columns for record in group.records) for group in groups)
    comparable = all(record.settings.get("eval_every") != 0 for record in records)
    return "eval_return" if evaluated and comparable else "return_mean"


def _having(records: list[Record], metric: str) -> list[Record]:
    kept = [record for record in records if metric in record.columns]
    if not kept and metric in NAMES:
        raise UsageError(f"no run has any {metric} yet, {records[0].folder} among them; choose another metric as y")
    if not kept:
        raise unknown("metric", metric, {name: None for record in records for name in record.columns})
    for record in records:
        if metric not in record.columns:
            warnings.warn(f"{record.folder} has no {metric} so far. It is left out", RuntimeWarning, stacklevel=3)
    return kept


def _table(by_env: dict[str, list[Group]], metric: str) -> str:
    records = [record for groups in by_env.values() for group in groups for record in group.records]
    simd = [record for record in records if record.settings["physics"] == "simd"]
    # Evaluations in the SIMD simulator do not count. Then all runs give their closing returns, so that they compare.
    closing = {record: record.closing_return() for record in records} if simd and metric == "eval_return" else {}
    rows = []
    for env, groups in by_env.items():
        for group in groups:
            finals = [_final(record, metric, closing.get(record)) for record in group.records]
            low, high, confidence = median_interval(finals)
            interval = f"{return_text(low)} to {return_text(high)} ({min(confidence, 0.99):.0%})"
            steps, seconds = (
                statistics.median(record.columns[name][-1] for record in group.records)
                for name in ("timesteps", "wall_time")
            )
            figures = [return_text(statistics.median(finals)), interval if len(finals) > 1 else "needs more seeds"]
            rows.append([env, group.label, str(len(finals)), *figures, short_count(steps), clock(seconds)])
    header = ["environment", "settings", "seeds", f"final {metric}", "interval (confidence)", "steps", "time"]
    lines = [text_table(header, rows, left=(0, 1))]
    if closing:
        lines.append("A run's final return is that of its best policy, in Gymnasium.")
    unconfirmed = [record for record in simd if closing.get(record) is None]
    if unconfirmed:
        lines.append(f"The figure of {counted(len(unconfirmed), 'run')} is from the SIMD simulator, not Gymnasium.")
    return "\n".join(lines)


def _final(record: Record, metric: str, closing_return: float | None) -> float:
    return record.final(metric) if closing_return is None else closing_return
