"""What the user asked for, from a file, flags or keywords, before any default is added."""

import datetime
import difflib
import hashlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from es_engine.errors import UsageError, unknown
from es_engine.policies.keras.models import is_model, policy_name
from es_engine.quantities import count, duration
from es_engine.references import is_loadable, reference_to
from es_engine.rollouts.tasks.custom import Task
from es_engine.search.folder import CONFIG_FILE
from es_engine.storage import Tree
from es_engine.training.config.files import VERSION_KEY, read_toml, with_added_settings
from es_engine.training.config.schema import MUTABLE_ON_RESUME, OPEN_TABLES, STOPS, TABLES, TYPES, Flat, setting_named

DEEPEST = 20
_INVOCATION = ("out", "workers", "max_time", "quiet")  # these belong to one start of a run, and are not stored
_ALIASES = {name: f"optimizer.{name}" for name in ("population", "sigma", "learning_rate")} | {"env_arg": "env_args"}
_OBJECTS = ("env", "algorithm", "policy")  # Python may give the thing itself in place of its name


@dataclass
class Request:
    file: Flat = field(default_factory=dict)
    flags: Flat = field(default_factory=dict)
    complete: bool = False  # the file holds every setting
    objects: dict[str, Any] = field(default_factory=dict)
    folders: tuple[str, ...] = ()  # in which to look for the user's modules
    out: Path | None = None
    workers: int | None = None
    max_time: float | None = None
    quiet: bool = False

    @property
    def given(self) -> Flat:
        """The file's settings, then the flags'."""
        return overlay(self.file, self.flags)

    def fingerprint(self) -> str:
        """Tells apart objects that share a name, such as two lambdas."""
        import cloudpickle

        nameless = [each for each in self.objects.values() if not is_loadable(reference_to(each))]
        try:
            return "".join(hashlib.sha256(cloudpickle.dumps(_essence(each))).hexdigest() for each in nameless)
        except Exception:  # then the name must do
            return ""


def read_request(target: Any, keywords: Mapping[str, Any]) -> Request:
    """`target` is an environment, a settings file, a run folder or None. A keyword that is None is not given."""
    request = Request(folders=(os.getcwd(),))
    keywords = {key: value for key, value in keywords.items() if value is not None}
    overrides = keywords.pop("set", {})
    if keywords.pop("no_compile", False):
        keywords["compile"] = False
    if (path := _settings_file(target)) is not None:
        tree = read_toml(path)
        request.complete = tree.pop(VERSION_KEY, None) is not None
        request.file = dotted(tree)
        if request.complete:
            request.file = with_added_settings(request.file)
        request.folders += (str(path.resolve().parent),)
        if Path(target).expanduser().is_dir():
            keywords.setdefault("out", path.parent)
    elif target is not None:
        keywords["env"] = target
    for key in _OBJECTS:
        if key in keywords and not isinstance(keywords[key], str | os.PathLike):
            request.objects[key] = _checked_object(key, keywords[key])
            keywords[key] = (policy_name if key == "policy" else reference_to)(keywords[key])
    if not isinstance(start := keywords.get("warm_start", ""), str | os.PathLike):
        raise UsageError(f"warm_start must be the path of a saved policy, such as run.folder, got {start!r:.80}")
    request.flags = dotted(keywords) | dotted(overrides)
    if (
        request.complete
        and request.file["physics"] == "simd"
        and request.flags.keys() - {*_INVOCATION, *MUTABLE_ON_RESUME, "seed"}
    ):
        request.file["physics"] = "auto"  # it records a choice, which the flags may overturn, as --no-compile does
    own = {key: layer.pop(key) for layer in (request.file, request.flags) for key in _INVOCATION if key in layer}
    if not isinstance(own.get("quiet", False), bool):
        raise UsageError(f"quiet must be true or false, got {own['quiet']!r}")
    if "out" in own and not (isinstance(own["out"], str) and own["out"] and "\0" not in own["out"]):
        raise UsageError(f"out must be the path of a folder, got {own['out']!r}")
    request.out = Path(own["out"]).expanduser() if "out" in own else None
    request.max_time = duration("max_time", own["max_time"]) if "max_time" in own else None
    request.workers, request.quiet = count(own.get("workers")), own.get("quiet", False)
    return request


