"""What a study searches: its first settings, its space and its seeds. All is checked before anything is written."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from es_engine import validation
from es_engine.errors import UsageError
from es_engine.experiments.tuning.space import (
    SearchSpace,
    default_space,
    extremes,
    parse_space,
    read_space,
    starts,
    suggest,
)
from es_engine.experiments.tuning.study_code import was_begun_by_this_job
from es_engine.quantities import count
from es_engine.search.checkpoints import shown_path
from es_engine.search.code_snapshot import CodeSnapshot
from es_engine.search.folder import CHECKPOINT_FILE
from es_engine.storage import Tree, atomic_write
from es_engine.storage.config_text import VERSION_KEY
from es_engine.storage.tags import tagged
from es_engine.storage.toml_files import read_toml
from es_engine.training.config.derive import DEFAULT_STOP
from es_engine.training.config.files import ADDED_LAYER, toml_text
from es_engine.training.config.layers import EMPTY, FILE, STUDY, ConfigLayer
from es_engine.training.config.merge import merge, overlay
from es_engine.training.config.naming import default_folders
from es_engine.training.config.parse import Request
from es_engine.training.config.resolve import fits_stored, resolve_new
from es_engine.training.config.schema import OPTION, Flat, Settings
from es_engine.training.preparation import Prepared, prepare, with_preset_table

STUDY_FILE = "study.toml"
JOURNAL_FILE = "journal.jsonl"
BEST_FILE = "best.toml"
PLOT_FILE = "study.png"
TRIALS_FOLDER = "trials"

MAX_TRIALS = 10_000
MAX_SEEDS = 1000

_DEFAULT_OPTIONS = {"trials": 30, "seeds": 3, "prune": True}
_MUTABLE_OPTIONS = ("trials", "finalists")  # A resumed study may be given new values for these options.
_MUTABLE_SETTINGS = ("checkpoint_every", "tensorboard")  # It may also be given these, which cannot change a score.
_TRIALS_PER_FINALIST = 5
_MAX_DEFAULT_FINALISTS = 4
_FINAL_SEEDS_FACTOR = 3  # A finalist runs on this many times the seeds of a trial.
_PRESET_KEY = "preset"  # in study.toml, the table that the study began with. Release 0.1.0 did not store it.
_STORED_TYPES = {
    VERSION_KEY: int,
    "complete": bool,
    "folders": list,
    "settings": dict,
    "space": dict,
    "trials": int,
    "seeds": int,
    "prune": int,
}


@dataclass(frozen=True, kw_only=True)
class StudyConfig:
    """The checked configuration of a study. It makes the request for each run of a trial.

    A trial is described by its `changes`: the values, by dotted key, that it puts over the user's settings.
    """

    name: Path
    """The study's folder, as the user wrote it."""
    path: Path
    """The same as an absolute path, because the user's code may change the current folder."""
    overwrite: bool
    """Whether the folder holds an earlier study that is to be set aside."""
    code: CodeSnapshot
    start: Request
    """The user's request. Its `flags` hold all that the user gave, the file's settings too."""
    first: Flat
    """Every setting of the first trial."""
    space: SearchSpace
    written_space: Flat
    """The space as the user wrote it, which is how it is stored."""
    trials: int
    seeds: int
    """Runs in each trial."""
    prune: bool
    requested_finalists: int | None
    notes: list[str]
    """A line for each rule that changed or dropped a value that the user wrote."""

    @property
    def folder(self) -> Path:
        return shown_path(self.name, self.path)

    @property
    def budget(self) -> Flat:
        """The stops of every run. A target is left out, because scores can be compared only at an equal cost."""
        counts: Flat = {key: self.first[key] for key in ("generations", "timesteps") if key in self.first}
        return counts or DEFAULT_STOP

    @property
    def finalists(self) -> int:
        """How many of the best trials run again on new seeds."""
        if self.requested_finalists is not None:
            return self.requested_finalists
        return min(self.trials // _TRIALS_PER_FINALIST, _MAX_DEFAULT_FINALISTS)

    @property
    def final_seeds(self) -> range:
        """The finalists' seeds. They come before the trials' seeds, so they stay unused when a study is extended."""
        first = self.first["seed"]
        return range(first, first + _FINAL_SEEDS_FACTOR * self.seeds)

    def trial_seeds(self, number: int) -> range:
        """Each trial has its own seeds. With common seeds, the search would favour settings that suit those few."""
        first = self.final_seeds.stop + number * self.seeds
        return range(first, first + self.seeds)

    def suggest(self, trial: Any) -> Flat:
        """Draw the changes for an Optuna trial."""
        changes: Flat = {}
        for key, dimension in self.space.items():
            if self.applies(key, changes):
                changes[key] = suggest(trial, key, dimension)
        return changes

    def applies(self, key: str, changes: Flat) -> bool:
        """Whether to search `key` in a trial. An option is searched only under the algorithms that have it."""
        if "algorithm" not in changes or not key.startswith(OPTION):
            return True
        algorithm = resolve_new(self._request({"algorithm": changes["algorithm"]})).algorithm
        return key.removeprefix(OPTION) in algorithm.options

    def settings(self, changes: Flat) -> Settings:
        """A trial's settings, with the user's own seed and stops."""
        return resolve_new(self._request(changes)).settings

    def trial_folder(self, number: int) -> Path:
        return self.path / TRIALS_FOLDER / f"{number:03}"

    def runs(self, number: int, changes: Flat, seeds: range) -> list[Request]:
        """The request for each run of a trial."""
        folder = self.trial_folder(number)
        return [self._request(changes | self.budget | {"seed": seed}, folder / f"seed{seed}") for seed in seeds]

    def save(self) -> None:
        tree: Tree = {"trials": self.trials, "seeds": self.seeds, "prune": self.prune}
        if self.requested_finalists is not None:
            tree["finalists"] = self.requested_finalists
        tree["complete"] = self.start.complete
        tree["folders"] = list(self.start.folders)
        tree["settings"] = tagged(dict(self.start.flags))
        if self.start.preset_table is not None:
            tree[_PRESET_KEY] = self.start.preset_table
        tree["space"] = self.written_space
        atomic_write(self.folder / STUDY_FILE, toml_text(tree).encode())

    def _request(self, changes: Flat, out: Path | None = None) -> Request:
        given, trial = _drop_options_of_other_algorithm(self.start.flags, ConfigLayer.of(changes, STUDY))
        objects = {key: thing for key, thing in self.start.objects.items() if key not in changes}
        request = dataclasses.replace(self.start, flags=overlay(given, trial), objects=objects, out=out)
        if "env" in changes or "preset" in changes:  # The stored table is that of the first trial.
            return dataclasses.replace(request, preset_table=None)
        return request


def study_config(request: Request, space: Any, options: Mapping[str, Any]) -> StudyConfig:
    """The configuration of a new study, or of the one in the request's folder.

    `options` may have `trials`, `seeds`, `finalists` and `prune`. None, there or as `space`, means not given.
    """
    here = Path.cwd()
    given = {key: count(value) for key, value in options.items() if value is not None}
    if space is not None:
        given["space"] = read_space(space)
        first_values = ConfigLayer.of(starts(given["space"]), FILE.because("a start in the search space"))
        request = dataclasses.replace(request, flags=first_values | request.flags)
    name = request.out or _default_study_folder(request)
    folder = shown_path(name, here / name)
    start = dataclasses.replace(request, file=EMPTY, flags=merge(request), out=None, overwrite=False)
    holds_study = os.path.isfile(folder / STUDY_FILE)
    overwrite = holds_study and request.overwrite and not was_begun_by_this_job(folder)

    if holds_study and not (overwrite and "env" in start.flags):
        stored = _load(folder / STUDY_FILE)
        start = _resumed_start(folder, start, stored, given)
        stored_options = {key: stored.get(key) for key in (*_DEFAULT_OPTIONS, "finalists")}
        chosen = stored_options | given | {"space": stored["space"]}
    else:
        if not holds_study:
            _require_unused(folder)
        start = _new_start(start)
        chosen = _DEFAULT_OPTIONS | given

    config = _checked_config(name, here / name, overwrite, start, chosen)
    _check_space(config)
    return config


def _default_study_folder(request: Request) -> Path:
    current, first_release = (Path("studies", folder.name) for folder in default_folders(request))
    if os.path.isfile(first_release / STUDY_FILE) and _PRESET_KEY not in _load(first_release / STUDY_FILE):
        return first_release
    return current


def _new_start(start: Request) -> Request:
    """Fix the choices that must be the same in every trial."""
    start = with_preset_table(start)
    resolved = resolve_new(start)
    # If the algorithm were left open, the options of a trial could lead to another one.
    flags = start.flags.with_value("algorithm", resolved.settings.algorithm, resolved.origins["algorithm"])
    # A stored study without these keys is of release 0.1.0, and gets the values of that release.
    first = ConfigLayer(resolved.settings.flat(), resolved.origins)
    flags = flags | first.only(ADDED_LAYER).without(flags)
    return dataclasses.replace(start, flags=flags, folders=resolved.folders)


def _resumed_start(folder: Path, start: Request, stored: Tree, given: Mapping[str, Any]) -> Request:
    """The stored study's request. Refuses any option or setting that would make new trials unlike the old ones."""
    # A command that names the environment means the files where it is given.
    folders = [*start.folders, *stored["folders"]] if "env" in start.flags else [*stored["folders"], *start.folders]
    stored_start = dataclasses.replace(
        start,
        flags=_stored_flags(stored["settings"]),
        complete=stored["complete"],
        preset_table=stored.get(_PRESET_KEY),
        first_release=_PRESET_KEY not in stored,
        folders=tuple(dict.fromkeys(folders)),
    )
    changed = [key for key, value in given.items() if key not in _MUTABLE_OPTIONS and value != stored[key]]
    if "space" in changed and fits_stored("the space", stored["space"], given["space"], folder):
        changed.remove("space")
    changed += _changed_settings(folder, stored_start, start.flags)
    if changed:
        raise UsageError(
            f"{folder} holds a study with other values of {', '.join(changed)}: see its {STUDY_FILE}. "
            "Leave them out to resume it, or give another --out, or the environment and --overwrite"
        )
    return dataclasses.replace(stored_start, flags=stored_start.flags | start.flags.only(_MUTABLE_SETTINGS))


def _stored_flags(settings: Flat) -> ConfigLayer:
    inherited = ["filter.cutoff"] if settings.get("warm_start") else []
    return ADDED_LAYER.without(inherited) | ConfigLayer.of(settings, FILE.because(f"from {STUDY_FILE}"))


def _changed_settings(folder: Path, stored_start: Request, given: ConfigLayer) -> list[str]:
    requested_start = dataclasses.replace(stored_start, flags=stored_start.flags | given)
    before = resolve_new(stored_start).settings.flat()
    after = resolve_new(requested_start).settings.flat()
    fixed = given.without(_MUTABLE_SETTINGS)
    return [key for key in fixed if not fits_stored(key, before.get(key), after.get(key), folder)]


def _checked_config(name: Path, path: Path, overwrite: bool, start: Request, options: Mapping[str, Any]) -> StudyConfig:
    trials = validation.whole("trials", options["trials"], 1, MAX_TRIALS)
    seeds = validation.whole("seeds", options["seeds"], 1, MAX_SEEDS)
    finalists = options.get("finalists")
    if finalists is not None:
        finalists = validation.whole("finalists", finalists, 0, MAX_TRIALS)
    prune = validation.flag("prune", options["prune"])

    prepared = prepare(dataclasses.replace(start, out=path / TRIALS_FOLDER))
    first = prepared.settings.flat()
    if first["eval_every"] == 0:
        raise UsageError("a trial's score comes from its evaluations, and eval_every is 0; turn evaluation on")
    written_space = options.get("space") or default_space(first)
    return StudyConfig(
        name=name,
        path=path,
        overwrite=overwrite,
        code=prepared.code,
        start=start,
        first=first,
        space=parse_space(written_space, first),
        written_space=written_space,
        trials=trials,
        seeds=seeds,
        prune=prune,
        requested_finalists=finalists,
        notes=prepared.notes + _unused_target_note(prepared),
    )


def _unused_target_note(prepared: Prepared) -> list[str]:
    target = prepared.settings.target_return
    if target is None or not prepared.origins["target_return"].is_users:
        return []
    return [f"target_return = {target:g}: only {BEST_FILE} gets it, because trials are compared at an equal cost"]


def _drop_options_of_other_algorithm(given: ConfigLayer, trial: ConfigLayer) -> tuple[ConfigLayer, ConfigLayer]:
    """The user's options are for the user's algorithm. A trial of another algorithm starts from its defaults."""
    options = given.starting_with(OPTION)
    if not options or trial.get("algorithm", given["algorithm"]) == given["algorithm"]:
        return given, trial
    names = ", ".join(key.removeprefix(OPTION) for key in options)
    return given.without(options), trial.with_note("algorithm", f"drops the options for {given['algorithm']}: {names}")


def _check_space(config: StudyConfig) -> None:
    """Find a misspelt option or a value of the wrong kind now, and not as one failed trial after another."""
    for key, dimension in config.space.items():
        context = _context_for(config, key)
        for value in extremes(dimension):
            try:
                config.settings(context | {key: value})
            except UsageError as error:
                raise UsageError(f"in the search space: {error}") from None


def _context_for(config: StudyConfig, key: str) -> Flat:
    """The changes under which to try the values of `key`: the first of the searched algorithms that has it."""
    if "algorithm" not in config.space:
        return {}
    contexts = [{"algorithm": name} for name in extremes(config.space["algorithm"])]
    for context in contexts:
        if config.applies(key, context):
            return context
    return contexts[0]


def _require_unused(folder: Path) -> None:
    if os.path.isfile(folder):
        raise UsageError(f"{folder} is a file; --out needs a folder")
    for name in (JOURNAL_FILE, BEST_FILE, PLOT_FILE, TRIALS_FOLDER, CHECKPOINT_FILE):
        if os.path.exists(folder / name):
            raise UsageError(f"{folder} has a {name} but no {STUDY_FILE}, so it holds no study; give another --out")


def _load(path: Path) -> Tree:
    stored = read_toml(path)
    for key, kind in _STORED_TYPES.items():
        if not isinstance(stored.get(key), kind):
            raise UsageError(f"{path} is not as es-tune writes it: it lacks {key}. Give another --out")
    return stored
