"""Transitions as named arrays, and the returns and advantages that follow from them."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, KeysView, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from es_engine import validation
from es_engine.arrays import Array
from es_engine.errors import UsageError, unknown
from es_engine.storage import load_tree, save_tree
from es_native.discounting import discount

Value = Callable[[Array], ArrayLike]  # a value function: from rows of observations to one number for each

_FILE_KIND = "batch"
_REAL_KINDS = "biuf"  # NumPy's kinds bool, signed, unsigned and float


class Batch:
    """Columns of equal length, with a row for each transition. docs/sampling.md lists the columns that a sampler gives.

    `batch["reward"]` is a column. A slice, a mask or a list of rows gives a batch of those rows.
    """

    def __init__(self, columns: Mapping[str, ArrayLike] | None = None, /, **more: ArrayLike) -> None:
        if columns is None:
            columns = {}
        if not hasattr(columns, "keys"):  # Another batch passes this test, though it is no Mapping.
            raise UsageError(f"a batch is made from a dict of columns, got {validation.shown(columns)}")
        self._columns: dict[str, Array] = {}
        for name, column in dict(columns, **more).items():
            self[name] = column

    def __len__(self) -> int:
        first_column = next(iter(self._columns.values()), ())
        return len(first_column)

    def keys(self) -> KeysView[str]:
        return self._columns.keys()

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if key not in self._columns:
                raise unknown("column", key, self._columns)
            return self._columns[key]
        rows: Any = [key] if isinstance(key, int | np.integer) else key
        return Batch({name: column[rows] for name, column in self._columns.items()})

    def __setitem__(self, name: str, column: ArrayLike) -> None:
        try:
            array = np.asarray(column)
        except ValueError:
            raise UsageError(f"the rows of the column {name} must all have the same shape") from None
        if not (isinstance(name, str) and name.isidentifier()):
            raise UsageError(f"a column's name must be a word of letters, digits and _, got {validation.shown(name)}")
        if array.dtype.kind not in _REAL_KINDS or array.ndim == 0:
            raise UsageError(f"the column {name} must be an array of real numbers, got {validation.shown(column)}")
        other_columns = self._columns.keys() - {name}
        if other_columns and len(array) != len(self):
            raise UsageError(f"the column {name} has {len(array):,} rows, and the batch has {len(self):,}")
        self._columns[name] = array

    @classmethod
    def concatenate(cls, batches: Iterable["Batch"]) -> "Batch":
        """The rows of all batches, in order. Those that have rows must have the same columns."""
        given = list(batches)
        if not all(isinstance(batch, Batch) for batch in given):
            raise UsageError(
                f"concatenate takes a list of batches, got {validation.shown(given)}; "
                "with several policies, join each policy's own"
            )
        if not given:
            return cls()
        parts = [batch for batch in given if len(batch)]
        if not parts:
            parts = given[:1]  # The result has no rows, and the columns of the first batch.
        _check_same_columns(parts)
        return cls({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})

    def unrolls(self) -> list["Batch"]:
        """The runs of consecutive steps that one agent took in one episode."""
        stops = (np.flatnonzero(unroll_ends(self)) + 1).tolist()
        return [self[start:stop] for start, stop in itertools.pairwise([0, *stops])]

    def with_returns(self, gamma: float = 0.99, value: Value | None = None) -> "Batch":
        """With the column `discounted_return`. `value` estimates what follows an unroll that did not terminate."""
        gamma = validation.between("gamma", gamma, 0, 1)
        ends = unroll_ends(self)
        returns = self._copy_of_rewards()
        if value is not None:
            cut_short = self._not_terminated(ends)
            returns[cut_short] += gamma * _values(value, self["next_observation"][cut_short])
        discount(returns, ends, gamma)
        return Batch(self._columns, discounted_return=returns)

    def with_advantages(self, value: Value, gamma: float = 0.99, gae_lambda: float = 0.95) -> "Batch":
        """With the columns `value`, `advantage` (Schulman et al. 2016, equation 16) and their sum, `value_target`."""
        gamma = validation.between("gamma", gamma, 0, 1)
        gae_lambda = validation.between("gae_lambda", gae_lambda, 0, 1)
        values = _values(value, self["observation"])
        ends = unroll_ends(self)
        # Inside an unroll, the next value is that of the next row. After a termination it is 0.
        next_values = np.where(ends, 0.0, np.roll(values, -1))
        cut_short = self._not_terminated(ends)
        next_values[cut_short] = _values(value, self["next_observation"][cut_short])
        advantages = self._copy_of_rewards() + gamma * next_values - values
        discount(advantages, ends, gamma * gae_lambda)
        return Batch(self._columns, value=values, advantage=advantages, value_target=values + advantages)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an HDF5 file, in which each column is the dataset `arrays/NAME`."""
        # The keys in the file are the names of the columns. Users index by the same names, so they never change.
        save_tree(path, self._columns, kind=_FILE_KIND)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Batch":
        return cls(load_tree(path, kind=_FILE_KIND))

    def __repr__(self) -> str:
        return f"<Batch of {len(self):,} transitions: {', '.join(self)}>"

    def _not_terminated(self, rows: NDArray[np.bool_]) -> NDArray[np.bool_]:
        terminated: NDArray[np.bool_] = self["terminated"].astype(bool)
        return rows & ~terminated

    def _copy_of_rewards(self) -> NDArray[np.float64]:
        rewards: NDArray[np.float64] = self["reward"].astype(np.float64)
        if rewards.ndim != 1:
            raise UsageError(f"the column reward must have one number a row, got shape {rewards.shape}")
        return rewards


def unroll_ends(batch: Batch) -> NDArray[np.bool_]:
    """For each row, whether it is the last of its unroll. The next row is then not the step that followed it."""
    ends: NDArray[np.bool_] = np.logical_or(batch["terminated"], batch["truncated"])
    ends[:-1] |= np.diff(batch["unroll_id"]) != 0
    ends[:-1] |= np.diff(batch["step"]) != 1  # The ids from two samplers may be equal, and users may drop rows.
    ends[-1:] = True  # A slice works for an empty batch too.
    return ends


def _check_same_columns(batches: list[Batch]) -> None:
    """Two columns are the same if they have the same name, and their rows have the same shape."""
    first, *others = [{(name, batch[name].shape[1:]) for name in batch} for batch in batches]
    for other in others:
        differing = sorted({name for name, _ in first ^ other})
        if differing:
            raise UsageError(f"cannot concatenate batches that differ in the columns {', '.join(differing)}")


def _values(value: Value, observations: Array) -> NDArray[np.float64]:
    """Call the user's value function, and check what it returns."""
    if not callable(value):
        raise UsageError(f"value must be a function of rows of observations, got {validation.shown(value)}")
    if not len(observations):
        return np.zeros(0)
    values = validation.real_array("the result of value", value(observations))
    if values.size != len(observations):
        raise UsageError(f"value must give a number for each of {len(observations):,} rows, got shape {values.shape}")
    return values.ravel()
