"""The figure for a single search of `minimize`: its values, its failures, and a panel for each parameter."""

import math
from typing import Any

import numpy as np

from es_engine.arrays import Array
from es_engine.experiments.plots import figures
from es_engine.experiments.plots.search_curves import draw_best_so_far, outcome_text
from es_engine.experiments.plots.value_axis import fit_value_axis, is_on_scale
from es_engine.experiments.plots.x_axis import XAxis
from es_engine.experiments.search_logs import SearchLog
from es_engine.experiments.tables import setting_text
from es_engine.optimizers.parameters import Choice, Integer, Parameter
from es_engine.search.calls import CallStatus

_MOST_POINTS = 10_000  # in a panel, roughly
_FEWEST_POINTS = 200  # of each kind in a sample, so that rare failures still show
_MOST_CHOICE_TICKS = 12
_LONGEST_TICK = 20  # characters
_CHOICE_SPREAD = 0.25  # Points scatter this far around their choice, so that they do not hide each other.
_DOT_STYLE = {"color": figures.BLUE, "marker": "o", "markersize": 2.4, "markeredgewidth": 0}
_POINT_STYLES: dict[str, dict[str, Any]] = {
    "evaluation": _DOT_STYLE,
    "feasible": _DOT_STYLE,
    "infeasible": {"color": figures.ORANGE, "marker": "s", "markersize": 2.4, "markeredgewidth": 0},
    "failed": {"color": figures.RED, "marker": "x", "markersize": 3, "markeredgewidth": 0.6, "alpha": 0.9},
}
_BEST_STYLE = {"color": "black", "marker": "*", "markersize": 9, "markeredgecolor": "white", "markeredgewidth": 0.5}
_FAILURE_COLOURS = {
    CallStatus.ERROR: figures.RED,
    CallStatus.CRASH: "black",
    CallStatus.TIMEOUT: figures.PINK,
    CallStatus.NO_NUMBER: figures.GREY,
}


