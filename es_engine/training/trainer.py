"""What the run loop drives."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from es_engine.cluster import Pool
from es_engine.policies.policy_set import PolicySet
from es_engine.search.trainer import Metrics
from es_engine.storage import Tree


class PolicyTrainer(ABC):
    """A generation is `collect`, which may be abandoned at any moment, and then `update`, which is not interrupted."""

    options: dict[str, Any]  # the resolved settings under [optimizer]
    width: int  # the most ranks that a generation can keep busy

    @property
    @abstractmethod
    def policies(self) -> PolicySet:
        """The policies as they are now."""

    def start(self, pool: Pool) -> None:  # noqa: B027
        """Called once, on a pool that has the problem's `RolloutWorker`."""

    @abstractmethod
    def collect(self, pool: Pool) -> Any:
        """Run the generation's episodes. Until `update`, the state must still lead to this same generation."""

    @abstractmethod
    def update(self, pool: Pool, collected: Any) -> Metrics:
        """Learn from what was collected. The metrics hold this generation's `timesteps` and `episodes`."""

    @abstractmethod
    def state(self) -> Tree: ...

    @abstractmethod
    def load_state(self, tree: Tree) -> None: ...

    def mark(self) -> Callable[[], None] | None:
        """A function that returns the trainer to this moment, or None if that would cost too much."""
        state = self.state()
        return lambda: self.load_state(state)

    def close(self, pool: Pool) -> None:  # noqa: B027
        """Called once after `start`, however the run ends."""
