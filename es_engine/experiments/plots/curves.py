"""Learning curves: a panel for each environment, and a median with a band for each group of seeds."""

from typing import Any

import numpy as np

from es_engine.experiments.plots import canvas
from es_engine.experiments.plots.groups import Group
from es_engine.experiments.plots.series import MOST_POINTS, Progress, marker
from es_engine.experiments.tables import setting_text

NAMES = {"eval_return": "Evaluation return", "return_mean": "Training return"}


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
    """Return the line for the legend. Where some seeds have no data, the median of the others is dotted."""
    series = [progress.series(record, y) for record in group.records]
    if len(series) == 1:
        return axes.plot(*series[0], color=colour, **marker(series[0][0]))[0]
    grid = np.unique(np.concatenate([xs for xs, _ in series]))
    if len(grid) > MOST_POINTS:
        grid = np.union1d(np.linspace(grid[0], grid[-1], MOST_POINTS), [xs[end] for xs, _ in series for end in (0, -1)])
    values = np.array(
        [
            np.interp(grid, xs, ys, left=np.nan, right=ys[-1] if record.ended_at_target(y) else np.nan)
            for record, (xs, ys) in zip(group.records, series, strict=True)
        ]
    )
    known = np.isfinite(values)
    low, median, high = np.full((3, len(grid)), np.nan)
    some, every = known.any(axis=0), known.all(axis=0)
    low[some], median[some], high[some] = np.nanpercentile(values[:, some], [25, 50, 75], axis=0)
    for xs, ys in series if alone else []:
        axes.plot(xs, ys, color=colour, linewidth=0.5, alpha=0.35)
    axes.fill_between(grid, low, high, where=every, color=colour, alpha=0.2, linewidth=0)
    if not every.all():
        axes.plot(grid, median, color=colour, linestyle=":", linewidth=1, **marker(grid))
    return axes.plot(grid, np.where(every, median, np.nan), color=colour, **marker(grid))[0]


def _colours(labels: list[str]) -> dict[str, Any]:
    """A label has the same colour in every panel."""
    if len(labels) <= len(canvas.COLOURS):
        return dict(zip(labels, canvas.COLOURS, strict=False))
    from matplotlib import colormaps

    return dict(zip(labels, colormaps["turbo"](np.linspace(0.03, 0.97, len(labels))), strict=True))
