"""Searches of `minimize` in one panel: a curve for each, of its best value so far or of a metric."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from es_engine.experiments.plots import figures
from es_engine.experiments.plots.value_axis import fit_value_axis, is_on_scale
from es_engine.experiments.plots.x_axis import XAxis
from es_engine.experiments.search_logs import SearchLog
from es_engine.experiments.tables import setting_text


def draw_search_curves(searches: Sequence[SearchLog], x_metric: str, y_metric: str | None) -> Any:
    """Return the figure. Without `y_metric`, it shows the best values."""
    figure, (axes,) = figures.new_figure(1)
    x_axis = XAxis(x_metric, searches)
    if y_metric is None:
        values = [search.best_so_far(x_metric)[1] for search in searches]
    else:
        values = [search.values(y_metric) for search in searches]
    fit_value_axis(axes, np.concatenate(values))

    legend = {}
    for search, label, colour in zip(searches, _labels(searches), figures.colours(len(searches)), strict=True):
        if y_metric is not None:
            xs, ys = x_axis.curve(search, y_metric)
            (line,) = axes.plot(xs, ys, color=colour, **figures.marker_style(xs))
        else:
            line = draw_best_so_far(axes, search, x_axis, colour)
            if search.best_value is None or not is_on_scale(np.array(search.best_value)):
                label += f" ({outcome_text(search)})"
        legend[label] = line
    axes.set_ylabel(y_metric or "Best value so far")
    x_axis.apply_to(axes)
    figures.legend_below(figure, legend)
    return figure


def draw_best_so_far(axes: Any, search: SearchLog, x_axis: XAxis, colour: Any) -> Any:
    """Draw the steps, up to a dot where the search has come to. Return the line."""
    xs, values = search.best_so_far(x_axis.metric)
    if len(xs):
        xs = np.append(xs, search.end(x_axis.metric))
        values = np.append(values, values[-1])
    values = np.where(is_on_scale(values), values, np.nan)
    last_point = {"marker": "o", "markersize": 2.5, "markevery": slice(-1, None)}
    (line,) = axes.plot(x_axis.scaled(xs), values, color=colour, drawstyle="steps-post", zorder=3, **last_point)
    return line


def outcome_text(search: SearchLog) -> str:
    """The best value, or why there is none."""
    if search.best_value is not None:
        return f"best value {search.best_value:.6g}"
    if search.failures == search.evaluations:
        return "every evaluation failed"
    return "no feasible point" if len(search.calls) else "no finite, feasible value"


def _labels(searches: Sequence[SearchLog]) -> list[str]:
    """The folders, without the part that they share. They stay whole if short names would look the same."""
    folders = [os.path.abspath(search.folder) for search in searches]
    shared = os.path.commonpath([os.path.dirname(folder) for folder in folders])
    names = [os.path.relpath(folder, shared) for folder in folders]
    short_names = [setting_text(name) for name in names]
    return short_names if len(set(short_names)) == len(names) else names
