"""Keeps absurd observations out of the filter's statistics, where one would silence its input for good.

The filter gets only a row of moments for each episode, so that is what is judged here, for each input on its own. All
limits are ratios of magnitudes, so the unit does not matter. An episode's *magnitude* is the larger of its std and its
absolute mean. A value that is large but comes again is taken for real.
"""

import numpy as np
from numpy.typing import NDArray

from es_engine.arrays import Array
from es_native.moments import merge_moments

# A value is absurd at this many times the usual magnitude.
_RATIO = 1e5
# An input that is mostly 0, such as a contact force, has no usual magnitude: a graze may be followed by a blow. Nor do
# a few episodes show one. Gymnasium's robots reach a ratio of 1e5 in these ways.
_RATIO_IF_UNSURE = 1e8
_ENOUGH_EPISODES = 8
# The two candidates of a mirrored pair share their seed, so one fault may show in two episodes.
_MOST_ABSURD_EPISODES = 2
# No signal is this far above even its own rounding noise. So such a value is absurd in any minority of the episodes.
_RATIO_IF_REPEATED = 1e20


def without_outliers(total: Array, rows: Array) -> tuple[Array, Array]:
    """The filter's moments `total`, and the `rows` that are about to be merged into them, without absurd values.

    An absurd episode's mean and std are replaced by those of the median episode. A value that could not be told from a
    real one when it came, because all episodes had it or the input had always been 0, stands out against later rows.
    The input's statistics then start again from those rows. The arguments are not changed.
    """
    if not len(rows):
        return total, rows
    with np.errstate(over="ignore", under="ignore"):
        magnitudes = _magnitudes(rows)
        largest = magnitudes.max(axis=0)
        _, old_stds = _means_and_stds(total)
        has_grown = largest * np.sqrt(rows[:, 0].max()) > _RATIO * _magnitudes(total)
        has_shrunk = (old_stds > _RATIO * largest) & (largest > 0)
        (suspects,) = (has_grown | has_shrunk).nonzero()
        if not len(suspects):
            return total, rows
        columns = moment_columns(suspects, inputs=len(largest))
        total = total.copy()
        rows = rows.copy()
        total[columns], rows[:, columns] = _repaired(total[columns], rows.take(columns, axis=1))
    return total, rows


def moment_columns(chosen: NDArray[np.intp], inputs: int) -> NDArray[np.intp]:
    """The columns of a row of moments that make up the moments of the chosen inputs alone."""
    return np.concatenate([[0], 1 + chosen, 1 + inputs + chosen])


def _repaired(total: Array, rows: Array) -> tuple[Array, Array]:
    """As `without_outliers`, but it changes its arguments."""
    magnitudes = _magnitudes(rows)
    inputs = np.arange(magnitudes.shape[1])
    ascending = magnitudes.argsort(axis=0, kind="stable")
    median_rows = ascending[(len(rows) - 1) // 2]
    median = magnitudes[median_rows, inputs]
    largest_trusted = magnitudes[ascending[max(0, len(rows) - 1 - _MOST_ABSURD_EPISODES)], inputs]
    ratio = np.where((median > 0) & (len(rows) >= _ENOUGH_EPISODES), _RATIO, _RATIO_IF_UNSURE)

    old = _magnitudes(total)
    peaks = magnitudes * np.sqrt(rows[:, :1])  # the size of one observation that would explain the whole magnitude
    is_absurd = _exceeds(peaks, ratio, np.maximum(largest_trusted, old))
    is_absurd |= _exceeds(peaks, _RATIO_IF_REPEATED, np.maximum(median, old))
    for values in _means_and_stds(rows):
        np.copyto(values, values[median_rows, inputs], where=is_absurd)

    _, old_stds = _means_and_stds(total)
    is_spoilt = _exceeds(old_stds, ratio, _magnitudes(rows).max(axis=0))
    fresh = np.zeros_like(total)
    merge_moments(fresh, rows)
    for old_values, fresh_values in zip(_means_and_stds(total), _means_and_stds(fresh), strict=True):
        np.copyto(old_values, fresh_values, where=is_spoilt)
    return total, rows


def _exceeds(values: Array, ratio: Array | float, usual: Array) -> Array:
    """Nothing is absurd beside an input that has only been 0."""
    return (values > ratio * usual) & (usual > 0)


def _magnitudes(moments: Array) -> Array:
    means, stds = _means_and_stds(moments)
    magnitudes: Array = np.maximum(np.abs(means), stds)
    return magnitudes


def _means_and_stds(moments: Array) -> tuple[Array, Array]:
    """Views into a row of moments, or into several."""
    inputs = moments.shape[-1] // 2
    return moments[..., 1 : 1 + inputs], moments[..., 1 + inputs :]
