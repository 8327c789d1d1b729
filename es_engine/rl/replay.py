"""The replay buffer: n-step transitions, drawn by priority (Schaul et al. 2016) or evenly."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from es_engine.errors import UsageError
from es_engine.rl.sampling.batch import Batch, unroll_ends
from es_engine.storage import Tree
from es_native.sum_tree import add_up, assign, find

Rows = dict[str, NDArray[Any]]
_LEAST_ERROR = 1e-6  # so that no transition is out of reach


def transitions(batch: Batch, n_step: int, gamma: float) -> Rows:
    """For each step, the rewards of up to `n_step` steps, and the `discount` of the observation that follows them."""
    rows, ends = np.arange(len(batch)), unroll_ends(batch)
    last = np.minimum(rows + n_step - 1, np.flatnonzero(ends)[np.cumsum(ends) - ends])
    columns = {
        "observation": batch["observation"].reshape(len(rows), -1),
        "action": np.tanh(batch["draw"]),
        "reward": sum(
            gamma**k * (rows + k <= last) * batch["reward"][np.minimum(rows + k, last)] for k in range(n_step)
        ),
        "discount": gamma ** (last - rows + 1.0) * ~batch["terminated"][last],
        "next_observation": batch["next_observation"][last].reshape(len(rows), -1),
    }
    return {name: column.astype(np.float32) for name, column in columns.items()}


class Replay:
    """A ring of rows, and its `books`: the count of rows ever added, and their priorities.

    `open` goes back to earlier books. The ring then differs only in the rows that were added since, so adding the same
    ones again restores it. That undoes abandoned work without a copy of the ring.
    """

    def __init__(self, capacity: int, observed: int, acted: int, exponent: float) -> None:
        self._capacity, self._exponent = capacity, exponent
        shapes = {"observation": [observed], "action": [acted], "reward": [], "discount": []}
        shapes["next_observation"] = [observed]
        try:
            self._ring = {name: np.zeros([capacity, *shape], np.float32) for name, shape in shapes.items()}
        except MemoryError:
            size = 4e-9 * capacity * (2 * observed + acted + 2)
            raise UsageError(f"a buffer_size of {capacity:,} needs {size:,.0f} GB; lower it") from None
        self.open({"added": 0, "priorities": np.zeros(0)})

    def __len__(self) -> int:
        return min(self._added, self._capacity)

    def books(self) -> Tree:
        return {"added": self._added, "priorities": self._priorities().copy()}

    def open(self, books: Tree) -> None:
        self._added: int = books["added"]
        self._plant(books["priorities"], len(self))

    def rows(self, books: Tree) -> Rows:
        """A view of the part of the ring that these books cover."""
        return {name: column[: books["added"]] for name, column in self._ring.items()}

    def load(self, rows: Rows) -> None:
        for name, column in self._ring.items():
            column[: len(rows[name])] = rows[name]

    def add(self, rows: Rows) -> None:
        """Rows without the column `error` get the highest priority in the buffer."""
        count = len(rows["reward"])
        kept = slice(max(0, count - self._capacity), count)
        slots = (self._added + np.arange(count)[kept]) % self._capacity
        for name, column in self._ring.items():
            column[slots] = rows[name][kept]
        known = self._priorities()
        self._added += count
        if self._exponent:
            if len(self) > len(self._tree) // 2:
                self._plant(known, len(self))
            highest = np.full(len(slots), known.max() if len(known) else 1.0)
            assign(self._tree, slots, self._priority(rows["error"][kept]) if "error" in rows else highest)

    def draw(self, shape: tuple[int, int], importance: float, rng: np.random.Generator) -> tuple[NDArray[Any], Rows]:
        """The slots and the rows of (minibatches, size) transitions. `weight` undoes the priorities' bias."""
        if self._exponent:
            strata = (np.arange(shape[1]) + rng.random(shape)) / shape[1]
            slots = np.empty(shape, np.int64)
            find(self._tree, strata.ravel() * self._tree[1], slots.ravel())
            priorities = self._priorities()[slots]
            weights = (priorities.min(axis=1, keepdims=True) / priorities) ** importance
        else:
            slots, weights = rng.integers(len(self), size=shape), np.ones(shape)
        return slots, {name: column.take(slots, axis=0) for name, column in self._ring.items()} | {"weight": weights}

    def revise(self, slots: NDArray[Any], errors: NDArray[Any]) -> None:
        if self._exponent:
            assign(self._tree, slots.ravel(), self._priority(errors.ravel()))

    def _priority(self, errors: NDArray[Any]) -> NDArray[np.float64]:
        sizes: NDArray[np.float64] = np.abs(np.nan_to_num(errors), dtype=np.float64)
        return (sizes + _LEAST_ERROR) ** self._exponent

    def _priorities(self) -> NDArray[np.float64]:
        return self._tree[len(self._tree) // 2 :][: len(self) if self._exponent else 0]

    def _plant(self, priorities: NDArray[np.float64], room: int) -> None:
        leaves = 1 << max(0, room - 1).bit_length() if self._exponent else 1
        self._tree = np.zeros(2 * leaves)
        self._tree[leaves : leaves + len(priorities)] = priorities
        add_up(self._tree)
