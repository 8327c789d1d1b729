"""Merges the moments of observations. A row of moments is the count, the means, then the stds."""

import math

import numpy as np

from es_native.arrays import Float64Array
from es_native.jit import kernel

_SMALLEST_SCALE = 1e-300  # its inverse is still finite


@kernel
def merge_moments(total: Float64Array, rows: Float64Array) -> None:
    """Merge `rows` of moments into the row `total`, in their order.

    The data may be of any size, so nothing here may overflow or vanish. All numbers are halved before a subtraction,
    and multiplied by a `unit` that brings them near 1 before they are squared. The loops go row by row, because a
    large generation's rows do not fit in the processor's cache.
    """
    inputs = len(total) // 2
    old_count = total[0]
    means = total[1 : 1 + inputs]
    stds = total[1 + inputs :]
    count = old_count
    for row in range(len(rows)):
        count += rows[row, 0]
    if count == old_count:
        return

    # Distances are measured from the old mean, or from the first row's if there is none.
    origin = np.empty(inputs)
    largest = np.empty(inputs)  # of the distances and stds
    for k in range(inputs):
        origin[k] = 0.5 * (means[k] if old_count else rows[0, 1 + k])
        largest[k] = 0.5 * stds[k]

    # The new mean is at origin + shift.
    shift = np.zeros(inputs)
    for row in range(len(rows)):
        fraction = rows[row, 0] / count
        row_means = rows[row, 1:]
        row_stds = rows[row, 1 + inputs :]
        for k in range(inputs):
            distance = 0.5 * row_means[k] - origin[k]
            shift[k] += distance * fraction
            largest[k] = max(largest[k], abs(distance), 0.5 * row_stds[k])

    # Sum the squared distances from the new mean: those of the old total, then those of each row.
    unit = np.empty(inputs)
    squares = np.empty(inputs)
    for k in range(inputs):
        unit[k] = 1 / max(largest[k], _SMALLEST_SCALE)
        squares[k] = old_count * ((0.5 * stds[k] * unit[k]) ** 2 + (shift[k] * unit[k]) ** 2)
    for row in range(len(rows)):
        row_count = rows[row, 0]
        row_means = rows[row, 1:]
        row_stds = rows[row, 1 + inputs :]
        for k in range(inputs):
            distance = (0.5 * row_means[k] - origin[k]) * unit[k] - shift[k] * unit[k]
            squares[k] += row_count * ((0.5 * row_stds[k] * unit[k]) ** 2 + distance**2)

    total[0] = count
    for k in range(inputs):
        means[k] = 2 * (origin[k] + shift[k])
        stds[k] = 2 * (math.sqrt(squares[k] / count) / unit[k])
