"""The user's files that a run's settings depend on: which they are, and where a stored run has them today."""

import dataclasses
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium

from es_engine.policies.network_names import KERAS
from es_engine.rollouts.envs.factory import EnvFactory
from es_engine.search.code_record import CodeRecord
from es_engine.search.code_watch import CodeWatch, listed
from es_engine.search.data_files import find_file, texts_in
from es_engine.search.set_aside import SET_ASIDE_FOLDER
from es_engine.storage import Tree
from es_engine.training.config.schema import Settings
from es_engine.training.problem import env_factory_of

ENV = "env"
ALGORITHM = "algorithm"
POLICY = "policy"


@dataclass(frozen=True)
class CodePlace:
    """Where to look for the user's files."""

    folders: tuple[str, ...]
    moved: Mapping[str, str] = dataclasses.field(default_factory=dict)  # a new absolute path for each old one

    def before(self, folders: Iterable[str]) -> "CodePlace":
        return CodePlace(tuple(dict.fromkeys([*self.folders, *folders])), self.moved)

    def env_factory(self, settings: Settings, factory: Any = None) -> EnvFactory:
        """The settings' environment, with paths that do not depend on the current folder."""
        env_factory = env_factory_of(settings, self.folders, factory)
        env_factory = dataclasses.replace(env_factory, name=self.path(settings.env))
        is_registered = env_factory.find_factory() is None  # the import may change the current folder
        arguments = self.with_paths(env_factory.arguments)
        model = env_factory.arguments.get("xml_file")
        if is_registered and isinstance(model, str) and not model.startswith((".", "/", "~")):
            arguments["xml_file"] = model  # Gymnasium takes such a name from its own models
        return dataclasses.replace(env_factory, arguments=arguments, wrappers=self.with_paths(env_factory.wrappers))

    def with_paths(self, arguments: Any) -> Any:
        return _map_texts(self.path, arguments)

    def given_here(self, arguments: Any) -> Any:
        """For arguments that the user has just given: their paths start in the current folder, and not in these."""
        here = [os.getcwd()]
        if list(self.folders[:1]) == here:
            return arguments
        return _map_texts(lambda text: str(find_file(text, here) or text) if "." in text else text, arguments)

    def path(self, text: str) -> str:
        """The absolute path of the file that a text names, if the text might miss it. Otherwise the text."""
        location, colon, name = text.rpartition(":")
        if location.endswith(".py"):
            return self.moved.get(location, location) + colon + name
        if text.startswith(("/", "~")):
            return self.moved.get(text, text)
        file = find_file(text, self.folders)
        if file is None:
            return text
        if text.startswith(("./", "../")):
            return str(file)
        is_found_from_here = os.path.isfile(text) and os.path.samefile(text, file)
        return text if is_found_from_here or not file.suffix else str(file)


def own_place(file: Tree, run_folder: Path, roles: Sequence[str], *, quiet: bool = False) -> CodePlace:
    """Where the files of a stored run are. `file` is the tree of its checkpoint or policy, which lies in `run_folder`.

    They are where they were, or have moved with the run, or else the run's copy stands in for them.
    """
    record = CodeRecord.of(file)
    if record is None:
        return CodePlace(tuple(file["folders"]))
    names = record.files_of(roles)
    if not names:
        return CodePlace(()).before([os.getcwd(), *file["folders"]])
    root = _own_root(record, run_folder, names)
    if not quiet:
        _warn_of_passed_over(record, run_folder, names, root)
    place = _place_under(file, record, root)
    if root == Path(record.root):  # nothing has moved, so the folder in which the run began comes first again
        return CodePlace(tuple(file["folders"]), place.moved).before(place.folders)
    return place.before(file["folders"])


def present_place(file: Tree, run_folder: Path) -> CodePlace:
    """For a new run with the settings of a stored one: its files as they are today, or its copy if they are gone."""
    record = CodeRecord.of(file)
    if record is None:
        return CodePlace(())
    roots = [record.root_beside(run_folder), Path(record.root), record.copy_in(run_folder)]
    return _place_under(file, record, _with_most_files(roots, list(record.files)))


def copy_if_edited(checkpoint: Tree, run_folder: Path) -> tuple[CodePlace, list[str]] | None:
    """The run's copy, and the names of the files that have changed. None if none has, or if the copy is incomplete."""
    record = CodeRecord.of(checkpoint)
    if record is None:
        return None
    names = record.files_of([ENV, ALGORITHM])
    edited = record.differing(_with_most_files([record.root_beside(run_folder), Path(record.root)], names), names)
    copy = record.copy_in(run_folder)
    if not edited or record.differing(copy, names):
        return None
    return _place_under(checkpoint, record, copy), edited


