"""The horizontal axis of a run's figure: training steps or evaluations, generations or time."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from es_engine.arrays import Array
from es_engine.errors import unknown
from es_engine.experiments.plots.figures import number_ticks
from es_engine.experiments.run_logs import FolderLog

_METRICS = {"steps": "timesteps", "generations": "generation", "time": "wall_time"}  # by the user's word for the axis
_SEARCH_METRICS = _METRICS | {"steps": "evaluations", "evaluations": "evaluations"}
_COUNT_LABELS = {"timesteps": "Training steps", "evaluations": "Evaluations", "generation": "Generation"}
_LARGER_TIME_UNITS = {"h": 3600, "min": 60}  # in seconds
_FEWEST_TIME_UNITS = 3  # an axis in hours is at least three hours long
_RIGHT_MARGIN = 1.02


def x_metric_named(name: str, of_search: bool = False) -> str:
    """The metric for a choice of axis, such as `timesteps` for `steps`. The metric's own name is accepted too."""
    metrics = _SEARCH_METRICS if of_search else _METRICS
    metric = metrics.get(str(name).lower(), name)
    if metric not in metrics.values():
        raise unknown("x axis", name, metrics)
    return metric


class XAxis:
    """A horizontal axis that is long enough for some runs. It gives their curves in its own unit."""

    def __init__(self, metric: str, runs: Iterable[FolderLog]) -> None:
        self.metric = metric
        self._end = max(run.end(metric) for run in runs)
        if metric in _COUNT_LABELS:
            self._label = _COUNT_LABELS[metric]
            self._unit = 1
        else:
            symbol, self._unit = _time_unit(self._end)
            self._label = f"Time ({symbol})"

    def scaled(self, xs: Array) -> Array:
        """Values of the axis's metric, in the axis's unit."""
        return xs / self._unit

    def curve(self, run: FolderLog, y_metric: str, most_points: int = 250) -> tuple[Array, Array]:
        """The x and y values of a metric. Neighbouring generations are averaged if there are too many to draw."""
        xs, ys = run.series(self.metric, y_metric)
        if len(xs) <= most_points:
            return self.scaled(xs), ys
        mean_xs = _bin_means(xs, most_points)
        mean_ys = _bin_means(ys, most_points)
        # The curve must still begin and end where the run does, and show that it reached its target.
        mean_xs[0] = xs[0]
        mean_xs[-1] = xs[-1]
        if run.ended_at_target(y_metric):
            mean_ys[-1] = ys[-1]
        return self.scaled(mean_xs), mean_ys

    def apply_to(self, axes: Any) -> None:
        """Set the label, the limits and the ticks of a panel's horizontal axis."""
        axes.set_xlabel(self._label)
        right = _RIGHT_MARGIN * self._end / self._unit
        axes.set_xlim(0, right or 1)
        number_ticks(axes.xaxis, counts=self.metric in _COUNT_LABELS)


def _time_unit(seconds: float) -> tuple[str, int]:
    """The symbol and the length in seconds of the unit for an axis of this length."""
    for symbol, unit in _LARGER_TIME_UNITS.items():
        if seconds >= _FEWEST_TIME_UNITS * unit:
            return symbol, unit
    return "s", 1


def _bin_means(values: Array, bins: int) -> Array:
    """The means of consecutive stretches of nearly equal length."""
    starts = np.linspace(0, len(values), bins, endpoint=False).astype(int)
    sizes = np.diff(starts, append=len(values))
    means: Array = np.add.reduceat(values, starts) / sizes
    return means