def overlay(lower: Flat, upper: Flat) -> Flat:
    """`upper` over `lower`. Any stop replaces all of the lower ones, and ARS keeps its share of top directions."""
    merged = {key: value for key, value in lower.items() if not (key in STOPS and upper.keys() & STOPS)}
    sizes = [count(layer.get("optimizer.population")) for layer in (lower, upper)]
    top = count(lower.get("optimizer.top", 0))
    if all(isinstance(number, int) and number > 0 for number in (*sizes, top)):
        merged["optimizer.top"] = max(1, top * sizes[1] // sizes[0])
    return merged | upper


def dotted(tree: Tree) -> Flat:
    """Settings by their one dotted key, whatever the nesting and spelling that they came in."""
    flat: Flat = {}
    for key, value in _entries(tree, ""):
        if key in flat and flat[key] != value:
            raise UsageError(f"{key} is given twice, as {flat[key]!r:.80} and as {value!r:.80}")
        flat[key] = value
    return flat


def _entries(tree: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(tree, Mapping):
        raise UsageError(f"{prefix[:-1] or 'set'} must be a table of settings, got {tree!r:.80}")
    for name, value in tree.items():
        if value is None and not f"{prefix}{name}".startswith(OPEN_TABLES):
            raise UsageError(f"{prefix}{name} cannot be None; give it a value, or leave it out")
        table, dot, rest = f"{prefix}{name}".strip().partition(".")
        table = _ALIASES.get(_spelled(table), _spelled(table))
        key = table + dot + (rest if table in ("env_args", "agents") else _spelled(rest))
        if key in TABLES or key in OPEN_TABLES:
            yield from _entries(value, f"{key}.")
        elif key in TYPES or key in _INVOCATION or table.partition(".")[0] in OPEN_TABLES:
            yield key, _plain(key, value, 0)
        else:
            raise _unknown_key(key)


def _spelled(name: str) -> str:
    return name.lower().replace("-", "_")


def misplaced(key: str) -> UsageError | None:
    """The error for a setting in a table that is not its own."""
    table, _, name = key.partition(".")
    right = name if name in (*_INVOCATION, *_ALIASES) else setting_named(name)
    if right is None or _ALIASES.get(right) == key:  # that is this very setting
        return None
    where = f" In a file, it goes above [{table}] and every other table" * ("." not in right)
    return UsageError(f"unknown setting {key!r}; did you mean {right!r}?{where}")


def _unknown_key(key: str) -> UsageError:
    if key.partition(".")[0] in TABLES and (error := misplaced(key)):
        return error
    known = [*TYPES, *_INVOCATION, *TABLES, *OPEN_TABLES, "population", "sigma", "learning_rate"]
    known += [
        f"{table}.{key.partition('.')[2]}" for table in OPEN_TABLES if "." in key and key.split(".")[0] not in TABLES
    ]
    by_last_part = {each.rpartition(".")[2]: each for each in reversed(known)}
    if "." not in key and (near := difflib.get_close_matches(key[:200], by_last_part, 1, 0.8)):
        return UsageError(f"unknown setting {key!r}; did you mean {by_last_part[near[0]]!r}?")
    return unknown("setting", key, known)


def _plain(key: str, value: Any, depth: int) -> Any:
    """The value as a file will give it back, so that a resumed run sees what the first one saw."""
    if depth > DEEPEST:
        raise UsageError(f"{key} is nested more than {DEEPEST} deep")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(key, each, depth + 1) for each in value]
    if isinstance(value, Mapping) and all(isinstance(name, str) for name in value):
        return {name: _plain(key, each, depth + 1) for name, each in value.items()}
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, datetime.date | datetime.time):  # TOML reads 03:50:00 as a time of day
        return str(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if callable(value) and not key.startswith("env_args") and is_loadable(reference_to(value)):
        return reference_to(value)
    raise UsageError(
        f"{key} holds a {type(value).__name__}, which a settings file cannot; use numbers, text, lists and tables, "
        "or make the environment in a function of your own"
    )


def _settings_file(target: Any) -> Path | None:
    if not isinstance(target, str | os.PathLike):
        return None
    path = Path(target).expanduser()
    if path.suffix.lower() == ".toml" or (os.path.isfile(path) and path.suffix not in (".py", ".h5")):
        return path
    if os.path.isfile(path / CONFIG_FILE):
        return path / CONFIG_FILE
    if path.suffix in (".py", ".h5") or (os.path.isdir(path) and os.sep in str(target)):
        raise UsageError(f"{target} is no settings file or run folder; name a function in a file as file.py:make")
    return None


def _checked_object(key: str, thing: Any) -> Any:
    if not callable(thing):
        expected = "a function that makes the environment, as each rank needs its own" if key == "env" else "a class"
        expected = "a Keras model or a function that returns one" if key == "policy" else expected
        raise UsageError(f"{key} must be a name, or {expected}; got a {type(thing).__name__}")
    return thing


def _essence(thing: Any) -> Any:
    """What decides a function's behaviour, without the file and line at which it was typed."""
    thing = getattr(thing, "__wrapped__", thing)
    if is_model(thing):
        return [array.tobytes() for array in thing.get_weights()]
    if hasattr(thing, "co_code"):
        return thing.co_code, thing.co_names, [_essence(constant) for constant in thing.co_consts]
    if hasattr(thing, "__code__"):
        cells = [cell.cell_contents for cell in thing.__closure__ or ()]
        used = [thing.__globals__.get(name) for name in thing.__code__.co_names]
        simple = [each for each in cells + used if isinstance(each, int | float | str | tuple | list | dict)]
        return _essence(thing.__code__), thing.__defaults__, simple
    if isinstance(thing, Task):
        spaces = repr((thing.observation_space, thing.action_space))
        return _essence(thing.reset), _essence(thing.step), thing.state_size, thing.max_steps, spaces
    if hasattr(thing, "func"):
        return _essence(thing.func), thing.args, thing.keywords
    return thing if isinstance(thing, int | float | str | tuple) else None
