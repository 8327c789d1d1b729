"""The diagnostics of one run."""

from dataclasses import dataclass
from typing import Any, Literal

from es_engine.experiments.plots import canvas
from es_engine.experiments.plots.records import Record
from es_engine.experiments.plots.series import Progress, marker
from es_engine.experiments.tables import setting_text


@dataclass(frozen=True)
class Panel:
    """It is drawn for a run that has any of its lines. A generation without the metric is passed over."""

    title: str
    lines: dict[str, str]  # the legend's word for each metric
    band: tuple[str, str] | None = None  # the metrics of its lower and upper edge
    scale: Literal["plain", "size", "count"] = "plain"  # the last two start at zero, or are logarithmic if wide
    if_zero: bool = True  # whether it is drawn when every value is zero


PANELS = (
    Panel("Return", {"eval_return": "evaluation", "return_mean": "training"}),
    Panel("Spread of training returns", {"return_mean": "mean"}, band=("return_min", "return_max")),
    Panel("The critic's discounted return", {"critic_prediction": "predicted", "critic_return": "obtained"}),
    Panel("Error of the critic", {"critic_error": "error"}, scale="size"),
    Panel("Sigma", {"sigma": "sigma"}, scale="size"),
    Panel("Size of the update", {"update_size": "update"}, scale="size"),
    Panel("Steps an episode", {"length_mean": "mean"}, scale="size"),
    Panel("Steps a second", {"steps_per_second": "throughput"}, scale="count"),
    Panel("Failed episodes", {"failed_episodes": "training"}, scale="size", if_zero=False),
)
_LEGEND_ROOM = 0.12  # of a panel's height, above the data
_WIDE = 100  # the ratio of the largest value to the smallest beyond which a size gets a logarithmic axis


def draw_sheet(record: Record, x: str) -> Any:
    shown = [panel for panel in PANELS if any(_has(record, panel, name) for name in panel.lines)] or [PANELS[0]]
    figure, panels = canvas.panels(len(shown))
    progress = Progress(x, [record])
    for axes, panel in zip(panels, shown, strict=True):
        _draw_panel(axes, panel, record, progress)
    words = [setting_text(record.settings[key]) for key in ("env", "algorithm", "policy") if key in record.settings]
    figure.suptitle(f"{', '.join(words)}, seed {record.settings['seed']}")
    return figure


def _has(record: Record, panel: Panel, name: str) -> bool:
    return name in record.columns and (panel.if_zero or bool(record.series("generation", name)[1].any()))


def _draw_panel(axes: Any, panel: Panel, record: Record, progress: Progress) -> None:
    for index, (name, word) in enumerate(panel.lines.items()):
        if name in record.columns:
            xs, ys = progress.series(record, name)
            axes.plot(xs, ys, label=word, color=canvas.COLOURS[index], linewidth=1, zorder=9 - index, **marker(xs))
    if panel.band and all(name in record.columns for name in panel.band):
        (xs, low), (_, high) = (progress.series(record, name) for name in panel.band)
        axes.fill_between(xs, low, high, label="worst to best", color=canvas.COLOURS[0], alpha=0.2, linewidth=0)
    if panel.scale != "plain":
        least, most = axes.dataLim.intervaly
        if panel.scale == "size" and 0 < _WIDE * least < most:
            axes.set_yscale("log")
        elif least >= 0:
            axes.set_ylim(0, 1.08 * most or 1)
    if (len(panel.lines) > 1 or panel.band) and axes.lines:
        scale = axes.yaxis.get_transform()
        bottom, top = scale.transform(axes.get_ylim())
        axes.set_ylim(scale.inverted().transform([bottom, top + _LEGEND_ROOM * (top - bottom)]))
        axes.legend(loc="upper center", ncols=3, fontsize=7.5, handlelength=1.4, borderaxespad=0)
    axes.set_title(panel.title)
    progress.label(axes)
    canvas.number_ticks(axes.yaxis, counts=panel.scale == "count")
