"""The keys of settings as users write them: their one spelling, and the message for a wrong one."""

from collections.abc import Iterator, Mapping
from typing import Any

from es_engine.errors import UsageError, unknown
from es_engine.nesting import check_depth
from es_engine.spelling import nearest
from es_engine.storage.tags import tagged
from es_engine.training.config.learner_table import flat_entries
from es_engine.training.config.schema import LEARNER, OPEN_TABLES, TABLES, TYPES, Flat, flatten, is_table
from es_engine.training.config.values import storable
from es_engine.validation import shown

INVOCATION_KEYS = ("out", "workers", "max_time", "quiet", "overwrite")
"""These belong to one start of a run, and are not stored."""

_SHORT_OPTIONS = ("population", "sigma", "learning_rate")  # These options may be written without `optimizer.`.
_ALIASES = {name: f"optimizer.{name}" for name in _SHORT_OPTIONS} | {"env_arg": "env_args"}
_CASE_SENSITIVE_TABLES = ("env_args", "agents")


def dotted(tree: Any) -> Flat:
    """What a user wrote, by dotted key in its one spelling. Refuses unknown keys and values that no file can hold."""
    flat: Flat = {}
    for written_key, written_value in _with_learners_opened(_entries(tree)):
        check_depth(written_key, written_key.count(".") - 1)
        if written_value is None and not written_key.startswith(OPEN_TABLES):
            raise UsageError(f"{written_key} cannot be None; give it a value, or leave it out")
        key = _spelled_key(written_key)
        if not (is_setting(key) or key in INVOCATION_KEYS):
            raise _unknown_key_error(key)
        value = storable(key, written_value)
        if key in flat and tagged(flat[key]) != tagged(value):
            raise UsageError(f"{key} is given twice, as {flat[key]!r:.80} and as {value!r:.80}")
        flat[key] = value
    return flat


def is_setting(key: str) -> bool:
    """Whether a dotted key names a stored setting."""
    table, _, name = key.partition(".")
    return key in TYPES or (table in OPEN_TABLES and name != "")


def setting_named(name: str) -> str | None:
    """The key that is `name` or ends in it, such as `rollout.max_steps` for `max-steps`."""
    name = _spelled(name)
    for key in TYPES:
        if name in (key, key.partition(".")[2]):
            return key
    return None


def misplaced_error(key: str) -> UsageError | None:
    """The error for a setting that was written in the wrong table. None if `key` is no such mistake."""
    table, _, name = key.partition(".")
    if _ALIASES.get(name) == key:
        return None
    right_key = name if name in (*INVOCATION_KEYS, *_ALIASES) else setting_named(name)
    if right_key is None:
        return None
    message = f"unknown setting {key!r}; did you mean {right_key!r}?"
    if "." not in right_key:
        message += f" In a file, it goes above [{table}] and every other table"
    return UsageError(message)


def _entries(tree: Any) -> Iterator[tuple[str, Any]]:
    """Each key and value, with the tables opened. Two entries may turn out to have the same key."""
    _require_table("set", tree)
    for name, value in tree.items():
        key = _spelled_key(str(name))
        if is_table(key):
            _require_table(key, value)
            yield from flatten({key: value}).items()
        else:
            yield str(name), value


def _with_learners_opened(entries: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    for written, value in entries:
        if _spelled(written.strip()).startswith(LEARNER):
            yield from flat_entries(written.strip(), value)
        else:
            yield written, value


def _require_table(name: str, value: Any) -> None:
    if not isinstance(value, Mapping):
        raise UsageError(f"{name} must be a table of settings, got {shown(value)}")


def _spelled_key(written: str) -> str:
    first, dot, rest = written.strip().partition(".")
    first = _spelled(first)
    first = _ALIASES.get(first, first)
    if first + dot == LEARNER:
        policy, inner_dot, option = rest.rpartition(".")
        rest = policy + inner_dot + _spelled(option) if inner_dot else rest
    elif first not in _CASE_SENSITIVE_TABLES:
        rest = _spelled(rest)
    return first + dot + rest


def _spelled(name: str) -> str:
    return name.lower().replace("-", "_")


def _unknown_key_error(key: str) -> UsageError:
    known = [*TYPES, *INVOCATION_KEYS, *TABLES, *OPEN_TABLES, *_SHORT_OPTIONS]
    table, dot, name = key.partition(".")
    if not dot:
        return _missing_table_error(key, known) or unknown("setting", key, known)
    if table in TABLES:
        return misplaced_error(key) or unknown("setting", key, known)
    # The table is misspelt. If an open table was meant, then any name in it is right.
    in_open_tables = [f"{open_table}.{name}" for open_table in OPEN_TABLES if name]
    return unknown("setting", key, known + in_open_tables)


def _missing_table_error(name: str, known: list[str]) -> UsageError | None:
    """The error for a name that is close to the last part of a key, such as `reward_shift`."""
    by_last_part: dict[str, str] = {}
    for key in known:
        by_last_part.setdefault(key.rpartition(".")[2], key)
    guess = nearest(name[:200], by_last_part)
    if guess is None:
        return None
    return UsageError(f"unknown setting {name!r}; did you mean {by_last_part[guess]!r}?")
