"""The vertical axis for the values of a search, which may span many decades, change sign or be infinite."""

from typing import Any

import numpy as np

from es_engine.arrays import Array
from es_engine.experiments.plots import figures

_LARGEST = 1e100  # Matplotlib overflows near the largest float, which some functions return as a penalty.
_SMALLEST = 1e-100


def is_on_scale(values: Array) -> Array:
    fits: Array = np.abs(values) <= _LARGEST
    return fits


def fit_value_axis(axes: Any, values: Array) -> None:
    """Choose the scale and the limits, before drawing. A logarithmic axis that must show zero is linear around it."""
    values = values[is_on_scale(values)]
    if not len(values):
        axes.set_yticks([])
        return
    low, high = values.min(), values.max()
    nearest_to_zero = -low if low < 0 else values[values > 0].min(initial=np.inf)
    if high > figures.LOG_SCALE_RATIO * max(nearest_to_zero, _SMALLEST):
        if low >= _SMALLEST:
            axes.set_yscale("log")
        else:
            _set_symmetric_log(axes, max(nearest_to_zero, _SMALLEST), high)
    axes.update_datalim([(0, low), (0, high)])
    axes.autoscale_view(scalex=False)
    axes.set_ylim(axes.get_ylim())
    figures.number_ticks(axes.yaxis)


def _set_symmetric_log(axes: Any, nearest_to_zero: float, high: float) -> None:
    """The linear part gets a good share of the height, so that the tick at zero is clear of its neighbours."""
    threshold = 10 ** np.ceil(np.log10(nearest_to_zero))
    decades = np.log10(high / threshold)
    axes.set_yscale("symlog", linthresh=threshold, linscale=max(1, decades / 8))
