"""Weights by ranking, in which equal values fare equally."""

import numpy as np
from numpy.typing import NDArray

from es_native.jit import kernel

Vector = NDArray[np.float64]


def by_ranking(values: Vector, weights: Vector) -> Vector:
    """Give the k-th smallest value `weights[k]`. Equal values get the mean of their weights. No value is NaN."""
    out = np.empty(len(values))
    _share_ties(values, values.argsort(), weights, out)  # NumPy sorts five times faster than Numba
    return out


def centred_ranks(values: Vector) -> Vector:
    """Rankings spread evenly over [-0.5, 0.5]."""
    last = len(values) - 1
    return (by_ranking(values, np.arange(last + 1.0)) - last / 2) / max(last, 1)


@kernel
def _share_ties(values: Vector, order: NDArray[np.intp], weights: Vector, out: Vector) -> None:
    first = 0
    total = 0.0
    for k in range(len(order)):
        total += weights[k]
        if k + 1 == len(order) or values[order[k + 1]] != values[order[k]]:
            for tied in range(first, k + 1):
                out[order[tied]] = total / (k + 1 - first)
            first = k + 1
            total = 0.0
