"""Run folders as columns of numbers. Reading one runs no code of the user's."""

import glob
import os
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from es_engine.errors import UsageError
from es_engine.experiments.scores import final_score
from es_engine.rollouts.evaluation import Evaluation
from es_engine.search.folder import CONFIG_FILE, METRICS_FILE, RunFolder
from es_engine.search.metrics_reader import load_metrics
from es_engine.training.config.files import VERSION_KEY, read_toml, with_added_settings
from es_engine.training.config.schema import Flat

Column = NDArray[np.float64]
Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_DEEPEST = 4  # levels of folders in which to look for runs


@dataclass(frozen=True, eq=False)
class Record:
    folder: Path
    settings: Flat
    columns: dict[str, Column]  # a number a generation, NaN where there is none; no column is all NaN

    def series(self, x: str, y: str) -> tuple[Column, Column]:
        """The generations that have both."""
        known = np.isfinite(self.columns[x]) & np.isfinite(self.columns[y])
        return self.columns[x][known], self.columns[y][known]

    def ended_at_target(self, y: str) -> bool:
        """Then its last value stands for the rest of the plot. Dropping it would leave the poor seeds to speak."""
        target = self.settings.get("target_return")
        return y == "eval_return" and isinstance(target, int | float) and bool(self.columns[y][-1] >= target)

    def closing_return(self) -> float | None:
        """The best policy's mean return in the environment itself, if the run has ended."""
        saved = RunFolder(self.folder).load_policy() or {}
        return Evaluation(**saved["closing"]).mean if "closing" in saved else None

    def final(self, y: str) -> float:
        values = self.series("generation", y)[1]
        return float(values[-1]) if self.ended_at_target(y) else final_score(values)


def load_records(paths: Paths) -> list[Record]:
    """The runs in or below these folders. One that cannot be read yet is left out with a warning, if others can."""
    named = [paths] if isinstance(paths, str | os.PathLike) else paths
    given = [path for each in named for path in _matching(Path(each).expanduser())]
    folders = {folder.resolve(): folder for path in given for folder in list(_runs_in(path, _DEEPEST)) or [path]}
    records, problems = [], []
    for folder in folders.values():
        try:
            records.append(_load(folder))
        except UsageError as error:
            problems.append(str(error))
    if not records:
        raise UsageError("; ".join(problems[:5]) or "there is nothing to plot; give the folder of a run")
    for problem in problems:
        warnings.warn(f"{problem}. It is left out", RuntimeWarning, stacklevel=3)
    return records


def _matching(path: Path) -> list[Path]:
    """From Python, no shell has expanded a pattern."""
    if found := [path] if os.path.exists(path) else sorted(map(Path, glob.glob(str(path)))):
        return found
    raise UsageError(f"{path} does not exist; give the folder of a run, or one that holds runs")


def _runs_in(path: Path, depth: int) -> Iterator[Path]:
    if path.name in (CONFIG_FILE, METRICS_FILE):
        yield path.parent
    elif any(os.path.exists(path / name) for name in (CONFIG_FILE, METRICS_FILE)):
        yield path
    elif depth and os.path.isdir(path) and os.access(path, os.R_OK):
        for child in sorted(path.iterdir()):
            if not child.name.startswith("."):
                yield from _runs_in(child, depth - 1)


def _load(folder: Path) -> Record:
    lines = load_metrics(folder)
    if not lines:
        raise UsageError(f"the run in {folder} has not finished a generation")
    if not (folder / CONFIG_FILE).exists():
        raise UsageError(f"{folder} has metrics but no {CONFIG_FILE}")
    settings: Flat = {}  # not validated: another release may have written them
    for key, value in with_added_settings(read_toml(folder / CONFIG_FILE)).items():
        settings |= {f"{key}.{name}": each for name, each in value.items()} if isinstance(value, dict) else {key: value}
    if settings.pop(VERSION_KEY, None) is None or not {"env", "algorithm", "seed"} <= settings.keys():
        raise UsageError(f"{folder / CONFIG_FILE} is incomplete: it is not as es-train writes it")
    columns = {}
    for name in dict.fromkeys(name for line in lines for name in line):
        values = (line.get(name) for line in lines)
        column = np.array([value if isinstance(value, int | float) else np.nan for value in values], np.float64)
        if np.isfinite(column).any():
            columns[name] = column
    for name in ("generation", "timesteps", "wall_time"):
        if name not in columns or not np.isfinite(columns[name]).all():
            raise UsageError(f"{folder / METRICS_FILE} is damaged: not every line has {name}")
    return Record(folder, settings, columns)