def watch_arguments(settings: Settings, place: CodePlace) -> CodeWatch:
    """Call before the environment is made, so that a file that it writes is seen to be an output."""
    watch = CodeWatch(place.folders)
    watch.add(ENV, arguments=place.with_paths([settings.env_args, settings.wrappers]))
    return watch


def watch_env(watch: CodeWatch, settings: Settings, env_factory: EnvFactory, imported: Iterable[Path] = ()) -> None:
    """Call once the environment has been made. `imported` are the modules that making it has imported."""
    references = [env_factory.name, settings.rollout.behaviour, *(each["name"] for each in env_factory.wrappers)]
    creator: Any = env_factory.factory
    spec = gymnasium.registry.get(settings.env.rpartition(":")[2])
    if creator is None and spec is not None:
        creator = spec.entry_point
    if isinstance(creator, str):
        references.append(creator)
    objects = {ENV: creator} if callable(creator) else {}
    if spec is not None and spec.kwargs and not str(creator).startswith("gymnasium."):
        objects[f"the arguments of {spec.id}"] = spec.kwargs
    watch.add(ENV, references=references, objects=objects, modules=imported)


def watch_search(watch: CodeWatch, settings: Settings, algorithm: type, policy: Any) -> None:
    """Add the user's optimizer and Keras model. `policy` is the model or its factory, if Python passed one."""
    watch.add(ALGORITHM, objects={ALGORITHM: algorithm})
    if policy is not None:
        watch.add(POLICY, objects={POLICY: policy})
    elif settings.policy.startswith(KERAS) and not settings.warm_start:
        source = settings.policy.removeprefix(KERAS)
        watch.add(POLICY, references=[source], arguments=source)


def warn_if_env_changed(file: Tree, path: Path, settings: Settings, env_factory: EnvFactory) -> None:
    """For a saved policy that is put back into its own environment. `file` is the tree of the policy at `path`."""
    record = CodeRecord.of(file)
    if record is None:
        return
    watch = CodeWatch(env_factory.folders)
    watch.add(ENV, arguments=[env_factory.arguments, env_factory.wrappers])
    watch_env(watch, settings, env_factory)
    env_files = {name: record.files[name] for name in record.files_of([ENV])}
    if watch.compare(dataclasses.replace(record, files=env_files)):
        message = f"{watch.changes_text()} since {path} was trained, and the changed code is used"
        copy = record.copy_in(run_folder_of(path))
        if copy.is_dir():
            message += f". The run's own version is in {copy}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def run_folder_of(path: Path) -> Path:
    """`path` is a run folder, or a file in one."""
    return path if path.is_dir() else path.parent


def _own_root(record: CodeRecord, run_folder: Path, names: list[str]) -> Path:
    original = Path(record.root)
    beside_run = record.root_beside(run_folder)
    copy = record.copy_in(run_folder)
    is_set_aside = run_folder.resolve().parent.name == SET_ASIDE_FOLDER  # the original is the next run's
    for root in (beside_run, original):
        if not record.differing(root, names):
            return root
    if all((original / name).is_file() for name in names) and not (is_set_aside and copy.is_dir()):
        return original
    if not record.differing(copy, names):
        return copy
    return _with_most_files([original, beside_run, Path.cwd(), copy], names)


def _with_most_files(roots: list[Path], names: list[str]) -> Path:
    return max(roots, key=lambda root: sum((root / name).is_file() for name in names))


def _place_under(file: Tree, record: CodeRecord, root: Path) -> CodePlace:
    folders = tuple(os.path.normpath(root / folder) for folder in record.folders)
    moved = {}
    for text in texts_in(file["settings"]):
        path = text.rpartition(":")[0] if ".py:" in text else text
        full_path = os.path.expanduser(path)
        names = [name for name in record.files if full_path.endswith(f"/{name}") and (root / name).exists()]
        if names and os.path.isabs(full_path):
            moved[path] = str(root / max(names, key=len))
    return CodePlace(folders, moved)


def _warn_of_passed_over(record: CodeRecord, run_folder: Path, names: list[str], root: Path) -> None:
    """A project that was moved or copied with its run may have been edited since, or be another project."""
    beside_run = record.root_beside(run_folder)
    edited = [str(beside_run / name) for name in record.differing(beside_run, names) if (beside_run / name).exists()]
    if root != beside_run and edited:
        message = f"{listed(edited)} changed since the run began, or belongs to another; using the run's own, in {root}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)


def _map_texts(change: Callable[[str], str], value: Any) -> Any:
    if type(value) is str:
        return change(value)
    if isinstance(value, Path):
        return Path(change(str(value)))
    if type(value) is dict:
        return {key: _map_texts(change, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_map_texts(change, item) for item in value)
    return value
