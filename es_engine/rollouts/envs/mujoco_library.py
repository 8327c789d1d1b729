"""What the runners need from the MuJoCo library. This module never imports it: an environment that uses it has."""

import ctypes
import functools
import sys
from pathlib import Path
from typing import Any

from es_engine.errors import UsageError

_DEFAULT_LOG_FILE = "MUJOCO_LOG.TXT"
_WarningHook = ctypes.CFUNCTYPE(None, ctypes.c_char_p)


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
    """If MuJoCo is loaded, keep it from warning on every worker, and from writing MUJOCO_LOG.TXT.

    No function of ours may be MuJoCo's hook. A stop, a time-out or Ctrl-C raises its exception in whatever Python code
    runs next, and since MuJoCo 3.10, an exception in the warning hook aborts the process.
    """
    mujoco = sys.modules.get("mujoco")
    if mujoco is None:
        return
    if hasattr(mujoco, "MjLogConfig"):
        _turn_off_default_log(mujoco)
        _contain_users_hook(mujoco)
    elif mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(ctypes.CDLL(None).strlen)  # a C function that takes a text and has no effect


def handler_functions() -> tuple[int, int]:
    """The addresses `set_handler` and `get_log_handler` for `es_native.guard.guarded_call`.

    MuJoCo's public handlers serve all threads at once. Its own Python bindings use these private functions instead.
    """
    library = _library()
    if hasattr(library, "_mjPRIVATE_setTlsLogHandler"):  # since 3.10
        return symbol("_mjPRIVATE_setTlsLogHandler"), symbol("_mjPRIVATE_getGlobalLogHandler")
    if hasattr(library, "_mjPRIVATE__set_tls_error_fn"):
        return symbol("_mjPRIVATE__set_tls_error_fn"), 0
    raise OSError("this MuJoCo has no error handler for a single thread")


def instability_counts(data: Any) -> Any:
    """A view of how often qpos, qvel and qacc went out of range since the last reset."""
    kinds = sys.modules["mujoco"].mjtWarning
    return _warning_counts(data, kinds.mjWARN_BADQPOS, kinds.mjWARN_BADQACC)


def fault_counts(data: Any) -> Any:
    """A view of the `instability_counts`, and of how often contacts, constraints or bad controls were dropped."""
    kinds = sys.modules["mujoco"].mjtWarning
    return _warning_counts(data, kinds.mjWARN_CONTACTFULL, kinds.mjWARN_BADCTRL)


def was_unstable(env: Any) -> bool:
    """Whether MuJoCo has counted a fault in this environment since its last reset."""
    return bool(fault_counts(env.unwrapped.data).any())


def is_fatal(error: Exception) -> bool:
    """Whether MuJoCo raised this error, as it does when a step needs more memory than the model has."""
    mujoco = sys.modules.get("mujoco")
    return mujoco is not None and isinstance(error, mujoco.FatalError)


def load_error(path: object, error: Exception) -> UsageError:
    """The error for a model file that MuJoCo has refused."""
    return UsageError(f"MuJoCo cannot load {path}: {str(error).strip()}")


def symbol(name: str) -> int:
    """The address of a function in MuJoCo's library."""
    return ctypes.addressof(ctypes.c_char.in_dll(_library(), name))


@functools.cache
def _library() -> ctypes.CDLL:
    """The library that the Python bindings have loaded."""
    folder = Path(sys.modules["mujoco"].__file__ or "").parent
    paths = [*folder.glob("libmujoco.so*"), *folder.glob("libmujoco.*dylib")]
    if not paths:
        raise OSError(f"{folder} holds no MuJoCo library")
    return ctypes.CDLL(str(paths[0]))


def _warning_counts(data: Any, first_kind: Any, last_kind: Any) -> Any:
    return data.warning.number[int(first_kind) : int(last_kind) + 1]


@functools.cache  # only once, so that the user can turn it on again
def _turn_off_default_log(mujoco: Any) -> None:
    config = mujoco.MjLogConfig.get()
    is_users_choice = config.logfile != _DEFAULT_LOG_FILE or config.topics
    if not is_users_choice:
        config.logto_console = False
        config.logto_file = False
        config.set()


def _contain_users_hook(mujoco: Any) -> None:
    """Have ctypes call a warning hook that the user wrote in Python. It prints an exception, and does not abort."""
    if not hasattr(mujoco, "get_mju_user_warning"):  # It is deprecated.
        return
    hook = mujoco.get_mju_user_warning()
    is_c_function = hasattr(hook, "restype")
    if hook is not None and not is_c_function:
        mujoco.set_mju_user_warning(_WarningHook(lambda text: hook(text.decode(errors="replace"))))
