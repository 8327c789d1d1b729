"""Checks what a user tells, at once or in parts, and puts it in the order of the candidates."""

from typing import Any

import numpy as np

from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.storage import Tree
from es_engine.validation import real_array, real_values, shown


def whole_results(count: int, fitness: Any, matrices: dict[str, Any]) -> Tree:
    """`fitness`, of shape (count,), and each of `matrices`, such as `behaviours`, of shape (count, k). All are new."""
    values = real_values("fitness", fitness)
    if values.shape not in ((count,), (count, 1)):
        got = f"length {len(values)}" if values.ndim == 1 else f"shape {values.shape}"
        raise UsageError(
            f"tell() expected {count} fitness values, one a candidate, got {got}; "
            "use NaN for a failure, or give indices to tell a part"
        )
    results = {"fitness": values.reshape(count)}
    for name, rows in matrices.items():
        results[name] = _rows(name, count, rows)
    return results


def with_part(earlier: Tree, count: int, fitness: Any, indices: Any, matrices: dict[str, Any]) -> Tree:
    """The results so far, in the order of their indices: `indices`, `fitness` and each of `matrices`.

    `earlier` is what this function returned for the generation's last part, or empty. It is not changed.
    """
    values = real_values("fitness", fitness)
    if values.shape not in ((), (values.size,), (values.size, 1)):
        raise UsageError(f"tell() expected one fitness value for each index, got shape {values.shape}")
    part = {"indices": _indices(count, values.size, indices), "fitness": values.ravel()}
    if not values.size:
        return earlier
    for name, rows in matrices.items():
        part[name] = _rows(name, values.size, rows if values.ndim else [rows])
    if earlier:
        if earlier.keys() != part.keys():
            raise UsageError("tell() needs constraints with every part of a generation, or with none")
        part = {key: _joined(key, earlier[key], array) for key, array in part.items()}
    _refuse_repeats(count, part["indices"])
    order = part["indices"].argsort()
    return {key: array[order] for key, array in part.items()}


def _rows(name: str, count: int, given: Any) -> Array:
    rows = real_array(name, given)
    if rows.ndim not in (1, 2) or len(rows) != count or not rows.size:
        raise UsageError(f"{name} must have one row for each of the {count} candidates, got shape {rows.shape}")
    return rows.reshape(count, -1)


def _indices(count: int, length: int, indices: Any) -> Array:
    given = np.atleast_1d(real_values("indices", indices))
    if given.shape != (length,):
        raise UsageError(f"tell() expected indices of length {length}, one a fitness value, got shape {given.shape}")
    valid = (given >= 0) & (given < count) & (given == np.floor(given))
    if not valid.all():
        raise UsageError(f"indices must be whole numbers in the range 0 to {count - 1}, got {given[~valid][0]:g}")
    return given.astype(np.intp)


def _joined(name: str, earlier: Array, later: Array) -> Array:
    if earlier.shape[1:] != later.shape[1:]:
        raise UsageError(f"{name} must keep their length of {earlier.shape[1]}, got {later.shape[1]}")
    return np.concatenate([earlier, later])


def _refuse_repeats(count: int, indices: Array) -> None:
    times_named = np.bincount(indices, minlength=count)
    if times_named.max() > 1:
        repeated = np.flatnonzero(times_named > 1).tolist()
        missing = np.flatnonzero(times_named == 0).tolist()
        raise UsageError(
            f"a generation's indices must name each candidate once; repeated: {shown(repeated)}, "
            f"missing: {shown(missing)}; tell NaN for a failure"
        )
