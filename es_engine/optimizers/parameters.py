"""The kinds of named parameter, and their form in TOML. `minimize`, the optimizers and `tune` all use them."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from es_engine import validation
from es_engine.errors import UsageError, unknown
from es_engine.references import reference_to
from es_engine.storage import Tree
from es_engine.storage.tags import tagged, untagged

MOST_CHOICES = 1000
_LARGEST_REAL = 1e300  # so that a range's width is finite
_LARGEST_INTEGER = 10**15  # A float holds it exactly.
_RANGE_FIELDS = ("low", "high", "log", "step", "start", "type")
_CHOICE_FIELDS = ("choices", "start")


@dataclass(frozen=True)
class Range:
    """A number from `low` to `high`, both included. Equal ends fix it.

    With `log`, each factor gets the same room. With `step`, it takes only the values low, low + step and so on.
    """

    low: float
    high: float
    _: KW_ONLY
    log: bool = False
    step: float | None = None
    start: float | None = None

    type_name: ClassVar[str]

    def __post_init__(self) -> None:
        for name in ("low", "high", "step", "start"):
            if name in ("low", "high") or getattr(self, name) is not None:
                object.__setattr__(self, name, self._number(name, getattr(self, name)))
        object.__setattr__(self, "log", validation.flag("log", self.log))
        if self.low > self.high:
            raise UsageError(f"low must not be above high, got {self.low} and {self.high}")
        if self.log and self.low <= 0:
            raise UsageError(f"log needs a low above 0, got {self.low}")
        if self.log and self.step is not None:
            raise UsageError("log and step cannot go together; leave one out")
        if self.step is not None and not (self.step > 0 and _is_whole((self.high - self.low) / self.step)):
            raise UsageError(
                f"step must be above 0 and lead from {self.low} to {self.high} in whole steps, got {self.step}"
            )
        if self.start is not None:
            self.number_of("start", self.start)

    @property
    def spacing(self) -> float | None:
        """The distance between two neighbouring values, or None if there is none."""
        return self.step

    def number_of(self, name: str, value: Any) -> float:
        """The value, if the parameter can take it. `name` is for the message."""
        number = self._number(name, value)
        if not self.low <= number <= self.high:
            raise UsageError(f"{name} must lie from {self.low} to {self.high}, got {number}")
        if self.step is not None and not _is_whole((number - self.low) / self.step):
            raise UsageError(f"{name} must be {self.low} plus whole steps of {self.step}, got {number}")
        return number

    def table(self) -> Tree:
        """As `parameter_from` reads it."""
        fields = {"low": self.low, "high": self.high, "log": self.log, "step": self.step, "start": self.start}
        return {name: value for name, value in fields.items() if value is not None} | {"type": self.type_name}

    @staticmethod
    def _number(name: str, value: Any) -> float:
        return validation.between(name, value, -_LARGEST_REAL, _LARGEST_REAL)


class Real(Range):
    """A parameter that is a float: `Real(1e-5, 1, log=True)`."""

    type_name = "real"


class Integer(Range):
    """A parameter that is an int: `Integer(2, 60)`."""

    type_name = "integer"

    @property
    def spacing(self) -> float:
        return self.step or 1

    @staticmethod
    def _number(name: str, value: Any) -> float:
        return validation.whole(name, value, -_LARGEST_INTEGER, _LARGEST_INTEGER)


class Choice:
    """A parameter that takes one of some values, which have no order: `Choice("rk4", "euler")`."""

    def __init__(self, *values: Any, start: Any = None) -> None:
        if len(values) == 1 and isinstance(values[0], list | tuple | range | np.ndarray):
            values = tuple(values[0].tolist() if isinstance(values[0], np.ndarray) else values[0])
        validation.whole("the number of choices", len(values), 1, MOST_CHOICES)
        self.values = values
        self.start = start
        if start is not None:
            self.number_of("start", start)

    def number_of(self, name: str, value: Any) -> int:
        """The index of the value. `name` is for the message."""
        for index, choice in enumerate(self.values):
            if choice is value or _is_same(choice, value):
                return index
        raise UsageError(f"{name} must be one of {validation.shown(list(self.values))}, got {validation.shown(value)}")

    def table(self) -> Tree:
        """As `parameter_from` reads it. A value that no file can hold, such as a function, is given by its name."""
        table: Tree = {"choices": [_storable(value) for value in self.values]}
        if self.start is not None:
            table["start"] = _storable(self.start)
        return table

    def __repr__(self) -> str:
        start = "" if self.start is None else f", start={self.start!r}"
        return f"Choice({', '.join(map(repr, self.values))}{start})"


Parameter = Range | Choice
_RANGE_TYPES = {"real": Real, "float": Real, "integer": Integer, "int": Integer}


def parameter_from(name: str, written: Any) -> Parameter:
    """A parameter from itself, or from its form in TOML: a table, a list of choices, or one fixed value."""
    if isinstance(written, Parameter):
        return written
    try:
        if not isinstance(written, Mapping):
            return Choice(untagged(written) if isinstance(written, list) else [written])
        if "choices" in written:
            return _choice_from(written)
        return _range_from(written)
    except UsageError as error:
        raise UsageError(f"parameter {name}: {error}") from None


def _choice_from(table: Mapping[str, Any]) -> Choice:
    _refuse_other_fields(table, _CHOICE_FIELDS)
    if not isinstance(table["choices"], list):
        raise UsageError(f"choices must be a list, got {validation.shown(table['choices'])}")
    return Choice(untagged(table["choices"]), start=untagged(table.get("start")))


def _range_from(table: Mapping[str, Any]) -> Range:
    _refuse_other_fields(table, _RANGE_FIELDS)
    if "low" not in table or "high" not in table:
        raise UsageError(f"a range needs both ends, as in {{low = 0.01, high = 1.0}}, got {validation.shown(table)}")
    fields = dict(table)
    kind = validation.choice("type", fields.pop("type", "real"), _RANGE_TYPES)
    return _RANGE_TYPES[kind](**fields)


def _refuse_other_fields(table: Mapping[str, Any], known: tuple[str, ...]) -> None:
    for field in table:
        if field not in known:
            raise unknown("field", field, known)


def _is_whole(steps: float) -> bool:
    return math.isfinite(steps) and math.isclose(round(steps), steps, rel_tol=1e-9)


def _is_same(choice: Any, value: Any) -> bool:
    """True is not 1 here. An array is compared as a whole."""
    if isinstance(choice, np.ndarray) or isinstance(value, np.ndarray):
        return np.array_equal(choice, value)
    return isinstance(choice, bool) == isinstance(value, bool) and bool(choice == value)


def _storable(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list | tuple):
        items = [_storable(item) for item in value]
        return tagged(tuple(items)) if isinstance(value, tuple) else items
    if isinstance(value, dict):
        return {str(key): _storable(item) for key, item in value.items()}
    if value is None or isinstance(value, str | int | float | np.ndarray):
        return tagged(value)
    has_lasting_text = not callable(value) and " at 0x" not in str(value)  # as a path and a dataclass have
    return str(value) if has_lasting_text else reference_to(value)
