"""The grid of a comparison, new or resumed. All is checked before anything is written."""

import dataclasses
import itertools
import json
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from es_engine.errors import UsageError
from es_engine.experiments.comparing.arguments import COMPARISON_FILE, MOST_RUNS, ComparisonArguments
from es_engine.experiments.comparing.task_settings import TaskSettings
from es_engine.search import set_aside
from es_engine.search.checkpoints import shown_path
from es_engine.search.folder import CHECKPOINT_FILE
from es_engine.storage import Tree, atomic_write
from es_engine.storage.tags import tagged
from es_engine.storage.toml_files import read_toml
from es_engine.training.config.files import toml_text
from es_engine.training.config.layers import FLAG, ConfigLayer
from es_engine.training.config.merge import overlay, requested_algorithm
from es_engine.training.config.naming import file_word, request_hash, short_hash
from es_engine.training.config.parse import Request
from es_engine.training.config.resolve import fits_stored, resolve_new
from es_engine.training.config.schema import MUTABLE_ON_RESUME, OPTION, STOPS
from es_engine.training.config.validate import validate

RUNS_FOLDER = "runs"
RESULTS_FILE = "results.csv"
TABLE_FILE = "table.txt"
CURVES_FILE = "curves.png"
OWN_FILES = (RUNS_FOLDER, RESULTS_FILE, TABLE_FILE, CURVES_FILE, COMPARISON_FILE)

_NEW = {"tasks": {}, "flags": {}, "algorithms": [], "policies": [], "seeds": 5, "episodes": 0, "job": ""}


@dataclass(frozen=True)
class GridRun:
    """One run of the grid."""

    task: str
    algorithm: str
    policy: str
    seed: int
    folder: Path
    request: Request


@dataclass(frozen=True)
class ComparisonConfig:
    """The checked configuration of a comparison. An empty axis leaves each task its own algorithm or policy."""

    name: Path  # the folder, as the user wrote it
    path: Path  # the same as an absolute path, because the user's code may change the current folder
    overwrite: bool  # whether the folder holds an earlier comparison that is to be set aside
    tasks: dict[str, TaskSettings]
    flags: ConfigLayer  # those that the user gave for all tasks; a task that is added later gets them too
    algorithms: list[str]
    policies: list[str]
    seeds: int
    episodes: int  # in which each saved policy is measured; with 0, a run's own final evaluation counts
    job: str  # the batch job that began the comparison
    arguments: ComparisonArguments

    @property
    def folder(self) -> Path:
        return shown_path(self.name, self.path)

    def runs(self) -> list[GridRun]:
        """Seed by seed, so that a comparison that is cut short has some runs of every kind."""
        first_runs = list(self.first_runs())
        return [_later_run(run, number) for number in range(self.seeds) for run in first_runs]

    def first_runs(self) -> Iterator[GridRun]:
        """The run with the first seed, for each task, algorithm and policy."""
        for name, task in self.tasks.items():
            algorithms = self.algorithms or [task.shared["algorithm"]]
            policies = self.policies or [task.shared["policy"]]
            for algorithm, policy in itertools.product(algorithms, policies):
                seed = task.shared["seed"]
                folder = self.path / RUNS_FOLDER / _folder_name(name, algorithm, policy) / f"seed{seed}"
                yield GridRun(name, algorithm, policy, seed, folder, self._request(name, algorithm, policy, folder))

    def save(self) -> None:
        tree: Tree = {key: getattr(self, key) for key in _NEW}
        tree["tasks"] = {name: task.tree() for name, task in self.tasks.items()}
        tree["flags"] = tagged(dict(self.flags))
        atomic_write(self.path / COMPARISON_FILE, toml_text(tree).encode())

    def _request(self, name: str, algorithm: str, policy: str, folder: Path) -> Request:
        task = self.tasks[name]
        given = self.arguments.tasks.get(name, self.arguments.common)
        objects = dict(given.objects)
        if not isinstance(self.arguments.algorithms.get(algorithm, algorithm), str):
            objects["algorithm"] = self.arguments.algorithms[algorithm]
        request = dataclasses.replace(
            given,
            complete=False,
            preset_table=task.options_table(algorithm),
            objects=objects,
            folders=tuple(dict.fromkeys([*task.folders, *given.folders])),
            out=folder,
            quiet=True,
            overwrite=False,
        )
        options = requested_algorithm(request, algorithm).options
        return dataclasses.replace(request, flags=task.flags(algorithm, options, policy))


