"""The search space of a study: the settings that it varies, and the values that each may take."""

import json
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from es_engine.errors import UsageError
from es_engine.nesting import check_depth
from es_engine.optimizers.parameters import Choice, Parameter, Real, parameter_from
from es_engine.storage.tags import tagged
from es_engine.storage.toml_files import read_toml
from es_engine.training.config.keys import dotted, is_setting
from es_engine.training.config.schema import MUTABLE_ON_RESUME, OPTION, TYPES, Flat, main_type

_DEFAULT_SPACES = Path(__file__).with_name("spaces.toml")
_STEP_SIZE_FACTOR = 10  # Without a default space, each step size is searched this far down and up from its start.
_WHOLE_OPTIONS = ("optimizer.population", "optimizer.top")


SearchSpace = dict[str, Parameter]


def suggest(trial: Any, key: str, parameter: Parameter) -> Any:
    """The value that Optuna's trial chooses for a setting."""
    if isinstance(parameter, Choice):
        # Optuna cannot store lists or tables, and it takes 1 for true. So it chooses among the values as JSON texts.
        texts = [json.dumps(value) for value in parameter.values]
        distinct_texts = list(dict.fromkeys(texts))
        return json.loads(trial.suggest_categorical(key, distinct_texts))
    if isinstance(parameter, Real):
        return trial.suggest_float(key, parameter.low, parameter.high, log=parameter.log, step=parameter.step)
    value = trial.suggest_int(key, parameter.low, parameter.high, log=parameter.log, step=parameter.spacing)
    if key == "optimizer.population" and parameter.step is None and value % 2:  # Mirrored sampling needs an even one.
        return value + 1 if value < parameter.high else value - 1
    return value


def extremes(parameter: Parameter) -> list[Any]:
    """Each choice, or the two ends of a range."""
    return list(parameter.values) if isinstance(parameter, Choice) else [parameter.low, parameter.high]


def starts(written: Flat) -> Flat:
    """The settings for which a written space gives a start."""
    return {key: table["start"] for key, table in written.items() if isinstance(table, dict) and "start" in table}


def read_space(given: Any) -> Flat:
    """From a TOML file or a dict: for each dotted key, a range or a list of values as it was written."""
    tree = read_toml(Path(given).expanduser()) if isinstance(given, str | os.PathLike) else given
    written = dotted(_with_tables(tree)) if isinstance(tree, Mapping) else {}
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
        space[key] = _parameter(key, written[key], first_value=settings.get(key))
    return space


def _with_tables(node: Any, depth: int = 0) -> Any:
    """A copy in which each `Real`, `Integer` and `Choice` has its form in TOML."""
    check_depth("space", depth)
    if isinstance(node, Parameter):
        return node.table()
    if isinstance(node, Mapping):
        return {key: _with_tables(value, depth + 1) for key, value in node.items()}
    return node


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


def _parameter(key: str, written: Any, first_value: Any) -> Parameter:
    if not isinstance(written, dict):
        written = {"choices": written if isinstance(written, list) else [written]}
    if "choices" in written:
        parameter_from(key, written)  # This checks it. A trial's settings keep tuples and arrays in their tagged form.
        return Choice(written["choices"])
    if "low" in written and written["low"] == written.get("high"):
        raise UsageError(f"the range of {key} needs low below high; give a fixed value as a flag")
    kind = "integer" if _is_whole(key, written, first_value) else "real"
    return parameter_from(key, {"type": kind} | written)


def _is_whole(key: str, written: dict[str, Any], first_value: Any) -> bool:
    """Whether a range without a `type` is one of integers. The setting decides that where it can."""
    numbers = [written[name] for name in ("low", "high", "step") if name in written]
    if isinstance(first_value, float):  # For sigma, a range from 1 to 2 is one of real numbers.
        return False
    if key in _WHOLE_OPTIONS or main_type(TYPES.get(key)) is int:  # For a count, 1e3 is a whole number.
        return all(isinstance(number, int | float) and number % 1 == 0 for number in numbers)
    return all(isinstance(number, int) for number in numbers)
