"""Finding and making the environments of Gymnasium's registry."""

import importlib
import inspect
import warnings
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.error import DependencyNotInstalled

from es_engine.errors import UsageError, missing_extra, require, unknown
from es_engine.rollouts.envs import mujoco_library
from es_engine.rollouts.envs.arguments import accepted_keywords
from es_engine.rollouts.envs.packages import is_installed, registration_advice

_EXTRAS = ("mujoco", "box2d")  # Each is the name of an extra, of its library and of a package in gymnasium.envs.
_KEYWORDS_OF_MAKE = {"max_episode_steps", "disable_env_checker"}  # `gymnasium.make` does not pass these on.


def registered_id(name: str) -> str:
    """The id in `id` or `module:id`, with its version, or an error that suggests one. No version means the newest."""
    env_id = name.rpartition(":")[2]
    if env_id.lower().startswith("ale/") or "NoFrameskip" in env_id:
        _register_atari_games()
    found = _lookup(env_id)
    if found is None and is_installed("ale_py"):  # Nothing in an id such as Pong-v4 tells that it is Atari's.
        _register_atari_games()
        found = _lookup(env_id)
    if found is None:
        raise _unknown_environment(name)
    return found


def is_mujoco_task(spec: EnvSpec) -> bool:
    """Whether one of Gymnasium's own MuJoCo classes makes this environment."""
    return _is_in_package(spec, "mujoco")


def make_registered(name: str, arguments: dict[str, Any]) -> Any:
    """Make the environment `id` or `module:id`. The module must have been imported."""
    spec = gymnasium.registry[registered_id(name)]
    try:
        return _make_quietly(spec, arguments)
    except (DependencyNotInstalled, ImportError) as error:
        raise _dependency_error(name, spec, error) from error
    except Exception as error:
        if isinstance(error, TypeError):
            _check_creator(name, spec, arguments)
        if arguments:
            raise UsageError(f"cannot make {name} with {arguments}: {error}") from error
        raise


def _register_atari_games() -> None:
    ale = require("ale_py", "atari")  # The import registers them.
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)  # Otherwise every worker prints a banner.


def _lookup(env_id: str) -> str | None:
    if env_id in gymnasium.registry:
        return env_id
    versions = [spec for spec in gymnasium.registry.values() if _without_version(spec.id) == env_id]
    return max(versions, key=_version).id if versions else None


def _version(spec: EnvSpec) -> int:
    return spec.version or 0


def _without_version(env_id: str) -> str:
    """`Ant` for `Ant-v5`, and the empty string for an id without a version."""
    return env_id.rpartition("-v")[0]


def _unknown_environment(name: str) -> UsageError:
    """For a known task with a wrong or missing version, suggest its newest. Otherwise say where ids come from."""
    module, _, env_id = name.rpartition(":")
    lower_id = env_id.lower()
    task = _without_version(lower_id) or lower_id
    tasks = (task, f"ale/{task}")
    versions = [spec for spec in gymnasium.registry.values() if _without_version(spec.id.lower()) in tasks]
    if versions:
        same_version = [spec for spec in versions if spec.id.lower() == lower_id]
        meant = max(same_version or versions, key=_version)
        return UsageError(f"unknown environment {env_id!r}; did you mean {meant.id!r}?")
    refusal = str(unknown("environment", env_id, gymnasium.registry))
    advice = f"Importing {module} does not register it" if module else registration_advice(env_id[:200])
    return UsageError(f"{refusal} {advice}" if refusal.endswith("?") else f"{refusal}. {advice}")


def _is_in_package(spec: EnvSpec, package: str) -> bool:
    return str(spec.entry_point).startswith(f"gymnasium.envs.{package}.")


def _make_quietly(spec: EnvSpec, arguments: dict[str, Any]) -> Any:
    if is_mujoco_task(spec):
        # Gymnasium's own models cause warnings as they load, so MuJoCo is imported and silenced first.
        importlib.import_module("gymnasium.envs.mujoco")
        mujoco_library.silence()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Otherwise every worker says that a newer version exists.
        return gymnasium.make(spec.id, **{"disable_env_checker": True, **arguments})


def _dependency_error(name: str, spec: EnvSpec, error: Exception) -> UsageError:
    """Name the extra that installs the missing library, if there is one."""
    if isinstance(error, DependencyNotInstalled):
        missing_module = getattr(error.__cause__, "name", None) or ""
        for extra in _EXTRAS:
            if missing_module.lower() == extra or _is_in_package(spec, extra):
                return missing_extra(extra, extra)
    return UsageError(f"cannot make {name}: {error}")


def _check_creator(name: str, spec: EnvSpec, arguments: dict[str, Any]) -> None:
    """Raise a `UsageError` if the registered class is one of the old Gym, or does not take one of the arguments."""
    creator: Any = spec.entry_point
    if isinstance(creator, str):
        creator = load_env_creator(creator)
    if inspect.isclass(creator) and any(base.__module__ == "gym.core" for base in creator.__mro__):
        raise UsageError(
            f"{name} is a class of the old Gym, which Gymnasium cannot make; "
            "write a factory that returns es.from_gym(TheClass()), and name it as module:factory"
        )
    accepted = accepted_keywords(creator)
    if accepted is None:
        return
    unknown_keywords = [keyword for keyword in arguments if keyword not in accepted | _KEYWORDS_OF_MAKE]
    if unknown_keywords:
        parameters = inspect.signature(creator).parameters.values()
        choices = [each.name for each in parameters if each.kind is not each.VAR_KEYWORD]
        raise unknown(f"argument of {name}", unknown_keywords[0], [*choices, "max_episode_steps"])
