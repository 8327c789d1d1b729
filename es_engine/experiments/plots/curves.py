"""Learning curves: a panel for each environment, and a median with a band for each group of seeds."""

from typing import Any

import numpy as np

from es_engine.experiments.plots import canvas
from es_engine.experiments.plots.groups import Group
from es_engine.experiments.plots.series import Progress, marker
from es_engine.experiments.tables import setting_text

NAMES = {"eval_return": "Evaluation return", "return_mean": "Training return"}
_POINTS = 100
_OVERHANG = 1.05  # a seed that goes this much further than the median is drawn by itself from there


def draw_curves(by_env: dict[str, list[Group]], x: str, y: str) -> Any:
    groups = [group for each in by_env.values() for group in each]
    colours = _colours(list(dict.fromkeys(group.label for group in groups)))
    figure, panels = canvas.panels(len(by_env))
    entries = {}
    for axes, (env, members) in zip(panels, by_env.items(), strict=True):
        progress = Progress(x, [record for group in members for record in group.records])
        for group in members:
            line = _draw_group(axes, group, progress, y, colours[group.label], alone=len(members) == 1)
            sizes = {len(other.records) for other in groups if other.label == group.label}
            seeds = f"{min(sizes)} to " * (len(sizes) > 1) + f"{max(sizes)} seeds"
            entries[f"{group.label} ({seeds})" if max(sizes) > 1 else group.label] = line
        axes.set_title(setting_text(env))
        if axes.get_subplotspec().is_first_col():
            axes.set_ylabel(NAMES.get(y, y))
        progress.label(axes)
        canvas.number_ticks(axes.yaxis)
    banded = any(len(group.records) > 1 for group in groups)
    canvas.legend_below(figure, entries, "Median and interquartile range over seeds" if banded else None)
    return figure


def _draw_group(axes: Any, group: Group, progress: Progress, y: str, colour: Any, alone: bool) -> Any:
    """Return the line for the legend. The median covers only what every seed has, so it never jumps where one ends."""
    series = [progress.series(record, y, _POINTS) for record in group.records]
    if len(series) == 1:
        return axes.plot(*series[0], color=colour, **marker(series[0][0]))[0]
    first, last = max(xs[0] for xs, _ in series), max(xs[-1] for xs, _ in series)
    ends = [xs[-1] for record, (xs, _) in zip(group.records, series, strict=True) if not record.ended_at_target(y)]
    end = min(ends, default=last)
    grid = np.unique(np.concatenate([xs[(first <= xs) & (xs <= end)] for xs, _ in series]))
    if len(grid) > _POINTS:
        grid = np.linspace(first, end, _POINTS)
    for xs, ys in series:
        start = 0 if alone or not len(grid) else np.searchsorted(xs, end) if xs[-1] > _OVERHANG * end else len(xs)
        axes.plot(xs[start:], ys[start:], color=colour, linewidth=0.5, alpha=0.45, **marker(xs))
    low, median, high = np.percentile([np.interp(grid, xs, ys) for xs, ys in series], [25, 50, 75], axis=0)
    axes.fill_between(grid, low, high, color=colour, alpha=0.2, linewidth=0)
    return axes.plot(grid, median, color=colour, **marker(grid))[0]


def _colours(labels: list[str]) -> dict[str, Any]:
    """A label has the same colour in every panel."""
    if len(labels) <= len(canvas.COLOURS):
        return dict(zip(labels, canvas.COLOURS, strict=False))
    from matplotlib import colormaps

    return dict(zip(labels, colormaps["turbo"](np.linspace(0.03, 0.97, len(labels))), strict=True))
