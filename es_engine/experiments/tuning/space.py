"""The search space of a study: the settings that it varies, and the values that each may take."""

import json
import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from es_engine import validation
from es_engine.errors import UsageError, unknown
from es_engine.storage.tags import tagged
from es_engine.training.config.files import read_toml
from es_engine.training.config.keys import dotted, is_setting
from es_engine.training.config.schema import MUTABLE_ON_RESUME, OPTION, TYPES, Flat, main_type

MAX_CHOICES = 1000
_DEFAULT_SPACES = Path(__file__).with_name("spaces.toml")
_STEP_SIZE_FACTOR = 10  # Without a default space, each step size is searched this far down and up from its start.
_LARGEST_END = 1e15
_RANGE_FIELDS = ("low", "high", "log", "step")
_WHOLE_OPTIONS = ("optimizer.population", "optimizer.top")


@dataclass(frozen=True)
class Choices:
    """A setting that takes one of a list of values."""

    values: list[Any]

    def suggest(self, trial: Any, key: str) -> Any:
        # Optuna cannot store lists or tables, and it takes 1 for true. So it chooses among the values as JSON texts.
        texts = [json.dumps(value) for value in self.values]
        distinct_texts = list(dict.fromkeys(texts))
        return json.loads(trial.suggest_categorical(key, distinct_texts))


@dataclass(frozen=True)
class Range:
    """A setting that takes a number from `low` to `high`. If these are integers, so is the setting."""

    low: float
    high: float
    log: bool
    step: float | None

    @property
    def values(self) -> list[Any]:
        """The two ends."""
        return [self.low, self.high]

    def suggest(self, trial: Any, key: str) -> Any:
        if isinstance(self.low, float):
            return trial.suggest_float(key, self.low, self.high, log=self.log, step=self.step)
        value = trial.suggest_int(key, self.low, self.high, log=self.log, step=self.step or 1)
        if key == "optimizer.population" and self.step is None:  # Mirrored sampling needs an even population.
            return self._made_even(value)
        return value

    def _made_even(self, value: int) -> int:
        if value % 2 == 0:
            return value
        return value + 1 if value < self.high else value - 1


SearchSpace = dict[str, Choices | Range]


def read_space(given: Any) -> Flat:
    """From a TOML file or a dict: for each dotted key, a range or a list of values as it was written."""
    tree = read_toml(Path(given).expanduser()) if isinstance(given, str | os.PathLike) else given
    written = dotted(tree) if isinstance(tree, Mapping) else {}
    if not written:
        raise UsageError(f"space must be a TOML file or a dict that names at least one setting, got {given!r:.200}")
    for key in written:
        if key in MUTABLE_ON_RESUME or key == "seed" or not is_setting(key):
            raise UsageError(f"{key} is the same for every trial, so that they can be compared; give it as a flag")
    return {key: _as_stored(key, value) for key, value in written.items()}


def default_space(settings: Flat) -> Flat:
    """The written space for a study without one. `settings` are those of the first trial."""
    algorithm = settings["algorithm"]
    listed = read_toml(_DEFAULT_SPACES).get(algorithm)
    written = dotted(listed) if listed else _around_step_sizes(settings)
    if not written:
        raise UsageError(f"there is no default search space for {algorithm}; give one with --space")
    return written


def parse_space(written: Flat, settings: Flat) -> SearchSpace:
    """Check a written space. `settings` are those of the first trial."""
    space: SearchSpace = {}
    for key in _sampling_order(written):
        if isinstance(written[key], dict):
            space[key] = _range(key, written[key], first_value=settings.get(key))
        else:
            space[key] = _choices(key, written[key])
    return space


def _as_stored(key: str, written: Any) -> Any:
    """A tuple or an array lists the choices, as a list does. One that is among the choices stays what it is."""
    if isinstance(written, np.ndarray):
        return written.tolist()
    if not isinstance(written, tuple):
        return tagged(written)
    if len(written) == 2 and all(type(item) in (int, float) for item in written):
        low, high = written
        message = f"the space has two choices for {key}, {low} and {high}; write choices as a list, and a range as"
        warnings.warn(f"{message} {{'low': {low}, 'high': {high}}}", RuntimeWarning, stacklevel=2)
    return tagged(list(written))


def _around_step_sizes(settings: Flat) -> Flat:
    written = {}
    for key, value in settings.items():
        is_step_size = key.startswith(OPTION) and key.endswith(("sigma", "learning_rate"))
        if is_step_size and isinstance(value, float) and value > 0:
            written[key] = {"low": value / _STEP_SIZE_FACTOR, "high": value * _STEP_SIZE_FACTOR, "log": True}
    return written


def _sampling_order(written: Flat) -> list[str]:
    """The algorithm comes first, because it decides which options apply. Then come the ranges, then the choices.

    The order changes what the sampler draws. Saving a study puts the choices above the ranges in its TOML file, so
    the order must not depend on how the two were mixed.
    """
    others = [key for key in written if key != "algorithm"]
    ranges = [key for key in others if isinstance(written[key], dict)]
    choices = sorted(key for key in others if key not in ranges)
    first = ["algorithm"] if "algorithm" in written else []
    return first + ranges + choices


def _choices(key: str, written: Any) -> Choices:
    values = written if isinstance(written, list) else [written]
    validation.whole(f"the number of choices for {key}", len(values), 1, MAX_CHOICES)
    return Choices(values)


def _range(key: str, written: dict[str, Any], first_value: Any) -> Range:
    for name in written:
        if name not in _RANGE_FIELDS:
            raise unknown(f"field in the range of {key}", name, _RANGE_FIELDS)
    if "low" not in written or "high" not in written:
        raise UsageError(f"the range of {key} needs both ends, as in {{low = 0.01, high = 1.0}}, got {written}")

    numbers = _range_numbers(key, written, first_value)
    low, high = numbers["low"], numbers["high"]
    step = numbers.get("step")
    log = written.get("log", False)
    if not low < high:
        raise UsageError(f"the range of {key} needs low below high, got {low} and {high}")
    if not isinstance(log, bool) or (log and (low <= 0 or step is not None)):
        raise UsageError(f"log of {key} must be true or false, and true needs a low above 0 and no step, got {written}")
    if step is not None and not _divides(step, high - low):
        raise UsageError(f"step of {key} must be above 0 and lead from {low} to {high} in whole steps, got {step}")
    return Range(low, high, log, step)


def _range_numbers(key: str, written: dict[str, Any], first_value: Any) -> dict[str, float]:
    """The low, the high and the step if there is one: all as integers, or all as floats."""
    numbers: dict[str, float] = {}
    for name in ("low", "high", "step"):
        if name in written:
            numbers[name] = validation.between(f"{name} of {key}", written[name], -_LARGEST_END, _LARGEST_END)
    if isinstance(first_value, float):  # For sigma, a range from 1 to 2 is one of real numbers.
        is_whole = False
    elif key in _WHOLE_OPTIONS or main_type(TYPES.get(key)) is int:  # For a count, 1e3 is a whole number.
        is_whole = all(number.is_integer() for number in numbers.values())
    else:
        is_whole = all(isinstance(written[name], int) for name in numbers)
    if is_whole:
        return {name: int(number) for name, number in numbers.items()}
    return numbers


def _divides(step: float, length: float) -> bool:
    if step <= 0:
        return False
    steps = length / step
    return math.isclose(round(steps), steps, rel_tol=1e-9)
