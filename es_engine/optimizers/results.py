"""Checks what a user tells, and puts it in the order of the candidates."""

from typing import Any

import numpy as np

from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.validation import real_array, real_values, shown


def ordered_results(count: int, fitness: Any, indices: Any, behaviours: Any) -> tuple[Array, Array | None]:
    """The fitness, of shape (count,), and the behaviours, of shape (count, k) or None. Both are new arrays."""
    values = real_values("fitness", fitness)
    if values.shape not in ((count,), (count, 1)):
        got = f"length {len(values)}" if values.ndim == 1 else f"shape {values.shape}"
        raise UsageError(f"tell() expected {count} fitness values, one a candidate, got {got}; use NaN for a failure")
    order = slice(None) if indices is None else _positions(count, indices)
    values = values.reshape(count)[order]
    if behaviours is None:
        return values, None
    rows = real_array("behaviours", behaviours)
    if rows.ndim not in (1, 2) or len(rows) != count or not rows.size:
        raise UsageError(f"behaviours must have one row for each of the {count} candidates, got shape {rows.shape}")
    return values, rows.reshape(count, -1)[order]


def _positions(count: int, indices: Any) -> Array:
    """For each candidate, the position of its result among those that were told."""
    given = real_values("indices", indices)
    if given.shape != (count,):
        raise UsageError(f"tell() expected indices of length {count}, one a fitness value, got shape {given.shape}")
    valid = (given >= 0) & (given < count) & (given == np.floor(given))
    if not valid.all():
        raise UsageError(f"indices must be whole numbers in the range 0 to {count - 1}, got {given[~valid][0]:g}")
    times_named = np.bincount(given.astype(np.intp), minlength=count)
    if times_named.max() > 1:
        repeated = np.flatnonzero(times_named > 1).tolist()
        missing = np.flatnonzero(times_named == 0).tolist()
        raise UsageError(
            f"indices must name each candidate once; repeated: {shown(repeated)}, missing: {shown(missing)}"
        )
    return given.argsort()
