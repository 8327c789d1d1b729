"""Settings that know where each of their values came from."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Origin:
    """Where a value came from, and what the rules did about it. Its text is the value's comment in config.toml."""

    source: str
    reason: str = ""
    """How a rule chose a value, where the user's own values were left alone."""
    note: str = ""
    """How a rule changed or dropped a value that the user wrote. The run also prints this when it starts."""

    @classmethod
    def from_text(cls, text: str) -> "Origin":
        """Read a stored origin. Its note becomes part of the reason, because it has been printed already."""
        source, _, reason = text.partition(": ")
        return cls(source, reason)

    @property
    def is_users(self) -> bool:
        """Whether the user wrote the value, or may have."""
        return self.source in (FLAG.source, FILE.source, CHECKPOINT.source)

    def because(self, reason: str) -> "Origin":
        return dataclasses.replace(self, reason=_joined(self.reason, reason))

    def noting(self, note: str) -> "Origin":
        return dataclasses.replace(self, note=_joined(self.note, note))

    def without_note(self) -> "Origin":
        return dataclasses.replace(self, note="")

    def __str__(self) -> str:
        details = _joined(self.reason, self.note)
        return f"{self.source}: {details}" if details else self.source


FLAG = Origin("flag")  # A keyword of `es.train` counts as a flag.
FILE = Origin("file")
PRESET = Origin("preset")
DEFAULT = Origin("default")
STUDY = Origin("study")  # A study chose the value for one of its trials.
CHECKPOINT = Origin("checkpoint")  # The value is from a checkpoint that does not say where it came from.


class ConfigLayer(Mapping[str, Any]):
    """An immutable mapping from dotted key to value, with an origin for each value."""

    def __init__(self, values: Mapping[str, Any], origins: Mapping[str, Origin]) -> None:
        self._values = dict(values)
        self._origins = {key: origins[key] for key in values}

    @classmethod
    def of(cls, values: Mapping[str, Any], origin: Origin) -> "ConfigLayer":
        """A layer whose values all have the same origin."""
        return cls(values, dict.fromkeys(values, origin))

    @property
    def origins(self) -> dict[str, Origin]:
        return dict(self._origins)

    def origin(self, key: str) -> Origin:
        return self._origins[key]

    def with_value(self, key: str, value: Any, origin: Origin) -> "ConfigLayer":
        return self | ConfigLayer.of({key: value}, origin)

    def with_reason(self, key: str, reason: str) -> "ConfigLayer":
        return self.with_value(key, self[key], self.origin(key).because(reason))

    def with_note(self, key: str, note: str) -> "ConfigLayer":
        return self.with_value(key, self[key], self.origin(key).noting(note))

    def only(self, keys: Iterable[str]) -> "ConfigLayer":
        kept = set(keys)
        return ConfigLayer({key: value for key, value in self.items() if key in kept}, self._origins)

    def without(self, keys: Iterable[str]) -> "ConfigLayer":
        return self.only(self.keys() - set(keys))

    def starting_with(self, *prefixes: str) -> "ConfigLayer":
        return self.only(key for key in self if key.startswith(prefixes))

    def __or__(self, upper: "ConfigLayer") -> "ConfigLayer":
        """Both layers, with the values of `upper` winning. `merge.overlay` does this and applies the rules too."""
        return ConfigLayer({**self, **upper}, self.origins | upper.origins)

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"ConfigLayer({self._values!r}, {self._origins!r})"


EMPTY = ConfigLayer({}, {})


def _joined(first: str, second: str) -> str:
    return "; ".join(part for part in (first, second) if part)
