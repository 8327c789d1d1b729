"""A metric along a run, as something that can be drawn."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from es_engine.errors import unknown
from es_engine.experiments.plots.canvas import number_ticks
from es_engine.experiments.plots.records import Column, Record

_AXES = {"steps": "timesteps", "generations": "generation", "time": "wall_time"}
_TIME_UNITS = (("h", 3600), ("min", 60), ("s", 1))


class Progress:
    """The horizontal axis for some runs."""

    def __init__(self, name: str, records: Iterable[Record]) -> None:
        self._column = progress_column(name)
        self._label, self._unit = "Training steps" if self._column == "timesteps" else "Generation", 1
        self._end = max(float(record.columns[self._column].max()) for record in records)
        if self._column == "wall_time":
            unit, self._unit = next((each for each in _TIME_UNITS if self._end >= 3 * each[1]), _TIME_UNITS[-1])
            self._label = f"Time ({unit})"

    def series(self, record: Record, y: str, most: int = 250) -> tuple[Column, Column]:
        """Beyond `most` points, neighbouring generations are averaged. The two ends stay where they are."""
        xs, ys = record.series(self._column, y)
        if len(xs) > most:
            starts = np.linspace(0, len(xs), most, endpoint=False).astype(int)
            sizes, ends = np.diff(starts, append=len(xs)), xs[[0, -1]]
            xs, last, ys = np.add.reduceat(xs, starts) / sizes, ys[-1], np.add.reduceat(ys, starts) / sizes
            xs[[0, -1]] = ends
            ys[-1] = last if record.ended_at_target(y) else ys[-1]
        return xs / self._unit, ys

    def label(self, axes: Any) -> None:
        axes.set_xlabel(self._label)
        axes.set_xlim(0, 1.02 * self._end / self._unit or 1)
        number_ticks(axes.xaxis, counts=self._column != "wall_time")


def progress_column(name: str) -> str:
    """The metric behind a choice of axis, which may also be given by that metric's name."""
    column = _AXES.get(str(name).lower(), name)
    if column not in _AXES.values():
        raise unknown("x axis", name, _AXES)
    return column


def marker(xs: Column) -> dict[str, Any]:
    """A few points are shown as such: one alone draws no line."""
    return {"marker": "o", "markersize": 2.5} if len(xs) < 10 else {}
