"""The replay buffer: n-step transitions, drawn uniformly or by priority (Schaul et al. 2016)."""

from typing import NamedTuple

import numpy as np

from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.rl.sampling.batch import Batch, unroll_ends
from es_engine.storage import Tree
from es_native.sum_tree import add_up, assign, find

Transitions = dict[str, Array]  # columns by name, with a row for each transition. Checkpoints hold the names.

_OBSERVATIONS = ("observation", "next_observation")
_LEAST_ERROR = 1e-6  # so that every transition can be drawn


class BufferSpec(NamedTuple):
    """The arguments of a `ReplayBuffer`."""

    capacity: int
    observation_size: int
    action_size: int
    priority_exponent: float


def n_step_transitions(batch: Batch, actions: Array, n_step: int, gamma: float) -> Transitions:
    """For each step, the discounted rewards of up to `n_step` steps, the observation after them, and its discount."""
    steps = np.arange(len(batch))
    end_steps = np.flatnonzero(unroll_ends(batch))
    end_of_own_unroll = end_steps[np.searchsorted(end_steps, steps)]
    last = np.minimum(steps + n_step - 1, end_of_own_unroll)  # the last step whose reward counts

    rewards = np.zeros(len(batch))
    for ahead in range(n_step):
        discounts = np.where(steps + ahead <= last, gamma**ahead, 0.0)
        rewards += discounts * batch["reward"][np.minimum(steps + ahead, last)]

    columns = {
        "action": actions,
        "reward": rewards,
        "discount": np.where(batch["terminated"][last], 0.0, gamma ** (last - steps + 1.0)),
    }
    transitions = {name: column.astype(np.float32) for name, column in columns.items()}
    # The buffer decides how finely to keep the observations.
    exact = np.promote_types(batch["observation"].dtype, np.float32)
    transitions["observation"] = batch["observation"].reshape(len(batch), -1).astype(exact)
    transitions["next_observation"] = batch["next_observation"][last].reshape(len(batch), -1).astype(exact)
    return transitions


