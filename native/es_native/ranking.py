"""Weights by ranking. Equal values get equal weights."""

import numpy as np
from numpy.typing import NDArray

from es_native.arrays import Float64Array
from es_native.jit import kernel


def by_ranking(values: Float64Array, weights: Float64Array) -> Float64Array:
    """Give the k-th smallest value `weights[k]`. Equal values get the mean of their weights. No value is NaN."""
    out = np.empty(len(values))
    _assign_weights(values, values.argsort(), weights, out)  # NumPy sorts five times faster than Numba
    return out


def centred_ranks(values: Float64Array) -> Float64Array:
    """The rankings, scaled to equal steps from -0.5 to 0.5."""
    last = len(values) - 1
    rankings = by_ranking(values, np.arange(last + 1.0))
    return (rankings - last / 2) / max(last, 1)


@kernel
def _assign_weights(values: Float64Array, order: NDArray[np.intp], weights: Float64Array, out: Float64Array) -> None:
    """Walk through the values in ascending `order`, and give each group of equal values the mean of its weights."""
    group_start = 0
    group_weight = 0.0
    for k in range(len(order)):
        group_weight += weights[k]
        group_stop = k + 1
        if group_stop == len(order) or values[order[group_stop]] != values[order[k]]:
            for member in range(group_start, group_stop):
                out[order[member]] = group_weight / (group_stop - group_start)
            group_start = group_stop
            group_weight = 0.0