class SearchSheet:
    """Draws the panels of one search, which share a horizontal axis and a legend."""

    def __init__(self, search: SearchLog, x_metric: str) -> None:
        self._search = search
        self._x_axis = XAxis(x_metric, [search])
        self._xs = self._x_axis.scaled(search.positions(x_metric))
        self._legend: dict[str, Any] = {}
        self._is_thinned = False
        calls = search.calls
        good_kind = "feasible" if calls.is_infeasible.any() else "evaluation"
        self._kinds = {good_kind: calls.is_feasible, "infeasible": calls.is_infeasible, "failed": calls.is_failed}

    def draw(self) -> Any:
        """Return the figure."""
        search = self._search
        parameters = search.parameters if np.isfinite(search.calls.parameters).any() else []
        figure, panels = figures.new_figure(2 + len(parameters), wide_first=True)
        value_axes, failure_axes, *parameter_axes = panels
        self._draw_values(value_axes)
        self._draw_failures(failure_axes)
        for index, axes in enumerate(parameter_axes):
            self._draw_parameter(axes, index)
        for axes in panels:
            self._x_axis.apply_to(axes)
        folder = setting_text(str(search.folder))
        figure.suptitle(f"{folder}: {search.evaluations:,} evaluations, {outcome_text(search)}")
        if self._legend:
            figures.legend_below(figure, self._legend, self._notes())
            for handle in figure.legends[0].legend_handles:
                handle.set_alpha(1)
        return figure

    def _draw_values(self, axes: Any) -> None:
        search = self._search
        values = np.where(search.calls.is_failed, np.nan, search.calls.value)
        _, best_values = search.best_so_far(self._x_axis.metric)
        fit_value_axis(axes, np.concatenate([values, best_values]))
        if len(best_values):
            self._legend["best so far"] = draw_best_so_far(axes, search, self._x_axis, "black")
        self._draw_points(axes, values)
        self._draw_off_scale(axes, values)
        axes.set_title("Value")
        if search.best_value is None and not np.isfinite(values).any():
            _write_in_middle(axes, outcome_text(search).capitalize())

    def _draw_off_scale(self, axes: Any, values: Array) -> None:
        """Infinite values are triangles on the panel's edge."""
        for label, marker, edge, side in (("above", "^", 1, values > 0), ("below", "v", 0, values < 0)):
            xs = self._xs[self._thinned(side & ~is_on_scale(values))]
            if len(xs):
                style = {"color": figures.GREY, "marker": marker, "markersize": 3, "linestyle": "none"}
                on_edge = {"transform": axes.get_xaxis_transform(), "clip_on": False}
                (self._legend[f"{label} the scale"],) = axes.plot(xs, np.full(len(xs), edge), **style, **on_edge)

    def _draw_failures(self, axes: Any) -> None:
        end = self._x_axis.scaled(np.array([self._search.end(self._x_axis.metric)]))
        curves = self._failure_curves()
        for label, colour, xs, counts in curves:
            step_xs = np.concatenate([[0], xs, end])
            step_counts = np.concatenate([[0], counts, counts[-1:]])
            axes.plot(step_xs, step_counts, color=colour, drawstyle="steps-post", label=f"{label} ({counts[-1]:,.0f})")
        axes.set_title("Failures so far")
        if curves:
            axes.set_ylim(bottom=0)
            figures.legend_above_data(axes, columns=2)
            figures.number_ticks(axes.yaxis, counts=True)
        else:
            axes.set_yticks([])
            _write_in_middle(axes, "No evaluation failed")

    def _failure_curves(self) -> list[tuple[str, str, Array, Array]]:
        """The label, the colour, the x values and the counts. The metrics count failures, but lack their status."""
        search = self._search
        if np.count_nonzero(search.calls.is_failed) < search.failures:
            xs, counts = search.series(self._x_axis.metric, "failed_evaluations")
            return [("any status", figures.RED, self._x_axis.scaled(xs), np.cumsum(counts))]
        curves = []
        for status, colour in _FAILURE_COLOURS.items():
            xs = np.sort(self._xs[search.calls.has_status(status)])
            if len(xs):
                curves.append((status.value, colour, xs, np.arange(1, len(xs) + 1)))
        return curves

    def _draw_parameter(self, axes: Any, index: int) -> None:
        search = self._search
        parameter = search.parameters[index]
        definition = parameter.definition
        numbers = search.calls.parameters[:, index]
        title = setting_text(parameter.name)
        if search.best_call is not None:
            title += f" = {_value_text(definition, numbers[search.best_call])}"
        axes.set_title(title)

        if isinstance(definition, Choice):
            _label_choices(axes, definition)
            offsets = np.random.default_rng(0).uniform(-_CHOICE_SPREAD, _CHOICE_SPREAD, len(numbers))
            if search.best_call is not None:
                offsets[search.best_call] = 0
            self._draw_points(axes, numbers + offsets)
            return
        if definition is not None:
            axes.set_yscale("log" if definition.log else "linear")
            bounds = np.array([definition.low, definition.high])
            axes.update_datalim([(0, bound) for bound in bounds[is_on_scale(bounds)]])
        self._draw_points(axes, numbers)
        axes.autoscale_view(scalex=False)
        figures.number_ticks(axes.yaxis, whole=isinstance(definition, Integer))

    def _draw_points(self, axes: Any, ys: Array) -> None:
        """A point for each call, and a star for the best."""
        fits = is_on_scale(ys)
        alpha = float(np.clip(20 / math.sqrt(len(ys) + 1), 0.25, 0.8))  # the more points, the fainter
        for kind, is_of_kind in self._kinds.items():
            shown = self._thinned(is_of_kind & fits)
            if len(shown):
                style = {"linestyle": "none", "alpha": alpha, "rasterized": True, **_POINT_STYLES[kind]}
                (self._legend[kind],) = axes.plot(self._xs[shown], ys[shown], label=kind, **style)
        best = self._search.best_call
        if best is not None and fits[best]:
            on_top = {"linestyle": "none", "zorder": 4, "clip_on": False, "label": "best point"}
            (self._legend["best point"],) = axes.plot(self._xs[best], ys[best], **on_top, **_BEST_STYLE)

    def _thinned(self, is_wanted: Array) -> Array:
        """The indices of these calls, or of a sample. A fixed stride could fall in step with the generations."""
        indices = np.flatnonzero(is_wanted)
        share = _MOST_POINTS / max(len(is_wanted), _MOST_POINTS)
        size = max(_FEWEST_POINTS, round(share * len(indices)))
        if len(indices) <= size:
            return indices
        self._is_thinned = True
        return np.random.default_rng(0).choice(indices, size, replace=False)

    def _notes(self) -> str:
        """What the figure leaves out."""
        search = self._search
        notes = []
        if not len(search.calls):
            notes.append("The evaluations were not recorded, so the curves have a point for each generation.")
        elif len(search.calls) < search.evaluations:
            notes.append(f"Only {len(search.calls):,} evaluations were recorded.")
        if len(search.calls) and len(search.parameters) < search.parameter_count:
            notes.append(f"The first {len(search.parameters)} of {search.parameter_count:,} parameters are shown.")
        if self._is_thinned:
            notes.append(f"The points are a sample of about {_MOST_POINTS:,}.")
        return " ".join(notes)


def _label_choices(axes: Any, choice: Choice) -> None:
    """The first choice is at the top. Of many, only some get a label."""
    count = len(choice.values)
    ticks = range(0, count, math.ceil(count / _MOST_CHOICE_TICKS))
    axes.set_yticks(ticks, [_value_text(choice, tick) for tick in ticks], parse_math=False)
    axes.set_ylim(count - 0.5, -0.5)


def _value_text(definition: Parameter | None, number: float) -> str:
    if isinstance(definition, Choice) and 0 <= number < len(definition.values):
        text = setting_text(definition.values[int(number)])
        return text if len(text) <= _LONGEST_TICK else f"{text[:8]}...{text[-9:]}"
    return f"{number:,.0f}" if isinstance(definition, Integer) else f"{number:.5g}"


def _write_in_middle(axes: Any, text: str) -> None:
    axes.text(0.5, 0.5, text, transform=axes.transAxes, color=figures.GREY, ha="center", va="center")
