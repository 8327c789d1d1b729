"""The settings that a study varies, and the values that each may take."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from es_engine import validation
from es_engine.errors import UsageError, unknown
from es_engine.training.config.files import read_toml
from es_engine.training.config.parse import dotted
from es_engine.training.config.schema import MUTABLE_ON_RESUME, OPEN_TABLES, TYPES, Flat

MOST_CHOICES = 1000
_DEFAULTS = Path(__file__).with_name("spaces.toml")
_AROUND = 10  # how far from the start, as a factor, an unlisted algorithm's step sizes are searched
_LARGEST = 1e15


@dataclass(frozen=True)
class Choices:
    values: list[Any]

    def suggest(self, trial: Any, key: str) -> Any:
        """Optuna stores only plain values, and takes 1 for true, so it chooses among texts."""
        return json.loads(trial.suggest_categorical(key, list(dict.fromkeys(map(json.dumps, self.values)))))


@dataclass(frozen=True)
class Range:
    low: float  # both are int for whole numbers
    high: float
    log: bool
    step: float | None

    @property
    def values(self) -> list[Any]:
        """Its ends."""
        return [self.low, self.high]

    def suggest(self, trial: Any, key: str) -> Any:
        if isinstance(self.low, float):
            return trial.suggest_float(key, self.low, self.high, log=self.log, step=self.step)
        value = trial.suggest_int(key, self.low, self.high, log=self.log, step=self.step or 1)
        if key == "optimizer.population" and self.step is None:  # mirrored sampling needs pairs
            return value + value % 2 if value < self.high else value - value % 2
        return value


Space = dict[str, Choices | Range]


def read_space(given: Any) -> Flat:
    """From a file or a dict: a range or a list of values, as written, for each dotted key."""
    tree = read_toml(Path(given).expanduser()) if isinstance(given, str | os.PathLike) else given
    if not isinstance(tree, Mapping) or not (written := dotted(dict(tree))):
        raise UsageError(f"space must be a TOML file or a dict that names at least one setting, got {given!r:.200}")
    for key in written:
        if key in (*MUTABLE_ON_RESUME, "seed") or not (key in TYPES or key.partition(".")[0] in OPEN_TABLES):
            raise UsageError(f"{key} is the same for every trial, so that they can be compared; give it as a flag")
    return written


def default_space(settings: Flat) -> Flat:
    """For the complete settings of the first trial."""
    listed = read_toml(_DEFAULTS).get(settings["algorithm"])
    found = dotted(listed or {}) or {
        key: {"low": value / _AROUND, "high": value * _AROUND, "log": True}
        for key, value in settings.items()
        if key.startswith("optimizer.") and key.endswith(("sigma", "learning_rate"))
        if isinstance(value, float) and value > 0
    }
    if not found:
        raise UsageError(f"there is no default search space for {settings['algorithm']}; give one with --space")
    return found


def parse_space(written: Flat, settings: Flat) -> Space:
    """`settings` are the first trial's. They show which ranges are of real numbers, whatever their ends look like."""
    # The order steers the sampler, so it must be one that survives a TOML file: ranges as written, choices by name.
    keys = sorted(written, key=lambda key: "" if isinstance(written[key], dict) else key)
    keys.sort(key=lambda key: key != "algorithm")  # it decides which options apply
    return {key: _dimension(key, written[key], isinstance(settings.get(key), float)) for key in keys}


def _dimension(key: str, written: Any, real: bool) -> Choices | Range:
    if not isinstance(written, dict):
        values = written if isinstance(written, list) else [written]
        validation.whole(f"the number of choices for {key}", len(values), 1, MOST_CHOICES)
        return Choices(values)
    for name in written.keys() - {"low", "high", "log", "step"}:
        raise unknown(f"field in the range of {key}", name, ["low", "high", "log", "step"])
    if not {"low", "high"} <= written.keys():
        raise UsageError(f"the range of {key} needs both ends, as in {{low = 0.01, high = 1.0}}, got {written}")
    names = [name for name in ("low", "high", "step") if name in written]
    numbers = {name: validation.between(f"{name} of {key}", written[name], -_LARGEST, _LARGEST) for name in names}
    counted = key in ("optimizer.population", "optimizer.top") or TYPES.get(key) is int
    if not real and all(isinstance(written[name], int) or (counted and numbers[name] % 1 == 0) for name in names):
        numbers = {name: int(number) for name, number in numbers.items()}
    low, high, step, log = numbers["low"], numbers["high"], numbers.get("step"), written.get("log", False)
    if not low < high:
        raise UsageError(f"the range of {key} needs low below high, got {low} and {high}")
    if not isinstance(log, bool) or (log and (low <= 0 or step is not None)):
        raise UsageError(f"log of {key} must be true or false, and true needs a low above 0 and no step, got {written}")
    if step is not None and not (step > 0 and math.isclose(round(steps := (high - low) / step), steps, rel_tol=1e-9)):
        raise UsageError(f"step of {key} must be above 0 and lead from {low} to {high} in whole steps, got {step}")
    return Range(low, high, log, step)
