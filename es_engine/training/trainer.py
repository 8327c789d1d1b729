"""What `train` needs of a trainer beyond what the search loop does: its policies and its state."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from es_engine.policies.policy_set import PolicySet
from es_engine.search.trainer import Trainer
from es_engine.storage import Tree


class PolicyTrainer(Trainer):
    """Trains policies. Each generation's metrics must hold its `timesteps` and `episodes`.

    By the time of `start`, every rank of the pool has a `RolloutWorker` for the problem.
    """

    options: dict[str, Any]  # the settings under [optimizer], with every default filled in
    learner_table: Mapping[str, Any] = {}  # those under [learners], likewise
    width: int  # how many episodes of a generation can run at the same time

    @property
    @abstractmethod
    def policies(self) -> PolicySet:
        """The policies as they are now."""

    @abstractmethod
    def state(self) -> Tree:
        """All that a checkpoint must hold to continue from this generation."""

    @abstractmethod
    def load_state(self, tree: Tree) -> None:
        """Continue from what `state` returned."""

    def save_files(self, folder: Path) -> None:
        """Called after each checkpoint, for what is too large to be a part of `state`."""

    def load_files(self, folder: Path) -> None:
        """Called after `load_state` in a resume, and before `start`."""

    def mark(self) -> Callable[[], None] | None:
        """A function that returns the trainer to this moment, or None if that would cost too much."""
        state = self.state()
        return lambda: self.load_state(state)
