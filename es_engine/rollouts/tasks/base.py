"""What the compiled runner needs of a task."""

from abc import ABC, abstractmethod
from typing import Any

from es_engine.arrays import Array
from es_native.episodes import Dynamics


class NotCompiled(Exception):
    """The environment has no equivalent compiled form. The message says why."""


class UnstableStart(Exception):
    """The simulator gave up on an episode before its first step."""


class CompiledTask(ABC):
    """A task that the fused loop can run in place of a Gymnasium environment."""

    dynamics: Dynamics
    resets = True  # whether the kernel can draw a start itself
    info_names: tuple[str, ...] = ()  # the key in Gymnasium's `info` for each index of `dynamics.report`

    @abstractmethod
    def states(self, count: int) -> Array:
        """A state for each lane, with the task's constants in place."""

    @abstractmethod
    def start(self, seed: int, state: Any) -> Any:
        """Put into `state` the start that Gymnasium has for `seed`, and return its observation.

        A result of None means that the kernel draws the same start from the seed. May raise `UnstableStart`.
        """

    def was_unstable(self, state: Any) -> bool:
        """Whether the simulator gave up on the episode that just ended."""
        return False
