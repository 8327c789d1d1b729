"""Checking the rewards and flags that an environment's `step` returns. Most of this runs at every step."""

import warnings
from collections.abc import Collection, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv

from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.policies.observations import check_shape
from es_engine.policies.spaces import Leaf
from es_engine.rollouts.envs.arguments import failed_instruction
from es_engine.rollouts.envs.properties import unwrapped, wrappers_of
from es_engine.validation import real_number, real_values, shown

_NUMBER_TYPES = (float, int, np.floating, np.integer)
_FLAG_TYPES = (int, np.bool_, np.integer)
_MAPPING_TYPES = (dict, Mapping)  # The test for a dict is much quicker.
_STEP_LENGTH = 5


def as_number(reward: Any) -> float:
    """A copy of the reward, which may be an array of one number that the environment reuses."""
    if isinstance(reward, _NUMBER_TYPES):
        return float(reward)
    try:
        if isinstance(reward, str):
            number = float(reward)
            _warn("a reward is text, which is read as a number")
            return number
        return real_number("a reward", reward)
    except ValueError:
        raise _refusal("a reward must be one number", reward) from None


def as_flag(name: str, flag: Any) -> bool:
    """The value of `terminated` or `truncated`, as `name` says."""
    if isinstance(flag, _FLAG_TYPES):
        return bool(flag)
    return bool(slot_flags(name, flag, 1)[0])


def slot_rewards(rewards: Any, slots: int) -> Array:
    """A copy of a vector environment's rewards."""
    numbers = _numbers(rewards)
    if numbers is None or numbers.size != slots:
        raise _refusal(f"the rewards must be one number for each of {slots:,} slots", rewards)
    return numbers.reshape(slots)


def slot_flags(name: str, flags: Any, slots: int) -> Array:
    """A vector environment's `terminated` or `truncated`, as `name` says. One flag may stand for all slots."""
    if flags.__class__ is np.ndarray and flags.dtype == np.bool_ and flags.shape == (slots,):
        return flags
    if flags.__class__ is bool:
        return np.full(slots, flags)
    if flags is None or (isinstance(flags, str | list | tuple | dict) and not flags):
        if name == "terminated":  # An environment that never truncates may fill that place with anything empty.
            _warn(f"terminated is {flags!r}, which is read as False")
        return np.zeros(slots, bool)
    numbers = _numbers(flags)
    if numbers is None or numbers.size not in (1, slots) or not _are_flags(flags, numbers):
        each = f" for each of {slots:,} slots" if slots > 1 else ""
        raise _refusal(f"{name} must be True or False{each}", flags)
    return np.broadcast_to(numbers.ravel() != 0, slots)


def check_by_agent(name: str, given: Any, known: Collection[str], expected: Collection[Any] = ()) -> None:
    """Refuse what is no dict, or has a key that names no agent while an `expected` agent is missing."""
    if isinstance(given, _MAPPING_TYPES):
        is_complete = not expected or all(map(given.__contains__, expected))
        if is_complete or all(str(agent) in known for agent in given):
            return
    raise UsageError(f"the environment must give {name} as a dict by agent ({list(known)!r:.80}), got {given!r:.80}")


def unpacking_error(error: Exception) -> UsageError | None:
    """The slip behind an error that arose as a runner or one of Gymnasium's wrappers took a result apart."""
    frame, instruction = failed_instruction(error)
    module = frame.f_globals.get("__name__", "")
    is_ours = module.startswith(("es_engine.", "gymnasium.")) and not module.startswith("gymnasium.envs.")
    if not is_ours or instruction is None or instruction.opname != "UNPACK_SEQUENCE":
        return None
    if instruction.arg == _STEP_LENGTH:
        return UsageError(f"step() must always return (observation, reward, terminated, truncated, info): {error}")
    if frame.f_code.co_name == "reset":
        return UsageError(f"reset() must always return (observation, info): {error}")
    return None


def check_slots(vector_env: Any) -> None:
    """Check each slot of a `SyncVectorEnv` from now on, because its own arrays turn None or text into a value."""
    inner = unwrapped(vector_env)
    if isinstance(inner, SyncVectorEnv):
        for slot, env in enumerate(inner.envs):
            is_checked = any(isinstance(wrapper, _CheckedSlot) for wrapper in wrappers_of(env))
            if isinstance(env, gymnasium.Env) and not is_checked:
                inner.envs[slot] = _CheckedSlot(env)


class _CheckedSlot(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Refuses the steps that the runner of a single environment refuses."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._shape = env.observation_space.shape or None  # None unless an observation is an array

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if self._shape and getattr(observation, "shape", None) != self._shape:
            check_shape(Leaf((), self.observation_space), observation, self._shape)
        if reward.__class__ is not float:
            reward = as_number(reward)
        if terminated is not False or truncated is not False:
            terminated = as_flag("terminated", terminated)
            truncated = as_flag("truncated", truncated)
        return observation, reward, terminated, truncated, info


def _numbers(values: Any) -> Array | None:
    try:
        return real_values("values", values)
    except UsageError:
        return None


def _are_flags(given: Any, numbers: Array) -> bool:
    """An integer may be a sum of flags. A float other than 0 or 1 is more likely a reward in the wrong place."""
    is_integer = isinstance(given, np.ndarray) and given.dtype.kind in "iu"
    return is_integer or bool(((numbers == 0) | (numbers == 1)).all())


def _warn(slip: str) -> None:
    warnings.warn(f"{slip}; see what the environment returns", RuntimeWarning, stacklevel=1)


def _refusal(rule: str, value: Any) -> UsageError:
    return UsageError(f"{rule}, got {shown(value)}; see what step() returns")
