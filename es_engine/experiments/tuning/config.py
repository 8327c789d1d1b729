"""What a study is of: its first settings, its space and its seeds. Checked before anything is written."""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from es_engine import validation
from es_engine.errors import UsageError
from es_engine.experiments.tuning.space import Space, default_space, parse_space, read_space
from es_engine.quantities import count
from es_engine.search.folder import CHECKPOINT_FILE
from es_engine.storage import atomic_write
from es_engine.training.config.files import VERSION_KEY, read_toml, toml_text, with_added_settings
from es_engine.training.config.parse import Request, overlay
from es_engine.training.config.resolve import default_folder, own_settings, resolve
from es_engine.training.config.schema import Flat, Settings
from es_engine.training.preparation import prepare

DESIGN_FILE, JOURNAL_FILE, BEST_FILE, PICTURE_FILE = "study.toml", "journal.jsonl", "best.toml", "study.png"
TRIALS_FOLDER = "trials"
MOST_TRIALS, MOST_SEEDS = 10_000, 1000
_DEFAULTS = {"trials": 30, "seeds": 3, "prune": True}
_MAY_CHANGE = ("trials", "finalists")  # on a resume
_TRIALS_PER_FINALIST, _USUAL_FINALISTS = 5, 4
_FINAL_SEEDS = 3  # for each seed of a trial
_DEFAULT_BUDGET = {"timesteps": 1_000_000}  # for settings whose only stop is a target
_FREE = ("checkpoint_every", "tensorboard")  # these cannot change a score


