"""A replay buffer in shards on other ranks. The master knows only each shard's size and total priority."""

import functools
import warnings
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from operator import methodcaller
from pathlib import Path
from typing import Any, Literal

import numpy as np

from es_engine.arrays import Array
from es_engine.cluster import Pool, RankError
from es_engine.rl.replay_buffer import BufferSpec, ReplayBuffer, Transitions, importance_weights, stratified_fractions
from es_engine.rl.shard_call import ShardCall, ShardReply, save_shard
from es_engine.search.folder import shard_file
from es_engine.storage import Tree

_MASTER = 0


@dataclass
class _Shard:
    """What the master knows of one shard. While its rank does not answer, it counts as empty."""

    rank: int = _MASTER
    size: int = 0
    total_priority: float = 0.0
    state: Literal["new", "live", "lost"] = "new"
    file: Path | None = None


class ShardedReplay:
    """Has the methods of `ReplayBuffer`, on `count` buffers that each keep a part of every batch.

    A draw picks a shard in proportion to its total priority, and the shard picks a transition in proportion to its
    priority. Together, that is in proportion to the priority over all shards.
    """

    _pool: Pool

    def __init__(self, spec: BufferSpec, count: int) -> None:
        self._spec = spec
        self._shards = [_Shard() for _ in range(count)]
        self._count = count  # A further shard is the master's, for when none of these answers.
        self._needs_float64 = False
        self._added = 0
        self._saved: list[int] = []  # the shards that had transitions at the checkpoint of a resume
        self._on_master: dict[Hashable, Any] = {}

    def connect(self, pool: Pool) -> None:
        """The shards go to the last workers in turn. Without workers, they stay in this process."""
        self._pool = pool
        if pool.size > 1:
            for index, shard in enumerate(self._shards[: self._count]):
                shard.rank = pool.size - 1 - index % (pool.size - 1)

    def __len__(self) -> int:
        return sum(shard.size for shard in self._shards)

    @property
    def shards_that_answer(self) -> int:
        return sum(shard.state == "live" for shard in self._shards)

    def add(self, transitions: Transitions) -> None:
        """Deal the transitions out to the shards that answer. If none does, the master starts one of its own."""
        self._ask_for_sizes()
        if not self.shards_that_answer:
            self._shards.append(_Shard())
            self._ask_for_sizes()
        receivers = [index for index, shard in enumerate(self._shards) if shard.state == "live"]
        calls = {}
        for turn, index in enumerate(receivers):
            rows = slice((turn - self._added) % len(receivers), None, len(receivers))
            calls[index] = methodcaller("add", {name: column[rows] for name, column in transitions.items()})
        self._call(calls)
        self._added += len(transitions["reward"])

    def draw(
        self, minibatches: int, batch_size: int, importance_exponent: float, rng: np.random.Generator
    ) -> tuple[Array, Transitions] | None:
        """None if no shard has a transition. A draw during which a shard is lost is made again."""
        while len(self):
            drawn = self._find(stratified_fractions(minibatches, batch_size, rng))
            if drawn is not None:
                slots = drawn.pop("slot")
                drawn["weight"] = importance_weights(drawn.pop("priority"), importance_exponent)
                return slots, drawn
        return None

    def update_priorities(self, slots: Array, errors: Array) -> None:
        if not self._spec.priority_exponent:
            return
        shard_of, own_slots = np.divmod(slots, self._spec.capacity)
        calls = {}
        for index in np.unique(shard_of).tolist():
            own = shard_of == index
            calls[index] = methodcaller("update_priorities", own_slots[own], errors[own])
        self._call(calls)

    def use_float64(self) -> None:
        self._needs_float64 = True

    def save_files(self, folder: Path) -> None:
        """Each shard writes its own file, so the master never holds its transitions."""
        paths = {index: shard_file(folder, index) for index, shard in enumerate(self._shards) if shard.size}
        problems = self._call({index: functools.partial(save_shard, path) for index, path in paths.items()})
        for index, problem in problems.items():
            if problem is None:
                self._shards[index].file = paths[index]
            else:
                _warn(f"replay shard {index} was not saved, so a resume would lack its newest transitions: {problem}")

    def load_files(self, folder: Path) -> None:
        """Each shard reads its file at its first call."""
        if self._count in self._saved:
            self._shards.append(_Shard())
        for index in self._saved:
            self._shards[index].file = shard_file(folder, index)

    def contents(self, index: Tree) -> Tree:
        """A checkpoint holds only which shards should have a file."""
        return {"shards": [number for number, shard in enumerate(self._shards) if shard.size or shard.file]}

    def load_contents(self, tree: Tree) -> None:
        self._saved = tree["shards"]

    # An abandoned generation is not undone in the shards. Its transitions may then be added twice, which is harmless
    # where a run does not repeat to the bit.

    def index(self) -> Tree:
        return {}

    def restore_index(self, index: Tree) -> None: ...

    def _ask_for_sizes(self) -> None:
        """This is also how a lost shard comes back."""
        self._call(dict.fromkeys(range(len(self._shards)), len))

    def _find(self, fractions: Array) -> Transitions | None:
        """`ReplayBuffer.find` on the shards laid end to end. None if one was not as the master knew it."""
        totals = self._totals()
        ends = totals.cumsum()
        masses = fractions * ends[-1]
        shard_of = np.searchsorted(ends, masses, "right").clip(max=np.flatnonzero(totals)[-1])
        own_fractions = (masses - (ends - totals)[shard_of]) / totals[shard_of]
        asked = np.unique(shard_of).tolist()
        parts = self._call({index: methodcaller("find", own_fractions[shard_of == index]) for index in asked})
        if (self._totals() != totals).any():
            return None
        found: Transitions = {}
        for index, part in parts.items():
            part["slot"] += index * self._spec.capacity
            for name, rows in part.items():
                if name not in found:
                    found[name] = np.empty((*fractions.shape, *rows.shape[1:]), rows.dtype)
                found[name][shard_of == index] = rows
        return found

    def _totals(self) -> Array:
        return np.array([shard.total_priority for shard in self._shards])

    def _call(self, functions: Mapping[int, Callable[[ReplayBuffer], Any]]) -> dict[int, Any]:
        """Run each function on the shard of its index, all at once. The results lack the shards that did not answer."""
        values = {}
        futures = {}
        for index, function in functions.items():
            shard = self._shards[index]
            call = ShardCall(index, self._spec, self._needs_float64, shard.file, function)
            if shard.rank == _MASTER:
                values[index] = self._record(index, call.run_with(self._on_master))
            else:
                futures[index] = self._pool.submit_to(shard.rank, call)
        for index, future in futures.items():
            try:
                values[index] = self._record(index, future.result()[0])
            except RankError as error:
                self._record_loss(index, error)
        return values

    def _record(self, index: int, reply: ShardReply) -> Any:
        shard = self._shards[index]
        if reply.problem is not None:
            _warn(f"replay shard {index} begins without its saved transitions: {reply.problem}")
        elif reply.is_new and shard.state == "live":
            _warn(f"replay shard {index} was lost with its process; the run goes on with what it had last saved")
        shard.size = reply.size
        shard.total_priority = reply.total_priority
        shard.state = "live"
        return reply.value

    def _record_loss(self, index: int, error: RankError) -> None:
        shard = self._shards[index]
        if shard.state != "lost":
            _warn(f"replay shard {index} is lost; the run goes on without its {shard.size:,} transitions: {error}")
        shard.size = 0
        shard.total_priority = 0.0
        shard.state = "lost"


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=3)
