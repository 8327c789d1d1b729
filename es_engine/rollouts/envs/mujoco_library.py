"""What the runners need from the MuJoCo library. This module never imports it: an environment that uses it has."""

import ctypes
import functools
import sys
from pathlib import Path
from typing import Any


def is_robot(env: Any) -> bool:
    """Whether MuJoCo simulates this environment. If so, its warnings are silenced: they count as failed episodes."""
    mujoco = sys.modules.get("mujoco")
    if mujoco is None:
        return False
    inner = getattr(env, "unwrapped", None)
    if not isinstance(getattr(inner, "data", None), mujoco.MjData):
        return False
    silence()
    return True


def silence() -> None:
    """If MuJoCo is loaded, keep it from warning on every worker, and from writing MUJOCO_LOG.TXT."""
    mujoco = sys.modules.get("mujoco")
    if mujoco is not None and mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(_ignore_warning)


def instability_counts(data: Any) -> Any:
    """A view of how often qpos, qvel and qacc went out of range since the last reset."""
    kinds = sys.modules["mujoco"].mjtWarning
    return _warning_counts(data, kinds.mjWARN_BADQPOS, kinds.mjWARN_BADQACC)


def fault_counts(data: Any) -> Any:
    """A view of the `instability_counts`, and of how often contacts or constraints were dropped for lack of memory."""
    kinds = sys.modules["mujoco"].mjtWarning
    return _warning_counts(data, kinds.mjWARN_CONTACTFULL, kinds.mjWARN_BADQACC)


def was_unstable(env: Any) -> bool:
    """Whether MuJoCo has counted a fault in this environment since its last reset."""
    return bool(fault_counts(env.unwrapped.data).any())


def is_fatal(error: Exception) -> bool:
    """Whether MuJoCo raised this error, as it does when a step needs more memory than the model has."""
    mujoco = sys.modules.get("mujoco")
    return mujoco is not None and isinstance(error, mujoco.FatalError)


@functools.cache
def symbol(name: str) -> int:
    """The address of a function or a variable in the library that the Python bindings have loaded."""
    folder = Path(sys.modules["mujoco"].__file__ or "").parent
    paths = [*folder.glob("libmujoco.so*"), *folder.glob("libmujoco.*dylib")]
    if not paths:
        raise OSError(f"{folder} holds no MuJoCo library")
    library = ctypes.CDLL(str(paths[0]))
    return ctypes.addressof(ctypes.c_char.in_dll(library, name))


def _warning_counts(data: Any, first_kind: Any, last_kind: Any) -> Any:
    return data.warning.number[int(first_kind) : int(last_kind) + 1]


def _ignore_warning(message: str) -> None:
    pass
