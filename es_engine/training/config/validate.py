"""Step 4, validate: turn values as people write them into `Settings`, or name the first value that is wrong."""

import re
from collections.abc import Mapping
from typing import Any

from es_engine import validation
from es_engine.errors import UsageError
from es_engine.optimizers.options import unknown_option
from es_engine.quantities import count, duration
from es_engine.rollouts.step_info import checked_names
from es_engine.storage.tags import untagged
from es_engine.training.config.keys import misplaced_error
from es_engine.training.config.schema import OPEN_TABLES, TABLES, TYPES, Settings, main_type
from es_engine.training.config.values import as_option

_DURATIONS = ("checkpoint_every", "rollout.timeout")
_TRUE_WORDS = ("true", "t", "yes", "y", "on", "1")
_FALSE_WORDS = ("false", "f", "no", "n", "off", "0")


def validate(flat: Mapping[str, Any]) -> Settings:
    """Settings from values by dotted key. An unknown key, which a later release may have stored, is ignored."""
    fields: dict[str, Any] = {}
    tables: dict[str, dict[str, Any]] = {name: {} for name in (*OPEN_TABLES, *TABLES)}
    for key, value in flat.items():
        table, _, name = key.partition(".")
        if table in ("optimizer", "learners"):
            tables[table][name] = as_option(value)
        elif table in OPEN_TABLES:
            tables[table][name] = untagged(value)
        elif key in TYPES and table in TABLES:
            tables[table][name] = checked_setting(key, value)
        elif key in TYPES:
            fields[key] = checked_setting(key, value)
    for table, values in tables.items():
        fields[table] = TABLES[table](**values) if table in TABLES else values
    return Settings(**fields)


def checked_setting(key: str, value: Any) -> Any:
    """The value of one setting in its plain form. `key` is in `TYPES`."""
    annotation = TYPES[key]
    if isinstance(value, bool) and annotation is not bool:
        raise UsageError(f"{key} is not a switch, got {str(value).lower()}")
    if key == "wrappers":
        return _wrappers(untagged(value))
    if key == "info":
        return checked_names(untagged(value))
    if key in _DURATIONS:
        value = duration(key, value)
    return validation.checked(key, _as_meant(value, main_type(annotation)), annotation)


def check_option_names(settings: Settings, known: list[str]) -> None:
    """Refuse an option that the algorithm does not have. The algorithm itself checks the values."""
    for option in settings.optimizer:
        if option in known:
            continue
        misplaced = misplaced_error(f"optimizer.{option}")
        raise misplaced or unknown_option(f"option of {settings.algorithm}", option, known)


def _as_meant(value: Any, kind: Any) -> Any:
    """Accept the other ways in which people write a value. Anything else is left for the check to refuse."""
    if kind is bool:
        return _as_bool(value)
    if kind is tuple and isinstance(value, list | tuple):
        return [_as_float(item) for item in value]
    if kind is str or not isinstance(value, str):
        return value
    value = count(value.strip().lower())
    if kind is int:
        return _as_int(value)
    if kind in (float, tuple):
        return _as_float(value)
    return value


def _as_bool(value: Any) -> Any:
    word = value.lower() if isinstance(value, str) else None
    if value == 1 or word in _TRUE_WORDS:
        return True
    if value == 0 or word in _FALSE_WORDS:
        return False
    return value


def _as_int(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return int(re.sub(r"\.0+$", "", value))
    except ValueError:
        return value


def _as_float(value: Any) -> Any:
    if isinstance(value, bool):  # Only a bound of a pair gets here as a bool.
        return float(value)
    if not isinstance(value, str):
        return value
    # Python allows an underscore only between two digits. A setting may have one next to the point too.
    digits = re.sub(r"(?<=[^_])_(?=[^_])", "", value)
    try:
        return float(digits)
    except ValueError:
        return value


def _wrappers(value: Any) -> tuple[dict[str, Any], ...]:
    """One wrapper may be written without a list, and a wrapper without arguments as its name."""
    wrappers = []
    for written in value if isinstance(value, list | tuple) else [value]:
        wrapper = dict(written) if isinstance(written, dict) else {"name": written}
        name = wrapper.get("name")
        if not isinstance(name, str) or name.startswith(("[", "{")):  # A flag that is not valid TOML stays text.
            example = '{name = "ResizeObservation", shape = [84, 84]}'
            raise UsageError(f"a wrapper is a name, or a table such as {example}, got {written!r:.200}")
        wrappers.append(wrapper)
    return tuple(wrappers)
