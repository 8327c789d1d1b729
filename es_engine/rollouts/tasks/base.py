"""What the compiled runner needs of a task."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from es_engine.arrays import Array
from es_native.episodes import Dynamics


class NotCompiled(Exception):
    """The environment has no equivalent compiled form. The message says why."""

    def __init__(self, reason: str, features: Sequence[str] = ()) -> None:
        super().__init__(reason)
        self.features = list(features)  # those of the model that the SIMD simulator lacks


class UnstableStart(Exception):
    """The simulator gave up on an episode before its first step."""


class KernelTask(ABC):
    """A task that the fused loop can run in place of a Gymnasium environment."""

    dynamics: Dynamics
    info_names: tuple[str, ...] = ()  # the name of each index of `dynamics.report`

    def naming_slips(self) -> contextlib.AbstractContextManager[None]:
        """Goes around a kernel call, and turns a slip in the user's functions into a `UsageError`."""
        return contextlib.nullcontext()


class CompiledTask(KernelTask):
    """A task in which each episode is stepped on its own."""

    resets = True  # whether the kernel can draw a start itself
    most_lanes = 8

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
