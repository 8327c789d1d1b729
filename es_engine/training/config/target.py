"""The first argument of `es-train` and `es.train`: an environment, a settings file or a run folder."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from es_engine.errors import UsageError, unknown
from es_engine.rollouts.envs.registry import registered_id
from es_engine.search.folder import CONFIG_FILE

_NOT_SETTINGS = (".py", ".h5")


@dataclass(frozen=True)
class Target:
    """What the first argument stands for. A field that the argument says nothing about is None."""

    env: Any = None
    """The name of an environment, or a function that makes one."""
    settings_file: Path | None = None
    run_folder: Path | None = None


def classify(argument: Any) -> Target:
    """Decide what the argument is. Later steps see only the result."""
    if not isinstance(argument, str | os.PathLike):
        return Target(env=argument)
    path = Path(argument).expanduser()
    if path.suffix.lower() == ".toml":
        return Target(settings_file=path)
    if os.path.isfile(path) and path.suffix not in _NOT_SETTINGS:
        return Target(settings_file=path)
    if os.path.isfile(path / CONFIG_FILE):
        return Target(settings_file=path / CONFIG_FILE, run_folder=path)
    # A folder that merely has the name of an environment, such as Hopper-v5, does not hide that environment.
    is_path_of_folder = os.path.isdir(path) and os.sep in str(argument)
    if path.suffix in _NOT_SETTINGS or is_path_of_folder:
        raise UsageError(f"{argument} is no settings file or run folder; name a function in a file as file.py:make")
    return Target(env=argument)


def env_name(name: str) -> str:
    """The one spelling of an environment's name. If there is no such environment, the error says what may be meant."""
    if ":" in name:  # It names a module, which is imported only when the environment is made.
        return name
    try:
        return registered_id(name)
    except UsageError:
        if os.path.isfile(f"{name}.py"):
            raise UsageError(f"unknown environment {name!r}; name a function in {name}.py as {name}:make") from None
        parent = os.path.dirname(name.rstrip(os.sep))
        if os.path.isdir(parent):
            runs = [str(path.parent) for path in Path(parent).glob(f"*/{CONFIG_FILE}")]
            raise unknown("run folder", name, runs) from None
        raise