class ReplayBuffer:
    """A ring of transitions, and an index: the number of transitions ever added, and their priorities.

    `restore_index` goes back to an earlier index. The ring then differs only in the slots that were written since, so
    adding the same transitions again makes it right. That undoes abandoned work without a copy of the ring.
    """

    def __init__(self, capacity: int, observation_size: int, action_size: int, priority_exponent: float) -> None:
        self._capacity = capacity
        self._priority_exponent = priority_exponent
        self._is_prioritised = priority_exponent > 0
        self._ring = _empty_ring(capacity, observation_size, action_size)
        self._added = 0
        self._tree = _SumTree(np.zeros(0), room=0)  # stays empty without priorities

    def __len__(self) -> int:
        return min(self._added, self._capacity)

    @property
    def total_priority(self) -> float:
        """Without priorities, each transition counts 1."""
        return self._tree.total if self._is_prioritised else len(self)

    def index(self) -> Tree:
        """A copy of the index, in the form that checkpoints hold."""
        return {"added": self._added, "priorities": self._priorities().copy()}

    def restore_index(self, index: Tree) -> None:
        self._added = index["added"]
        if self._is_prioritised:
            self._tree = _SumTree(index["priorities"], room=len(self))

    def contents(self, index: Tree) -> Transitions:
        """A view of the part of the ring that this index covers."""
        return {name: column[: index["added"]] for name, column in self._ring.items()}

    def use_float64(self) -> None:
        """Keep observations as float64 from now on. That takes twice the memory."""
        for name in _OBSERVATIONS:
            old = self._ring[name]
            if old.dtype != np.float64:
                new = np.zeros(old.shape)  # Unlike `astype`, this takes no memory for the slots that are still empty.
                new[: len(self)] = old[: len(self)]
                self._ring[name] = new

    def load_contents(self, transitions: Transitions) -> None:
        if transitions["observation"].dtype == np.float64:
            self.use_float64()
        for name, column in self._ring.items():
            column[: len(transitions[name])] = transitions[name]

    def add(self, transitions: Transitions) -> None:
        """Add transitions. Without the column `error`, they get the highest priority in the buffer."""
        count = len(transitions["reward"])
        newest = slice(max(0, count - self._capacity), count)  # those that fit
        slots = (self._added + np.arange(count)[newest]) % self._capacity
        for name, column in self._ring.items():
            largest = np.finfo(column.dtype).max  # An infinity would give NaN in the filter.
            column[slots] = transitions[name][newest].clip(-largest, largest)
        earlier_priorities = self._priorities()
        self._added += count
        if not self._is_prioritised:
            return

        if len(self) > len(self._tree.leaves):
            self._tree = _SumTree(earlier_priorities, room=len(self))
        if "error" in transitions:
            self.update_priorities(slots, transitions["error"][newest])
        else:
            highest = earlier_priorities.max() if len(earlier_priorities) else 1.0
            self._tree.assign(slots, np.full(len(slots), highest))

    def draw(
        self, minibatches: int, batch_size: int, importance_exponent: float, rng: np.random.Generator
    ) -> tuple[Array, Transitions]:
        """The slots and the transitions of some minibatches. The new column `weight` undoes the priorities' bias."""
        if self._is_prioritised:
            slots = self._tree.find(stratified_fractions(minibatches, batch_size, rng))
        else:
            slots = rng.integers(len(self), size=(minibatches, batch_size))
        weights = importance_weights(self._priorities_at(slots), importance_exponent)
        return slots, self._take(slots) | {"weight": weights}

    def find(self, fractions: Array) -> Transitions:
        """The transitions at these fractions of `total_priority`, with the columns `slot` and `priority`."""
        if not len(self):
            return {}
        if self._is_prioritised:
            slots = self._tree.find(fractions)
        else:
            slots = (fractions * len(self)).astype(np.int64).clip(0, len(self) - 1)
        return self._take(slots) | {"slot": slots, "priority": self._priorities_at(slots)}

    def update_priorities(self, slots: Array, errors: Array) -> None:
        """Give these slots priorities from their temporal-difference errors."""
        if self._is_prioritised:
            is_filled = slots < len(self)  # A shard may have begun again since the draw.
            sizes = np.abs(np.nan_to_num(errors[is_filled]), dtype=np.float64)
            self._tree.assign(slots[is_filled], (sizes + _LEAST_ERROR) ** self._priority_exponent)

    def _take(self, slots: Array) -> Transitions:
        return {name: column.take(slots, axis=0) for name, column in self._ring.items()}

    def _priorities_at(self, slots: Array) -> Array:
        return self._priorities()[slots] if self._is_prioritised else np.ones(slots.shape)

    def _priorities(self) -> Array:
        count = len(self) if self._is_prioritised else 0
        return self._tree.leaves[:count]


def stratified_fractions(minibatches: int, batch_size: int, rng: np.random.Generator) -> Array:
    """For each minibatch, one random number in each equal part of the range from 0 to 1."""
    return (np.arange(batch_size) + rng.random((minibatches, batch_size))) / batch_size


def importance_weights(priorities: Array, exponent: float) -> Array:
    """They undo the bias of the priorities. The largest in each minibatch is 1."""
    weights: Array = (priorities.min(axis=1, keepdims=True) / priorities) ** exponent
    return weights


class _SumTree:
    """Priorities as the leaves of a binary tree in which each node is the sum of its children. Node 1 is the root."""

    def __init__(self, priorities: Array, room: int) -> None:
        leaf_count = 1 << max(0, room - 1).bit_length()  # the least power of two that has the room
        self._nodes = np.zeros(2 * leaf_count)
        self.leaves = self._nodes[leaf_count:]
        self.leaves[: len(priorities)] = priorities
        add_up(self._nodes)

    @property
    def total(self) -> float:
        return float(self._nodes[1])

    def assign(self, slots: Array, priorities: Array) -> None:
        assign(self._nodes, slots, priorities)

    def find(self, fractions: Array) -> Array:
        """For each fraction, the slot at which the running sum of the priorities passes that fraction of the total."""
        slots = np.empty(fractions.shape, np.int64)
        find(self._nodes, fractions.ravel() * self.total, slots.ravel())
        return slots


def _empty_ring(capacity: int, observation_size: int, action_size: int) -> Transitions:
    shapes = {
        "observation": (capacity, observation_size),
        "action": (capacity, action_size),
        "reward": (capacity,),
        "discount": (capacity,),
        "next_observation": (capacity, observation_size),
    }
    try:
        return {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    except MemoryError:
        gigabytes = 4e-9 * capacity * (2 * observation_size + action_size + 2)
        raise UsageError(f"a buffer_size of {capacity:,} needs {gigabytes:,.2f} GB of memory; lower it") from None