@dataclass(frozen=True)
class StudyConfig:
    folder: Path
    start: Request  # its flags hold all that the user gave
    written: Flat  # the space
    trials: int
    seeds: int
    prune: bool
    asked_finalists: int | None
    space: Space = dataclasses.field(default_factory=dict)
    first: Flat = dataclasses.field(default_factory=dict)  # every setting of the first trial

    @property
    def budget(self) -> Flat:
        """A target is left out: a score means something only at an equal cost."""
        return {key: self.first[key] for key in ("generations", "timesteps") if key in self.first} or _DEFAULT_BUDGET

    @property
    def finalists(self) -> int:
        usual = min(self.trials // _TRIALS_PER_FINALIST, _USUAL_FINALISTS)
        return usual if self.asked_finalists is None else self.asked_finalists

    @property
    def final_seeds(self) -> range:
        """They come before the trials' seeds, so that they stay new however far a study is extended."""
        return range(self.first["seed"], self.first["seed"] + _FINAL_SEEDS * self.seeds)

    def trial_seeds(self, number: int) -> range:
        """No two trials share one, or the sampler would learn the settings that happen to suit those few seeds."""
        first = self.final_seeds.stop + number * self.seeds
        return range(first, first + self.seeds)

    def suggest(self, trial: Any) -> Flat:
        """An option is searched only under the algorithms that have it."""
        changes: Flat = {}
        for key, dimension in self.space.items():
            if self.applies(key, changes):
                changes[key] = dimension.suggest(trial, key)
        return changes

    def applies(self, key: str, changes: Flat) -> bool:
        if "algorithm" not in changes or not key.startswith("optimizer."):
            return True
        return key.partition(".")[2] in resolve(self._request({"algorithm": changes["algorithm"]}))[1].options

    def settings(self, changes: Flat) -> Settings:
        return resolve(self._request(changes))[0]

    def trial_folder(self, number: int) -> Path:
        return self.folder.absolute() / TRIALS_FOLDER / f"{number:03}"

    def runs(self, number: int, changes: Flat, seeds: range) -> list[Request]:
        return [
            self._request(changes | self.budget | {"seed": seed}, self.trial_folder(number) / f"seed{seed}")
            for seed in seeds
        ]

    def save(self) -> None:
        own = {key: getattr(self, key) for key in _DEFAULTS}
        own |= {} if self.asked_finalists is None else {"finalists": self.asked_finalists}
        origin = {"complete": self.start.complete, "folders": list(self.start.folders), "settings": self.start.flags}
        atomic_write(self.folder / DESIGN_FILE, toml_text(own | origin | {"space": self.written}).encode())

    def _request(self, changes: Flat, out: Path | None = None) -> Request:
        given, objects = self.start.flags, self.start.objects
        if changes.get("algorithm", given["algorithm"]) != given["algorithm"]:
            given = {key: value for key, value in given.items() if not key.startswith("optimizer.")}
        objects = {key: thing for key, thing in objects.items() if key not in changes}
        return dataclasses.replace(self.start, flags=overlay(given, changes), objects=objects, out=out)


def study_config(request: Request, space: Any, wishes: dict[str, Any]) -> StudyConfig:
    """`wishes` are the study's own settings that were given. A folder that holds a study supplies the rest."""
    wishes = {key: count(value) for key, value in wishes.items() if value is not None}
    folder = request.out or Path("studies", default_folder(request, resolve(request)[0]).name)
    start = dataclasses.replace(request, file={}, flags=own_settings(request), out=None)
    written = None if space is None else read_space(space)
    if os.path.isfile(folder / DESIGN_FILE):
        stored = _load(folder / DESIGN_FILE)
        start = _resumed(folder, start, stored, wishes | ({} if written is None else {"space": written}))
        wishes, written = {key: stored.get(key) for key in (*_DEFAULTS, "finalists")} | wishes, stored["space"]
    else:
        _check_unused(folder)
        start.flags["algorithm"] = resolve(start)[0].algorithm  # or a trial's options could lead to another
        start.flags.setdefault("physics", "auto")  # a stored study without it is of the first release
    wishes = _DEFAULTS | wishes
    trials = validation.whole("trials", wishes["trials"], 1, MOST_TRIALS)
    seeds = validation.whole("seeds", wishes["seeds"], 1, MOST_SEEDS)
    if (finalists := wishes.get("finalists")) is not None:
        finalists = validation.whole("finalists", finalists, 0, MOST_TRIALS)
    if not isinstance(wishes["prune"], bool):
        raise UsageError(f"prune must be true or false, got {wishes['prune']!r:.80}")
    first = prepare(dataclasses.replace(start, out=folder / TRIALS_FOLDER)).settings.flat()
    if first["eval_every"] == 0:
        raise UsageError("a trial's score comes from its evaluations, and eval_every is 0; turn evaluation on")
    written = written or default_space(first)
    design = StudyConfig(
        folder, start, written, trials, seeds, wishes["prune"], finalists, parse_space(written, first), first
    )
    _check_space(design)
    return design


def _check_space(design: StudyConfig) -> None:
    """Find a misspelt option or a value of the wrong kind now, and not as one failed trial after another."""
    algorithms = design.space["algorithm"].values if "algorithm" in design.space else []
    contexts = [{"algorithm": name} for name in algorithms] or [{}]
    for key, dimension in design.space.items():
        context = next((each for each in contexts if design.applies(key, each)), contexts[0])
        for value in dimension.values:
            try:
                design.settings(context | {key: value})
            except UsageError as error:
                raise UsageError(f"in the search space: {error}") from None


def _check_unused(folder: Path) -> None:
    if os.path.isfile(folder):
        raise UsageError(f"{folder} is a file; --out needs a folder")
    for name in (JOURNAL_FILE, BEST_FILE, PICTURE_FILE, TRIALS_FOLDER, CHECKPOINT_FILE):
        if os.path.exists(folder / name):
            raise UsageError(f"{folder} has a {name} but no {DESIGN_FILE}, so it holds no study; give another --out")


def _load(path: Path) -> dict[str, Any]:
    stored = read_toml(path)
    kinds = {VERSION_KEY: int, "complete": bool, "folders": list, "settings": dict, "space": dict}
    for key, kind in (kinds | dict.fromkeys(_DEFAULTS, int)).items():
        if not isinstance(stored.get(key), kind):
            raise UsageError(f"{path} is not as es-tune writes it: it lacks {key}. Give another --out")
    return stored


def _resumed(folder: Path, start: Request, stored: dict[str, Any], wishes: dict[str, Any]) -> Request:
    folders = tuple(dict.fromkeys([*stored["folders"], *start.folders]))
    old = dataclasses.replace(
        start, flags=with_added_settings(stored["settings"]), complete=stored["complete"], folders=folders
    )
    changed = [key for key, value in wishes.items() if key not in _MAY_CHANGE and value != stored[key]]
    before, after = resolve(old)[0].flat(), resolve(dataclasses.replace(old, flags=old.flags | start.flags))[0].flat()
    changed += [key for key in start.flags if key not in _FREE and repr(before.get(key)) != repr(after.get(key))]
    if changed:
        raise UsageError(
            f"{folder} holds a study with other values of {', '.join(changed)}: see its {DESIGN_FILE}. "
            "Leave them out to resume it, or give another --out"
        )
    return dataclasses.replace(old, flags=old.flags | {key: start.flags[key] for key in _FREE if key in start.flags})
