"""What the runners need to know of MuJoCo itself. Imports it only for an environment that has."""

import ctypes
import functools
import sys
from pathlib import Path
from typing import Any


def is_robot(env: Any) -> bool:
    """Whether MuJoCo simulates this environment. If so, its warnings are silenced: they count as failed episodes."""
    mujoco = sys.modules.get("mujoco")
    if mujoco is None or not isinstance(getattr(getattr(env, "unwrapped", None), "data", None), mujoco.MjData):
        return False
    silence()
    return True


def silence() -> None:
    """If MuJoCo is loaded, keep it from warning on every rank, and from writing MUJOCO_LOG.TXT."""
    mujoco = sys.modules.get("mujoco")
    if mujoco is not None and mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(_ignore)


def instability_counts(data: Any) -> Any:
    """A view of how often qpos, qvel and qacc went out of range since the last reset."""
    first = int(sys.modules["mujoco"].mjtWarning.mjWARN_BADQPOS)
    return data.warning.number[first : first + 3]


def fault_counts(data: Any) -> Any:
    """A view of those counts, and of how often contacts or constraints were dropped for lack of memory."""
    kinds = sys.modules["mujoco"].mjtWarning
    return data.warning.number[int(kinds.mjWARN_CONTACTFULL) : int(kinds.mjWARN_BADQACC) + 1]


def was_unstable(env: Any) -> bool:
    return bool(fault_counts(env.unwrapped.data).any())


def is_fatal(error: Exception) -> bool:
    return isinstance(error, sys.modules["mujoco"].FatalError)


@functools.cache
def symbol(name: str) -> int:
    """The address of a function or a variable in the library that the Python bindings have loaded."""
    folder = Path(sys.modules["mujoco"].__file__ or "").parent
    for path in [*folder.glob("libmujoco.so*"), *folder.glob("libmujoco.*dylib")]:
        return ctypes.addressof(ctypes.c_char.in_dll(ctypes.CDLL(str(path)), name))
    raise OSError(f"{folder} holds no MuJoCo library")


def _ignore(_: str) -> None:
    pass
