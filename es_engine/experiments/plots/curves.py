"""Learning curves: a panel for each environment, and a median with a band for each group of seeds."""

from typing import Any

import numpy as np

from es_engine.arrays import Array
from es_engine.experiments.plots import figures
from es_engine.experiments.plots.x_axis import XAxis
from es_engine.experiments.seed_groups import GroupsByEnv, SeedGroup, all_groups, runs_of
from es_engine.experiments.tables import setting_text

RETURN_LABELS = {"eval_return": "Evaluation return", "return_mean": "Training return"}
_MOST_POINTS = 100
_LONG_SEED = 1.05  # a seed that is this many times as long as the median goes on as a thin line


def draw_curves(groups_by_env: GroupsByEnv, x_metric: str, y_metric: str) -> Any:
    """Return the figure."""
    groups = all_groups(groups_by_env)
    colours = _colours_by_label(groups)
    figure, panels = figures.new_figure(len(groups_by_env))
    legend = {}
    unfinished = []
    for axes, (env, env_groups) in zip(panels, groups_by_env.items(), strict=True):
        x_axis = XAxis(x_metric, runs_of(env_groups))
        for group in env_groups:
            line = _draw_group(axes, group, x_axis, y_metric, colours[group.label], whole_seeds=len(env_groups) == 1)
            legend[_with_seed_count(group.label, groups)] = line
            unfinished += _mark_unfinished(axes, group, x_axis, y_metric, colours[group.label])
        axes.set_title(setting_text(env))
        if axes.get_subplotspec().is_first_col():
            axes.set_ylabel(RETURN_LABELS.get(y_metric, y_metric))
        x_axis.apply_to(axes)
        figures.number_ticks(axes.yaxis)

    if unfinished:
        legend["end of an unfinished run"] = unfinished[0]
    has_bands = any(len(group.runs) > 1 for group in groups)
    title = "Median and interquartile range over seeds" if has_bands else None
    figures.legend_below(figure, legend, title)
    return figure


def _colours_by_label(groups: list[SeedGroup]) -> dict[str, Any]:
    """A label has the same colour in every panel."""
    labels = list(dict.fromkeys(group.label for group in groups))
    return dict(zip(labels, figures.colours(len(labels)), strict=True))


def _with_seed_count(label: str, groups: list[SeedGroup]) -> str:
    """Such as `ars (3 to 5 seeds)`. Each panel may have a group with this label, and their sizes may differ."""
    counts = [len(group.runs) for group in groups if group.label == label]
    fewest, most = min(counts), max(counts)
    if most == 1:
        return label
    if fewest == most:
        return f"{label} ({most} seeds)"
    return f"{label} ({fewest} to {most} seeds)"


def _draw_group(axes: Any, group: SeedGroup, x_axis: XAxis, y_metric: str, colour: Any, whole_seeds: bool) -> Any:
    """Draw the median, its band and thin lines for the seeds. Return the median's line, for the legend.

    Without `whole_seeds`, a thin line shows only the part of a seed that lies beyond the end of the median.
    """
    curves = [x_axis.curve(run, y_metric, _MOST_POINTS) for run in group.runs]
    if len(curves) == 1:
        xs, ys = curves[0]
        return _draw_line(axes, xs, ys, colour)

    seed_xs = [xs for xs, _ in curves]
    end = _end_of_median(seed_xs, [run.ended_at_target(y_metric) for run in group.runs])
    grid = _common_grid(seed_xs, end)
    for xs, ys in curves:
        first = 0 if whole_seeds or len(grid) == 0 else _first_point_beyond(xs, end)
        axes.plot(xs[first:], ys[first:], color=colour, linewidth=0.5, alpha=0.45, **figures.marker_style(xs))

    on_grid = [np.interp(grid, xs, ys) for xs, ys in curves]  # beyond its end, a seed keeps its last value
    low, median, high = np.percentile(on_grid, [25, 50, 75], axis=0)
    axes.fill_between(grid, low, high, color=colour, alpha=0.2, linewidth=0)
    return _draw_line(axes, grid, median, colour)


def _mark_unfinished(axes: Any, group: SeedGroup, x_axis: XAxis, y_metric: str, colour: Any) -> list[Any]:
    """Draw a cross where each unfinished run has come to, and return the crosses."""
    crosses = []
    for run in group.runs:
        if not run.is_finished:
            xs, ys = x_axis.curve(run, y_metric, _MOST_POINTS)
            crosses += axes.plot(xs[-1:], ys[-1:], color=colour, marker="x", linestyle="none")
    return crosses


def _draw_line(axes: Any, xs: Array, ys: Array, colour: Any) -> Any:
    (line,) = axes.plot(xs, ys, color=colour, **figures.marker_style(xs))
    return line


def _end_of_median(seed_xs: list[Array], reached_target: list[bool]) -> float:
    """The median ends with the shortest seed, because it would jump where a seed drops out.

    A seed that stopped at its target does not end it. Otherwise the best seed would cut off all the others.
    """
    ends = [float(xs[-1]) for xs in seed_xs]
    ends_below_target = [end for end, reached in zip(ends, reached_target, strict=True) if not reached]
    return min(ends_below_target, default=max(ends))


def _common_grid(seed_xs: list[Array], end: float) -> Array:
    """The x values of the median, from where every seed has begun. There are none if the seeds do not overlap."""
    start = max(xs[0] for xs in seed_xs)
    all_xs = np.unique(np.concatenate(seed_xs))
    grid: Array = all_xs[(start <= all_xs) & (all_xs <= end)]
    if len(grid) > _MOST_POINTS:
        grid = np.linspace(start, end, _MOST_POINTS)
    return grid


def _first_point_beyond(xs: Array, end: float) -> int:
    """The index from which a seed goes on after `end`. It is `len(xs)` if the rest is too short to be worth a line."""
    if xs[-1] > _LONG_SEED * end:
        return int(np.searchsorted(xs, end))
    return len(xs)