def comparison_config(arguments: ComparisonArguments) -> ComparisonConfig:
    """A new comparison, or the one in the folder. Tasks, algorithms, policies and seeds may be added to that one."""
    here = Path.cwd()
    name = arguments.common.out or _default_folder(arguments)
    folder = shown_path(name, here / name)
    stored = _load(folder)
    has_overwritten = set_aside.is_requeue_of(stored["job"])  # so it must now resume
    overwrite = arguments.common.overwrite and bool(stored["tasks"]) and not has_overwritten
    if overwrite and arguments.tasks:
        stored = _NEW

    flags = overlay(ConfigLayer.of(stored["flags"], FLAG), arguments.common.flags)
    algorithms = _axis(stored["algorithms"], list(arguments.algorithms), _own_values(stored, "algorithm"))
    policies = _axis(stored["policies"], arguments.policies, _own_values(stored, "policy"))
    tasks = {}
    for task, tree in stored["tasks"].items():
        given = arguments.tasks.get(task, arguments.common).flags
        tasks[task] = _resumed(TaskSettings.from_tree(tree), given, folder)
    for task, request in arguments.tasks.items():
        if task not in tasks:
            with_flags = dataclasses.replace(request, flags=overlay(request.flags, flags))
            tasks[task] = TaskSettings.of(
                with_flags, {name: name for name in algorithms} | arguments.algorithms, policies
            )
    if not tasks:
        raise UsageError("name the tasks to compare, as in `es-compare Hopper-v5 Walker2d-v5 --algorithm ars,snes`")

    is_new = overwrite or not stored["tasks"]
    config = ComparisonConfig(
        name=name,
        path=here / name,
        overwrite=overwrite,
        tasks=tasks,
        flags=flags,
        algorithms=algorithms,
        policies=policies,
        seeds=arguments.seeds or stored["seeds"],
        episodes=arguments.episodes or stored["episodes"],
        job=(set_aside.this_job() or "") if is_new else stored["job"],
        arguments=arguments,
    )
    _check(config)
    return config


def _later_run(first: GridRun, number: int) -> GridRun:
    seed = first.seed + number
    folder = first.folder.with_name(f"seed{seed}")
    request = dataclasses.replace(first.request, flags=first.request.flags.with_value("seed", seed, FLAG), out=folder)
    return dataclasses.replace(first, seed=seed, folder=folder, request=request)


def _folder_name(*names: str) -> str:
    """Names that differ only in their punctuation, such as mlp:6,4 and mlp:64, get different hashes."""
    return "-".join([*map(file_word, names), short_hash(json.dumps(names))])


def _default_folder(arguments: ComparisonArguments) -> Path:
    """The same command finds the same folder, also with more seeds or other stops."""
    hashes = {name: request_hash(request) for name, request in arguments.tasks.items()}
    first_task = file_word(next(iter(arguments.tasks), ""))
    grid = json.dumps([hashes, list(arguments.algorithms), arguments.policies])
    return Path("comparisons", f"{first_task}-{short_hash(grid)}")


def _load(folder: Path) -> Tree:
    if os.path.isfile(folder):
        raise UsageError(f"{folder} is a file; --out needs a folder")
    path = folder / COMPARISON_FILE
    if not os.path.isfile(path):
        for name in (*OWN_FILES, CHECKPOINT_FILE):
            if os.path.exists(folder / name):
                raise UsageError(f"{folder} has a {name} but no {COMPARISON_FILE}; give another --out")
        return _NEW
    stored = read_toml(path)
    for key, example in _NEW.items():
        if not isinstance(stored.get(key), type(example)):
            raise UsageError(f"{path} is not as es-compare writes it: it lacks {key}. Give another --out")
    return stored


def _axis(stored: list[str], given: list[str], own_values: list[str]) -> list[str]:
    """The stored values and the new ones. If the axis was empty, the values that the tasks had join it."""
    if not given:
        return stored
    return list(dict.fromkeys([*(stored or own_values), *given]))


def _own_values(stored: Tree, setting: str) -> list[str]:
    return [task["shared"][setting] for task in stored["tasks"].values()]


def _resumed(task: TaskSettings, given: ConfigLayer, folder: Path) -> TaskSettings:
    """A resume may change what a run's resume may change, such as the stops."""
    fixed = given.without(MUTABLE_ON_RESUME)
    stored = task.shared | task.given
    before = validate(stored).flat()
    after = validate(stored | fixed).flat()
    changed = [key for key in fixed if not fits_stored(key, before.get(key), after.get(key), folder)]
    if changed:
        raise UsageError(
            f"{folder} holds a comparison with other values of {', '.join(changed)}: see its {COMPARISON_FILE}. "
            "Leave them out to resume it, or give --overwrite or another --out"
        )
    updates = given.only(MUTABLE_ON_RESUME)
    checked = ConfigLayer.of(validate(overlay(task.shared, updates)).flat(), FLAG).only(updates)
    for stop, value in checked.only(STOPS).items():
        if value < task.shared.get(stop, math.inf):
            raise UsageError(
                f"{stop} = {value:,} would end new runs sooner than those in {folder}, so they could not be compared. "
                "A resume may only raise a stop; give --overwrite or another --out"
            )
    return dataclasses.replace(task, given=overlay(task.given, checked), shared=overlay(task.shared, checked))


def _check(config: ComparisonConfig) -> None:
    """Find a misspelt option or setting now, and not as one failed run after another."""
    kinds = len(config.tasks) * max(1, len(config.algorithms)) * max(1, len(config.policies))
    if kinds * config.seeds > MOST_RUNS:
        raise UsageError(f"a comparison may have {MOST_RUNS:,} runs, got {kinds * config.seeds:,}")
    unused = {name: set(task.given.starting_with(OPTION)) for name, task in config.tasks.items()}
    for run in config.first_runs():
        if resolve_new(run.request).settings.eval_every == 0 and not config.episodes:
            raise UsageError("with eval_every = 0 a run ends without a return; give --episodes to measure its policy")
        unused[run.task] -= set(run.request.flags)
    for keys in unused.values():
        if keys:
            raise UsageError(f"none of the compared algorithms has the option {min(keys).removeprefix(OPTION)}")
