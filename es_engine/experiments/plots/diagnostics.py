"""The figure for a single run: a panel for each thing that shows how its training goes."""

from dataclasses import dataclass
from typing import Any, Literal

from es_engine.experiments.plots import figures
from es_engine.experiments.plots.x_axis import XAxis
from es_engine.experiments.run_logs import RunLog
from es_engine.experiments.tables import setting_text
from es_engine.rollouts.step_info import LAST_PREFIX, MEAN_PREFIX, names_in


@dataclass(frozen=True)
class DiagnosticPanel:
    """What one panel shows. A run gets the panel if it has any of the metrics in `lines`.

    The vertical axis of a `size` starts at zero, or is logarithmic if the values vary widely. That of a `count`
    starts at zero, and has ticks such as 250k. A `plain` one just fits the data.
    """

    title: str
    lines: dict[str, str]  # the label in the legend, by metric
    band: tuple[str, str] | None = None  # the metrics of its lower and upper edge
    scale: Literal["plain", "size", "count"] = "plain"
    hide_if_zero: bool = False


_RETURN_PANEL = DiagnosticPanel("Return", {"eval_return": "evaluation", "return_mean": "training"})
PANELS = (
    _RETURN_PANEL,
    DiagnosticPanel("Spread of training returns", {"return_mean": "mean"}, band=("return_min", "return_max")),
    DiagnosticPanel("The critic's discounted return", {"critic_prediction": "predicted", "critic_return": "obtained"}),
    DiagnosticPanel("Error of the critic", {"critic_error": "error"}, scale="size"),
    DiagnosticPanel("Sigma", {"sigma": "sigma"}, scale="size"),
    DiagnosticPanel("Size of the update", {"update_size": "update"}, scale="size"),
    DiagnosticPanel("Steps an episode", {"length_mean": "mean"}, scale="size"),
    DiagnosticPanel("Steps a second", {"steps_per_second": "throughput"}, scale="count"),
    DiagnosticPanel("Failed episodes", {"failed_episodes": "training"}, scale="size", hide_if_zero=True),
)
_TOP_MARGIN = 1.08
_TOP_LINE_ZORDER = 9  # a panel's first line is drawn over its others


def draw_diagnostics(run: RunLog, x_metric: str) -> Any:
    """Return the figure."""
    panels = [panel for panel in PANELS if _has_data(run, panel)]
    if not panels:
        panels = [_RETURN_PANEL]
    panels += [info_panel(name) for name in names_in(run.columns)]
    figure, all_axes = figures.new_figure(len(panels))
    x_axis = XAxis(x_metric, [run])
    for axes, panel in zip(all_axes, panels, strict=True):
        _draw_panel(axes, panel, run, x_axis)
    words = [setting_text(run.settings[key]) for key in ("env", "algorithm", "policy") if key in run.settings]
    figure.suptitle(f"{', '.join(words)}, seed {run.settings['seed']}")
    return figure


def info_panel(name: str) -> DiagnosticPanel:
    """The panel for a key of the steps' info."""
    lines = {MEAN_PREFIX + name: "mean over steps", LAST_PREFIX + name: "last value"}
    return DiagnosticPanel(setting_text(name), lines)


def _has_data(run: RunLog, panel: DiagnosticPanel) -> bool:
    metrics = [metric for metric in panel.lines if metric in run.columns]
    if panel.hide_if_zero:
        return any(run.values(metric).any() for metric in metrics)
    return bool(metrics)


def _draw_panel(axes: Any, panel: DiagnosticPanel, run: RunLog, x_axis: XAxis) -> None:
    for index, (metric, label) in enumerate(panel.lines.items()):
        if metric in run.columns:
            xs, ys = x_axis.curve(run, metric)
            style = {"color": figures.COLOURS[index], "linewidth": 1, "zorder": _TOP_LINE_ZORDER - index}
            axes.plot(xs, ys, label=label, **style, **figures.marker_style(xs))
    if panel.band and all(metric in run.columns for metric in panel.band):
        low_metric, high_metric = panel.band
        xs, low = x_axis.curve(run, low_metric)
        _, high = x_axis.curve(run, high_metric)
        axes.fill_between(xs, low, high, label="worst to best", color=figures.BLUE, alpha=0.2, linewidth=0)

    _set_y_scale(axes, panel)
    needs_legend = len(panel.lines) > 1 or panel.band is not None
    if needs_legend and axes.lines:
        figures.legend_above_data(axes)
    axes.set_title(panel.title)
    x_axis.apply_to(axes)
    figures.number_ticks(axes.yaxis, counts=panel.scale == "count")


def _set_y_scale(axes: Any, panel: DiagnosticPanel) -> None:
    if panel.scale == "plain":
        return
    low, high = axes.dataLim.intervaly
    if panel.scale == "size" and low > 0 and high > figures.LOG_SCALE_RATIO * low:
        axes.set_yscale("log")
    elif low >= 0:
        top = _TOP_MARGIN * high
        axes.set_ylim(0, top or 1)
