"""Noticing that a MuJoCo simulation broke during an episode.

MuJoCo has two kinds of fault. When its state is out of range, or it drops contacts, it counts a warning and goes on
with wrong physics. When it runs out of memory, it raises `FatalError`. Either fails the episode as
`Failure.UNSTABLE`, and neither stops the run, whatever `rollout.on_error` says.
"""

from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium.vector import SyncVectorEnv

from es_engine.rollouts.envs import mujoco_library


class FaultGuard:
    """A `with` block around the steps of one episode. Afterwards, `unstable` says whether the simulation broke.

    A `FatalError` ends the block and is not raised further. For an environment without MuJoCo it does nothing.
    """

    def __init__(self, env: Any) -> None:
        self._env = env
        self._is_robot = mujoco_library.is_robot(env)
        self.unstable = False

    def __enter__(self) -> "FaultGuard":
        return self

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> bool:
        if not self._is_robot:
            return False
        if error is None:
            self.unstable = mujoco_library.was_unstable(self._env)
            return False
        self.unstable = isinstance(error, Exception) and mujoco_library.is_fatal(error)
        return self.unstable


class SlotFaults:
    """Tells in which slots of a vector environment the simulation became unstable.

    It can see the slots of a `SyncVectorEnv`, and those of `es.make_vec`. The counts of an `AsyncVectorEnv` are in
    other processes, so from there only a `FatalError` arrives.
    """

    def __init__(self, vector_env: Any) -> None:
        inner = vector_env.unwrapped
        self._is_simd = getattr(inner, "physics", None) == "simd"
        self._monitors: dict[int, _SlotMonitor] = {}
        if isinstance(inner, SyncVectorEnv):
            for slot, env in enumerate(inner.envs):
                if mujoco_library.is_robot(env):
                    self._monitors[slot] = _SlotMonitor(env)
                    inner.envs[slot] = self._monitors[slot]

    def was_unstable(self, slot: int, info: Mapping[str, Any]) -> bool:
        """Ask this just after the step that ended the slot's first episode. `info` is that step's."""
        if self._is_simd:
            return "unstable" in info and bool(info["unstable"][slot])
        return slot in self._monitors and self._monitors[slot].was_unstable()


class _SlotMonitor(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Reads MuJoCo's counts before an autoreset, which clears them and may come in the step that ends an episode."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._before_autoreset: bool | None = None  # None until the first autoreset after a reset with a seed

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        is_autoreset = seed is None
        self._before_autoreset = self.was_unstable() if is_autoreset else None
        return self.env.reset(seed=seed, options=options)

    def was_unstable(self) -> bool:
        if self._before_autoreset is None:
            return mujoco_library.was_unstable(self.env)
        return self._before_autoreset
