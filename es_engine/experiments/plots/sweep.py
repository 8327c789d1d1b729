"""The figure of a sweep: the return against the argument's value, and a panel for each key of the steps' info."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from es_engine.arrays import Array
from es_engine.experiments.plots import figures
from es_engine.experiments.plots.diagnostics import info_panel
from es_engine.experiments.sweep import SweepReport
from es_engine.rollouts.step_info import names_in


def plot_sweep(report: SweepReport, path: Path) -> None:
    """Draw the figure and save it. Values that are not all finite numbers are spaced evenly, in the order given."""
    values = report.sweep.values
    are_numbers = all(type(value) in (int, float) and math.isfinite(value) for value in values)
    positions = np.array(values if are_numbers else range(len(values)), np.float64)
    order = np.argsort(positions, kind="stable")
    xs = positions[order]
    results = [report.reports[index].tree() for index in order]
    panels = [info_panel(name) for name in names_in(results[0])]
    style = {"marker": "o", "markersize": 3, "linestyle": "-" if are_numbers else "none"}

    with figures.styled():
        figure, all_axes = figures.new_figure(1 + len(panels))
        return_axes, *info_axes = all_axes
        means = _column(results, "return_mean")
        stds = _column(results, "return_std")
        return_axes.errorbar(xs, means, stds, color=figures.BLUE, elinewidth=0.6, **style)
        return_axes.set_ylabel("Return, mean ± std")
        for axes, panel in zip(info_axes, panels, strict=True):
            for colour, (metric, label) in zip(figures.COLOURS, panel.lines.items(), strict=False):
                axes.plot(xs, _column(results, metric), color=colour, label=label, **style)
            axes.set_ylabel(panel.title)
            axes.legend(fontsize=7.5)
        for axes in all_axes:
            axes.set_xlabel(report.sweep.key)
            figures.number_ticks(axes.yaxis)
            if are_numbers:
                figures.number_ticks(axes.xaxis)
            else:
                axes.set_xticks(xs, report.labels)
                axes.set_xlim(-0.5, len(xs) - 0.5)
        figure.suptitle(report.title, wrap=True)
        figures.save(figure, path)


def _column(results: list[dict[str, Any]], metric: str) -> Array:
    """None becomes NaN, which leaves a gap."""
    return np.array([result[metric] for result in results], np.float64)
