"""Transitions as named arrays, and the returns and advantages that follow from them."""

import os
from collections.abc import Callable, Iterable, Iterator, KeysView, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from es_engine import validation
from es_engine.errors import UsageError, unknown
from es_engine.storage import load_tree, save_tree
from es_native.discounting import discount

Value = Callable[[NDArray[Any]], ArrayLike]  # from rows of observations to a number each


class Batch:
    """Columns of equal length, with a row for each transition. docs/sampling.md lists them.

    `batch["reward"]` is a column, and a slice, a mask or a list of rows gives a batch of those rows.
    """

    def __init__(self, columns: Mapping[str, ArrayLike] | None = None, /, **more: ArrayLike) -> None:
        self._columns: dict[str, NDArray[Any]] = {}
        if not (columns is None or hasattr(columns, "keys")):
            raise UsageError(f"a batch is made from a dict of columns, got {validation.shown(columns)}")
        for name, column in dict({} if columns is None else columns, **more).items():
            self[name] = column

    def __len__(self) -> int:
        return len(next(iter(self._columns.values()), ()))

    def keys(self) -> KeysView[str]:
        return self._columns.keys()

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            rows: Any = [key] if isinstance(key, int | np.integer) else key
            return Batch({name: column[rows] for name, column in self._columns.items()})
        if key not in self._columns:
            raise unknown("column", key, self._columns)
        return self._columns[key]

    def __setitem__(self, name: str, column: ArrayLike) -> None:
        try:
            array = np.asarray(column)
        except ValueError:
            raise UsageError(f"the rows of the column {name} must all have the same shape") from None
        if not (isinstance(name, str) and name.isidentifier()):
            raise UsageError(f"a column's name must be a word of letters, digits and _, got {validation.shown(name)}")
        if array.dtype.kind not in "biuf" or not array.ndim:
            raise UsageError(f"the column {name} must be an array of real numbers, got {validation.shown(column)}")
        if self._columns.keys() - {name} and len(array) != len(self):
            raise UsageError(f"the column {name} has {len(array):,} rows, and the batch has {len(self):,}")
        self._columns[name] = array

    @classmethod
    def concatenate(cls, batches: Iterable["Batch"]) -> "Batch":
        """The rows of all, in order. Those that have rows must have the same columns."""
        given = list(batches)
        if not all(isinstance(batch, Batch) for batch in given):
            raise UsageError(
                f"concatenate takes a list of batches, got {validation.shown(given)}; "
                "with several policies, join each policy's own"
            )
        parts = [batch for batch in given if len(batch)] or given[:1] or [cls()]
        shapes = [{name: part[name].shape[1:] for name in part} for part in parts]
        for other in shapes:
            if differing := sorted({name for name, _ in other.items() ^ shapes[0].items()}):
                raise UsageError(f"cannot concatenate batches that differ in the columns {', '.join(differing)}")
        return cls({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})

    def unrolls(self) -> list["Batch"]:
        """The runs of consecutive steps that one agent took in one episode."""
        stops = (np.flatnonzero(unroll_ends(self)) + 1).tolist()
        return [self[start:stop] for start, stop in zip([0, *stops], stops, strict=False)]

    def with_returns(self, gamma: float = 0.99, value: Value | None = None) -> "Batch":
        """With the column `discounted_return`. `value` estimates what follows an unroll that did not terminate."""
        gamma, ends = validation.between("gamma", gamma, 0, 1), unroll_ends(self)
        returns, cut = self._rewards(), ends & ~self["terminated"].astype(bool)
        if value is not None:
            returns[cut] += gamma * _values(value, self["next_observation"][cut])
        discount(returns, ends, gamma)
        return Batch(self._columns, discounted_return=returns)

    def with_advantages(self, value: Value, gamma: float = 0.99, gae_lambda: float = 0.95) -> "Batch":
        """With the columns `value`, `advantage` (Schulman et al. 2016, equation 16) and their sum, `value_target`."""
        gamma, gae_lambda = validation.between("gamma", gamma, 0, 1), validation.between("gae_lambda", gae_lambda, 0, 1)
        values, ends = _values(value, self["observation"]), unroll_ends(self)
        following, cut = np.where(ends, 0.0, np.roll(values, -1)), ends & ~self["terminated"].astype(bool)
        following[cut] = _values(value, self["next_observation"][cut])
        advantages = self._rewards() + gamma * following - values
        discount(advantages, ends, gamma * gae_lambda)
        return Batch(self._columns, value=values, advantage=advantages, value_target=values + advantages)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an HDF5 file, in which each column is the dataset `arrays/NAME`."""
        save_tree(path, self._columns, kind="batch")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Batch":
        return cls(load_tree(path, kind="batch"))

    def _rewards(self) -> NDArray[np.float64]:
        rewards: NDArray[np.float64] = self["reward"].astype(np.float64)
        if rewards.ndim != 1:
            raise UsageError(f"the column reward must have one number a row, got shape {rewards.shape}")
        return rewards

    def __repr__(self) -> str:
        return f"<Batch of {len(self):,} transitions: {', '.join(self)}>"


def unroll_ends(batch: Batch) -> NDArray[np.bool_]:
    """For each row, whether the next row is anything but the step that followed it."""
    ends: NDArray[np.bool_] = np.logical_or(batch["terminated"], batch["truncated"])
    ends[:-1] |= (np.diff(batch["unroll_id"]) != 0) | (np.diff(batch["step"]) != 1)
    ends[-1:] = True
    return ends


def _values(value: Value, observations: NDArray[Any]) -> NDArray[np.float64]:
    if not callable(value):
        raise UsageError(f"value must be a function of rows of observations, got {validation.shown(value)}")
    if not len(observations):
        return np.zeros(0)
    values = validation.real_array("the result of value", value(observations))
    if values.size != len(observations):
        raise UsageError(f"value must give a number for each of {len(observations):,} rows, got shape {values.shape}")
    return values.ravel()
