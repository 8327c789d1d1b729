"""Finding run folders, and reading their settings and metrics. This runs none of the user's code."""

import functools
import glob
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.experiments.scores import final_score
from es_engine.rollouts.evaluation import Evaluation
from es_engine.search.folder import CONFIG_FILE, METRICS_FILE, RunFolder
from es_engine.search.metrics_reader import load_metrics
from es_engine.storage import keys
from es_engine.storage.config_text import VERSION_KEY
from es_engine.storage.toml_files import read_toml
from es_engine.training.config.files import require_training_config, with_added_settings
from es_engine.training.config.schema import Flat, flatten

RunPaths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_SEARCH_DEPTH = 4  # levels of folders in which to look for runs
_MOST_ERRORS_SHOWN = 5
_REQUIRED_SETTINGS = {VERSION_KEY, "env", "algorithm", "seed"}
_REQUIRED_METRICS = ("generation", "timesteps", "wall_time")
_Log = TypeVar("_Log")


@dataclass(frozen=True, eq=False)
class FolderLog:
    """The metrics that a training run or a search has written to its folder so far, as a column of numbers for each."""

    folder: Path
    columns: dict[str, Array]  # (generations,), with NaN where a generation lacks the metric; none is all NaN

    def series(self, x: str, y: str) -> tuple[Array, Array]:
        """The values of two metrics, in the generations that have both."""
        known = np.isfinite(self.columns[x]) & np.isfinite(self.columns[y])
        return self.columns[x][known], self.columns[y][known]

    def values(self, metric: str) -> Array:
        """The values of a metric, in the generations that have it."""
        column = self.columns[metric]
        return column[np.isfinite(column)]

    def end(self, metric: str) -> float:
        """How far the run has come, by a metric that only rises."""
        return float(self.columns[metric].max())

    def ended_at_target(self, metric: str) -> bool:
        """Whether the run stopped because this metric reached a target."""
        return False


@dataclass(frozen=True, eq=False)
class RunLog(FolderLog):
    """What a training run has written to its folder so far: its metrics and its settings."""

    settings: Flat

    def ended_at_target(self, metric: str) -> bool:
        """Whether the run stopped because this metric reached `target_return`."""
        target = self.settings.get("target_return")
        if metric != "eval_return" or not isinstance(target, int | float):
            return False
        return bool(self.columns[metric][-1] >= target)

    @functools.cached_property
    def is_finished(self) -> bool:
        """False if the run is known not to have reached any of its stops."""
        for stop, metric in (("generations", "generation"), ("timesteps", "timesteps")):
            total = self.settings.get(stop)
            if isinstance(total, int | float) and self.columns[metric][-1] >= total:
                return True
        saved = RunFolder(self.folder).load_policy()
        if saved is None:  # Only the logs were kept, and they do not show whether a target ended the run.
            return True
        has_final_evaluation = saved.get(keys.FINAL_GENERATION) == self.columns["generation"][-1]
        return bool(has_final_evaluation)

    def score(self, metric: str) -> float:
        """One number for the level at which a metric ended."""
        values = self.values(metric)
        if self.ended_at_target(metric):
            return float(values[-1])
        return final_score(values)

    def final_evaluation_return(self) -> float | None:
        """The best policy's mean return in the user's own environment, or None if the run has not measured it."""
        saved = RunFolder(self.folder).load_policy()
        if saved is None or keys.FINAL_EVALUATION not in saved:
            return None
        return Evaluation.from_tree(saved[keys.FINAL_EVALUATION]).mean


def load_run_logs(paths: RunPaths) -> list[RunLog]:
    """The training runs in or below these folders."""
    return load_logs(paths, load_run_log)


def load_logs(paths: RunPaths, load: Callable[[Path], _Log]) -> list[_Log]:
    """The runs in or below these folders. One that cannot be read is left out with a warning, if others can be."""
    logs = []
    errors = []
    for folder in _run_folders(paths):
        try:
            logs.append(load(folder))
        except UsageError as error:
            errors.append(str(error))
    if not logs:
        raise UsageError("; ".join(errors[:_MOST_ERRORS_SHOWN]) or "there is nothing to plot; give the folder of a run")
    for message in errors:
        warnings.warn(f"{message}. It is left out", RuntimeWarning, stacklevel=3)
    return logs


def _run_folders(paths: RunPaths) -> list[Path]:
    """Each folder once, even if the paths name it twice."""
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    by_real_path = {}
    for pattern in paths:
        for path in _expand_pattern(Path(pattern).expanduser()):
            # A path without runs stays in the list, so that the attempt to load it says what is missing.
            folders = list(_find_runs(path, _SEARCH_DEPTH)) or [path]
            for folder in folders:
                by_real_path[folder.resolve()] = folder
    return list(by_real_path.values())


def _expand_pattern(path: Path) -> list[Path]:
    """A caller in Python has no shell to expand `runs/*`."""
    if os.path.exists(path):
        return [path]
    matches = sorted(Path(match) for match in glob.glob(str(path)))
    if not matches:
        raise UsageError(f"{path} does not exist; give the folder of a run, or one that holds runs")
    return matches


def _find_runs(path: Path, depth: int) -> Iterator[Path]:
    if path.name in (CONFIG_FILE, METRICS_FILE):
        yield path.parent
    elif os.path.exists(path / CONFIG_FILE) or os.path.exists(path / METRICS_FILE):
        yield path
    elif depth > 0 and os.path.isdir(path) and os.access(path, os.R_OK):
        for child in sorted(path.iterdir()):
            if not child.name.startswith("."):
                yield from _find_runs(child, depth - 1)


def load_run_log(folder: Path) -> RunLog:
    lines = load_metrics(folder)
    if not lines:
        raise UsageError(f"the run in {folder} has not finished a generation")
    settings = _load_settings(folder)
    return RunLog(folder, metric_columns(folder, lines, _REQUIRED_METRICS), settings)


def holds_search(folder: Path) -> bool:
    """Whether `minimize` wrote this folder."""
    path = folder / CONFIG_FILE
    return os.path.isfile(path) and read_toml(path).get("kind") == "minimize"


def metric_columns(folder: Path, lines: Sequence[Mapping[str, Any]], required: Sequence[str]) -> dict[str, Array]:
    """Every line must have the `required` metrics. Without any line, their columns are empty."""
    if not lines:
        return {name: np.empty(0) for name in required}
    columns = _numeric_columns(lines)
    for name in required:
        if name not in columns or not np.isfinite(columns[name]).all():
            raise UsageError(f"{folder / METRICS_FILE} is damaged: not every line has {name}")
    return columns


def _load_settings(folder: Path) -> Flat:
    """The settings are not validated, because another release may have written them."""
    path = folder / CONFIG_FILE
    if not path.exists():
        raise UsageError(f"{folder} has metrics but no {CONFIG_FILE}")
    tree = read_toml(path)
    require_training_config(tree, path)
    settings = flatten(with_added_settings(tree))
    if not _REQUIRED_SETTINGS.issubset(settings):
        raise UsageError(f"{path} is incomplete: it is not as es-train writes it")
    del settings[VERSION_KEY]
    return settings


def _numeric_columns(lines: Sequence[Mapping[str, Any]]) -> dict[str, Array]:
    """A column for each metric that is a finite number in at least one line."""
    names = dict.fromkeys(name for line in lines for name in line)
    columns = {}
    for name in names:
        column = np.array([_number_or_nan(line.get(name)) for line in lines], np.float64)
        if np.isfinite(column).any():
            columns[name] = column
    return columns


def _number_or_nan(value: object) -> float:
    return value if isinstance(value, int | float) else np.nan
