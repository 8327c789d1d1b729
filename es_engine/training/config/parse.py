"""Step 1, parse: what the user asked for in a file, flags or keywords. Nothing is merged or filled in yet."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from es_engine.errors import UsageError
from es_engine.policies.model_names import policy_name
from es_engine.quantities import count, duration
from es_engine.references import reference_to
from es_engine.search.folder import CHECKPOINT_FILE
from es_engine.storage import Tree
from es_engine.storage.config_text import VERSION_KEY
from es_engine.storage.toml_files import read_toml
from es_engine.training.config.files import ADDED_LAYER, require_training_config
from es_engine.training.config.fingerprint import fingerprint
from es_engine.training.config.keys import INVOCATION_KEYS, dotted
from es_engine.training.config.layers import EMPTY, FILE, FLAG, ConfigLayer
from es_engine.training.config.schema import OPTION, Settings
from es_engine.training.config.target import Target, classify
from es_engine.training.config.values import warn_of_changed_options
from es_engine.validation import shown

_OBJECT_KINDS = {
    "env": "a function that makes the environment, as each rank needs its own",
    "algorithm": "a class",
    "policy": "a PyTorch module, or a Keras model or a function that returns one",
}
"""The settings for which Python code may pass an object in place of a name, and what that object must be."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asked for. The values of the settings have not been checked yet."""

    file: ConfigLayer
    flags: ConfigLayer
    complete: bool = False
    """Whether the file holds every setting, as a config.toml does. No preset applies then."""
    preset_table: Tree | None = None
    """Stands in for the preset's table: the one with which a study began, or the defaults for a task without one."""
    first_release: bool = False
    """Whether what the user left out is filled in as release 0.1.0 did it."""
    objects: Mapping[str, Any] = field(default_factory=dict)
    """The environment, algorithm or policy, where it was passed as an object. `flags` has its name."""
    folders: tuple[str, ...] = ()
    """Where to look for the user's modules."""
    out: Path | None = None
    workers: int | None = None
    workers_from_file: bool = False
    max_time: float | None = None
    quiet: bool = False
    overwrite: bool = False
    """Whether to start again in a folder that holds a run."""

    def fingerprint(self) -> str:
        """Tells apart objects that have the same name, such as two lambdas."""
        return fingerprint(self.objects.values())


def read_request(target: Any, keywords: Mapping[str, Any]) -> Request:
    """`target` is an environment, a settings file, a run folder or None. A keyword that is None counts as absent."""
    classified = classify(target)
    file, complete = _read_file(classified.settings_file)
    given_keywords = _given_keywords(classified, keywords)
    objects = _objects(given_keywords)
    flags = _read_flags(given_keywords | _names_of(objects))
    if keywords.get("no_compile") and keywords.get("compile"):
        flags = flags.with_note("compile", "no_compile replaces compile = true")
    given = file | flags
    if ":" in str(given.get("algorithm")):
        warn_of_changed_options(given.starting_with(OPTION))
    invocation = given.only(INVOCATION_KEYS)
    request = Request(
        file=file.without(INVOCATION_KEYS),
        flags=flags.without(INVOCATION_KEYS),
        complete=complete,
        objects=objects,
        folders=_module_folders(classified),
        out=_out(invocation.get("out")),
        workers=count(invocation.get("workers")),
        workers_from_file="workers" in file and "workers" not in flags,
        max_time=_max_time(invocation.get("max_time")),
        quiet=_switch("quiet", invocation.get("quiet", False)),
        overwrite=_switch("overwrite", invocation.get("overwrite", False)),
    )
    if classified.settings_file is not None:
        _check_names_environment(classified.settings_file, request, is_empty=not file.without(ADDED_LAYER))
    return request


def _check_names_environment(path: Path, request: Request, is_empty: bool) -> None:
    """The default environment is for a first try. With a file, it more likely means that something is missing."""
    given = request.file | request.flags
    is_resumed = request.out is not None and os.path.isfile(request.out / CHECKPOINT_FILE) and not request.overwrite
    if "env" in given or given.get("warm_start") or is_resumed:
        return
    remedy = f'add a line such as env = "{Settings.env}" above its tables'
    if is_empty:
        raise UsageError(f"{path} holds no settings; {remedy}")
    warnings.warn(f"{path} names no environment, so a new run trains {Settings.env}; {remedy}", RuntimeWarning, 2)


def _read_file(path: Path | None) -> tuple[ConfigLayer, bool]:
    """The file's settings, and whether the file is complete."""
    if path is None:
        return EMPTY, False
    tree = read_toml(path)
    require_training_config(tree, path)
    complete = tree.pop(VERSION_KEY, None) is not None
    file = ConfigLayer.of(dotted(tree), FILE)
    if "overwrite" in file:
        raise UsageError(f"{path} sets overwrite, which would begin again at every resume; give --overwrite once")
    if not complete:
        return file, False
    return ADDED_LAYER | file, True


def _given_keywords(target: Target, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords that were given, with those that the first argument and `no_compile` stand for."""
    given = {key: value for key, value in keywords.items() if value is not None}
    if given.pop("no_compile", False):
        given["compile"] = False
    if target.env is not None:
        given["env"] = target.env
    if target.run_folder is not None:
        given.setdefault("out", target.run_folder)
    warm_start = given.get("warm_start", "")
    if not isinstance(warm_start, str | os.PathLike):
        raise UsageError(f"warm_start must be the path of a saved policy, such as run.folder, got {shown(warm_start)}")
    return given


def _objects(keywords: Mapping[str, Any]) -> dict[str, Any]:
    objects = {}
    for key, expected in _OBJECT_KINDS.items():
        value = keywords.get(key)
        if value is None or isinstance(value, str | os.PathLike):
            continue
        if not callable(value):
            raise UsageError(f"{key} must be a name, or {expected}; got a {type(value).__name__}")
        objects[key] = value
    return objects


def _names_of(objects: Mapping[str, Any]) -> dict[str, str]:
    return {key: policy_name(thing) if key == "policy" else reference_to(thing) for key, thing in objects.items()}


def _read_flags(keywords: Mapping[str, Any]) -> ConfigLayer:
    """`--set` wins over a setting's own flag."""
    own_flags = dotted({key: value for key, value in keywords.items() if key != "set"})
    set_flags = dotted(keywords.get("set", {}))
    flags = ConfigLayer.of(own_flags | set_flags, FLAG)
    for key, value in own_flags.items():
        if key in set_flags and str(count(value)) != str(count(set_flags[key])):
            flags = flags.with_note(key, f"--set replaces {shown(value)}, which another flag gave")
    return flags


def _module_folders(target: Target) -> tuple[str, ...]:
    if target.settings_file is None:
        return (os.getcwd(),)
    return os.getcwd(), str(target.settings_file.resolve().parent)


def _out(value: Any) -> Path | None:
    if value is None:
        return None
    if not isinstance(value, str) or value == "" or "\0" in value:
        raise UsageError(f"out must be the path of a folder, got {value!r}")
    return Path(value).expanduser()


def _max_time(value: Any) -> float | None:
    return None if value is None else duration("max_time", value)


def _switch(key: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{key} must be true or false, got {value!r}")
    return value
