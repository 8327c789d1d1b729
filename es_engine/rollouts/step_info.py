"""The numbers in the `info` of an environment's steps: each episode's totals, and the figures that users see."""

import math
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np

from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.rollouts.results import EpisodeResults, mean_and_std
from es_engine.spelling import nearest
from es_engine.validation import real_number, shown
from es_native.episodes import INFO_COUNT, INFO_LAST, INFO_SUM

InfoFigures = dict[str, float | None]
"""By the name of the metric, such as `info_mean/x_velocity`. None means that there is no finite value."""

MEAN_PREFIX = "info_mean/"
LAST_PREFIX = "info_last/"

_MOST_NAMES = 100
_LONGEST_LIST = 2000  # characters of the keys in a message


def checked_names(given: Any) -> tuple[str, ...]:
    """The setting `info`: a text or a list of texts, in which commas also separate names. Each name counts once."""
    texts = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(text, str) for text in texts):
        raise UsageError(f"info must be names of keys in a step's info, such as 'x_velocity', got {shown(given)}")
    names = [name.strip() for text in texts for name in text.split(",")]
    distinct = tuple(dict.fromkeys(name for name in names if name))
    if len(distinct) > _MOST_NAMES:
        raise UsageError(f"info may have up to {_MOST_NAMES} names, got {len(distinct):,}")
    return distinct


def add_step(results: EpisodeResults, row: int, names: tuple[str, ...], infos: Iterable[Any]) -> None:
    """Add a step to an episode's totals. `infos` has a dict for each agent, and the step's value is their mean."""
    tables = [_with_nested_keys(info) for info in infos if isinstance(info, Mapping)]
    for table in tables:
        results.info_keys.update(table)
    for name, totals in zip(names, results.info[row], strict=True):
        numbers = [_number(name, table.get(name)) for table in tables]
        known = [number for number in numbers if not math.isnan(number)]
        if known:
            value = sum(known) / len(known)
            totals[INFO_SUM] = float(totals[INFO_SUM]) + value  # NumPy would obey the user's error state.
            totals[INFO_COUNT] += 1
            totals[INFO_LAST] = value


def adding_info(
    step: Callable[[Any], Any], results: EpisodeResults, row: int, names: tuple[str, ...]
) -> Callable[[Any], Any]:
    """A Gymnasium environment's `step`, which also adds its info to an episode's totals."""

    def step_and_add(action: Any) -> Any:
        observation, reward, terminated, truncated, info = step(action)
        add_step(results, row, names, [info])
        return observation, reward, terminated, truncated, info

    return step_and_add


def infos_of_agents(infos: Any) -> list[Any]:
    """The dicts of a PettingZoo step, in a fixed order. The environment's order may vary, and would change the bits."""
    if not isinstance(infos, Mapping):
        return []
    return [infos[agent] for agent in sorted(infos, key=str)]


def info_of_slot(info: Any, slot: int, slots: int) -> Any:
    """One slot's part of a vector environment's info, in which `_KEY` marks the slots that have `KEY`."""
    if not isinstance(info, Mapping):
        has_slots = len(info) == slots if isinstance(info, list | tuple) else np.shape(info)[:1] == (slots,)
        return info[slot] if has_slots else info
    masks = {f"_{key}" for key in info}
    entries = {
        key: info_of_slot(values, slot, slots)
        for key, values in info.items()
        if key not in masks and info_of_slot(info.get(f"_{key}", True), slot, slots)
    }
    # If the slot was reset within this step, the other entries are those of the reset.
    final_info = entries.get("final_info")
    return entries if final_info is None else final_info


def info_figures(results: EpisodeResults, names: tuple[str, ...]) -> InfoFigures:
    """For each name, two means over the episodes that gave a value and did not fail."""
    figures = {}
    for column, name in enumerate(names):
        totals = results.info[~results.failed, column]
        totals = totals[totals[:, INFO_COUNT] > 0]
        figures[MEAN_PREFIX + name] = _finite_mean(totals[:, INFO_SUM] / totals[:, INFO_COUNT])
        figures[LAST_PREFIX + name] = _finite_mean(totals[:, INFO_LAST])
    return figures


def names_in(metrics: Iterable[str]) -> tuple[str, ...]:
    """The keys of the steps' info that these metrics describe."""
    return tuple(metric.removeprefix(MEAN_PREFIX) for metric in metrics if metric.startswith(MEAN_PREFIX))


def warn_of_missing(names: Iterable[str], keys: Collection[str], env_name: str) -> None:
    """It is no error, because an environment may give a key only in some episodes, such as those that succeed."""
    listed = ", ".join(sorted(keys))[:_LONGEST_LIST]
    for name in names:
        if name in keys:
            continue
        guess = nearest(name[:200], keys)
        hint = "." if guess is None else f"; did you mean {guess!r}?"
        given = f"Its steps gave: {listed}" if keys else "Its steps gave no info at all"
        message = f"no step of {env_name} had {shown(name)} in its info{hint} {given}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _with_nested_keys(info: Mapping[Any, Any]) -> dict[str, Any]:
    """The entries by their names. That of `info["reward"]["ctrl"]` is `reward/ctrl`, unless `info` has such a key."""
    entries = {key: value for key, value in info.items() if isinstance(key, str)}
    nested: dict[str, Any] = {}
    for key, value in entries.items():
        if isinstance(value, Mapping):
            nested |= {f"{key}/{inner}": item for inner, item in value.items() if isinstance(inner, str)}
    return nested | entries


def _number(name: str, value: Any) -> float:
    return math.nan if value is None else real_number(f"info[{name!r}]", value)


def _finite_mean(values: Array) -> float | None:
    if not len(values) or not np.isfinite(values).all():
        return None
    mean, _ = mean_and_std(values)
    return mean
