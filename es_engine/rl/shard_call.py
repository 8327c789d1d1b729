"""One call to a shard of the replay buffer, as the rank that holds the shard runs it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from es_engine.errors import EngineError
from es_engine.rl.replay_buffer import BufferSpec, ReplayBuffer
from es_engine.rollouts.worker import RolloutWorker
from es_engine.storage import load_tree, save_tree

_FILE_KIND = "replay"


class ShardReply(NamedTuple):
    """What a call returned, and how the shard stands after it."""

    value: Any
    size: int
    total_priority: float
    is_new: bool  # This process did not have the shard before the call.
    problem: str | None  # why the new shard could not read its file


@dataclass(frozen=True)
class ShardCall:
    """It has all that is needed to make the shard, because a new process may have replaced the one that held it."""

    index: int
    spec: BufferSpec
    needs_float64: bool
    file: Path | None  # where the shard was last saved
    function: Callable[[ReplayBuffer], Any]

    def run(self, worker: RolloutWorker, start: int, stop: int) -> ShardReply:
        return self.run_with(worker.kept)

    def run_with(self, kept: dict[Hashable, Any]) -> ShardReply:
        key = (ShardCall, self.index)
        is_new = key not in kept
        problem = None
        if is_new:
            kept[key] = ReplayBuffer(*self.spec)
            problem = self._load(kept[key])
        shard = kept[key]
        if self.needs_float64:
            shard.use_float64()
        value = self.function(shard)
        return ShardReply(value, len(shard), shard.total_priority, is_new, problem)

    def _load(self, shard: ReplayBuffer) -> str | None:
        if self.file is None:
            return None
        try:
            tree = load_tree(self.file, kind=_FILE_KIND)
        except EngineError as error:
            return str(error)
        shard.load_contents(tree["contents"])
        shard.restore_index(tree["index"])
        return None


def save_shard(path: Path, shard: ReplayBuffer) -> str | None:
    """Return why the file could not be written, if so."""
    index = shard.index()
    try:
        save_tree(path, {"index": index, "contents": shard.contents(index)}, kind=_FILE_KIND)
    except EngineError as error:
        return str(error)
    return None
