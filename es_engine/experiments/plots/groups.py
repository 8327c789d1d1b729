"""Which runs are seeds of one experiment, and what to call it."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from es_engine.experiments.plots.records import Record
from es_engine.experiments.tables import setting_name, setting_text
from es_engine.training.config.schema import MUTABLE_ON_RESUME

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

_FIRST = ("policy", "preset", "optimizer.sigma", "optimizer.learning_rate", "optimizer.population")
_DERIVED = ("optimizer.top", "optimizer.table_size")  # these mostly follow from other settings
_MOST_NAMED = 4  # beyond this many differences, a label has only those that tell the groups apart


@dataclass(frozen=True)
class Group:
    label: str
    records: list[Record]


def group_records(records: list[Record]) -> dict[str, list[Group]]:
    """The groups of each environment."""
    by_env = _partition(records, lambda record: str(record.settings["env"]))
    policies = ["policy"] if any(len(_split(members, ["policy"])) > 1 for members in by_env.values()) else []
    return {env: _groups(members, policies) for env, members in by_env.items()}


def _partition(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    parts: dict[K, list[T]] = {}
    for item in items:
        parts.setdefault(key(item), []).append(item)
    return parts


def _groups(records: list[Record], always: list[str]) -> list[Group]:
    keys = sorted(
        {key for record in records for key in record.settings} - MUTABLE_ON_RESUME - {"seed"}, key=_importance
    )
    groups = []
    for family in sorted(_split(records, ["algorithm"]), key=lambda family: str(family[0].settings["algorithm"])):
        differing = [key for key in keys if len(_split(family, [key])) > 1]
        named = _telling(family, differing)
        shown = [key for key in dict.fromkeys([*always, *named]) if key in keys]
        more = ["..."] if set(differing) - set(shown) - set(_DERIVED) else []
        for members in sorted(_split(family, keys), key=lambda members: _order(members[0], shown)):
            words = [setting_text(members[0].settings["algorithm"]), *(_word(members[0], key) for key in shown), *more]
            groups += _without_repeats(", ".join(words), members)
    counts = Counter(group.label for group in groups)  # values may differ past the digits that a label shows
    return [
        Group(f"{each.label}, {setting_text(each.records[0].folder)}", each.records) if counts[each.label] > 1 else each
        for each in groups
    ]


def _telling(family: list[Record], differing: list[str]) -> list[str]:
    named = [key for key in differing if key not in _DERIVED]
    named = named if len(named) <= _MOST_NAMED else []
    for key in differing:
        if len(_split(family, [*named, key])) > len(_split(family, named)):
            named.append(key)
    return named


def _without_repeats(label: str, records: list[Record]) -> list[Group]:
    """A seed that comes twice is no second sample. It was run another way, as on more ranks, which the folder tells."""
    if len(_split(records, ["seed"])) == len(records):
        return [Group(label, records)]
    parts = _partition(records, lambda record: record.folder.parent)
    if len(parts) == len(records) or any(len(_split(part, ["seed"])) < len(part) for part in parts.values()):
        parts = _partition(records, lambda record: record.folder)
    return [Group(f"{label}, {setting_text(folder)}", part) for folder, part in parts.items()]


def _split(records: list[Record], keys: list[str]) -> list[list[Record]]:
    return list(_partition(records, lambda record: repr([record.settings.get(key) for key in keys])).values())


def _importance(key: str) -> tuple[int, str]:
    return _FIRST.index(key) if key in _FIRST else len(_FIRST) + (key in _DERIVED), key


def _order(record: Record, keys: list[str]) -> list[tuple[float, str]]:
    values = (record.settings.get(key) for key in keys)
    return [(value, "") if isinstance(value, int | float) else (0, str(value)) for value in values]


def _word(record: Record, key: str) -> str:
    text = setting_text(record.settings.get(key, "default"))
    return text if key == "policy" else f"{setting_name(key)}={text}"
