"""The user's files that a run's settings depend on: which they are, and where a stored run has them today."""

import dataclasses
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium

from es_engine.policies.network_names import USER_MODELS
from es_engine.policies.policy_set import PolicySet
from es_engine.policies.pytorch.sources import needs_users_code
from es_engine.rollouts.envs.factory import EnvFactory
from es_engine.search.code_record import CodeRecord
from es_engine.search.code_snapshot import CodeSnapshot, changes_since, changes_text, take_snapshot
from es_engine.search.data_files import find_file
from es_engine.search.set_aside import SET_ASIDE_FOLDER
from es_engine.storage import Tree, keys
from es_engine.training.config.schema import Settings
from es_engine.training.problem import env_factory_of


@dataclass(frozen=True)
class CodePlace:
    """Where to look for the user's files."""

    folders: tuple[str, ...]
    moved: Mapping[Path, Path] = dataclasses.field(default_factory=dict)  # where each file of a stored run is today

    def before(self, folders: Iterable[str]) -> "CodePlace":
        return CodePlace(tuple(dict.fromkeys([*self.folders, *folders])), self.moved)

    def env_factory(self, settings: Settings, factory: Any = None) -> EnvFactory:
        """The settings' environment, imported, and with paths that do not depend on the current folder."""
        env_factory = env_factory_of(settings, self.folders, factory)
        env_factory = dataclasses.replace(env_factory, name=self._path(settings.env))
        is_registered = env_factory.find_factory() is None  # the import may change the current folder
        arguments, wrappers = map_texts(self._path, (env_factory.arguments, env_factory.wrappers))
        model = env_factory.arguments.get("xml_file")
        if is_registered and isinstance(model, str) and not model.startswith((".", "/", "~")):
            arguments["xml_file"] = model  # Gymnasium takes such a name from its own models
        return dataclasses.replace(env_factory, arguments=arguments, wrappers=wrappers)

    def _path(self, text: str) -> str:
        """The absolute path of the file that a text names, if the text might miss it. Otherwise the text."""
        path, colon, name = text.rpartition(":") if ".py:" in text else (text, "", "")
        if path.startswith(("/", "~", "..")):
            for folder in self.folders:
                if new := self.moved.get(Path(os.path.normpath(os.path.join(folder, os.path.expanduser(path))))):
                    return f"{new}{colon}{name}"
        file = find_file(text, self.folders)
        if file is None or not file.suffix:
            return text
        is_found_from_here = os.path.isfile(text) and os.path.samefile(text, file)
        return text if is_found_from_here and not text.startswith(("./", "../")) else str(file)


def own_place(file: Tree, path: Path, *, as_trained: bool = False, quiet: bool = False) -> CodePlace:
    """Where the files of a stored run are. `file` is the tree of the policy, checkpoint or run folder at `path`.

    They are beside the run if they have moved with it unchanged, or else where the run began, or else in its copy.
    With `as_trained`, and for a run that was set aside, edited files do not count.
    """
    record = CodeRecord.of(file)
    if record is None:
        return CodePlace(tuple(file["folders"]))
    if not record.files:
        return CodePlace((os.getcwd(),)).before(file["folders"])
    run_folder = _run_folder_of(path)
    as_trained = as_trained or run_folder.resolve().parent.name == SET_ASIDE_FOLDER
    original = Path(record.root)
    beside_run = record.root_beside(run_folder)
    edited = record.edited_in(beside_run)
    usable = [
        (beside_run, not edited),
        (original, not (as_trained and record.edited_in(original))),
        (beside_run, not as_trained and beside_run.name == original.name),  # the project, moved and then edited
        (record.copy_in(run_folder), True),
    ]
    root = next((root for root, counts in usable if counts and record.is_complete_in(root)), original)
    if edited and root != beside_run and not quiet:
        message = f"{changes_text(edited)} in {beside_run}, so the run uses its own files, in {root}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    if root == original:
        return CodePlace(tuple(record.searched)).before(os.path.normpath(root / folder) for folder in record.folders)
    folders = tuple(os.path.normpath(root / folder) for folder in record.folders)
    return CodePlace(folders, {original / name: root / name for name in record.files}).before(record.searched)


def snapshot_of(
    settings: Settings, env_factory: EnvFactory, objects: Mapping[str, Any], *, with_policy: bool
) -> CodeSnapshot:
    """`objects` are the optimizer's class and a policy that Python passed. `with_policy` adds a named factory."""
    references = [env_factory.name, settings.rollout.behaviour]
    arguments = [env_factory.arguments, env_factory.wrappers]
    creator: Any = env_factory.factory
    spec = gymnasium.registry.get(settings.env.rpartition(":")[2])
    if creator is None and spec is not None and not str(spec.entry_point).startswith("gymnasium."):
        creator = (spec.entry_point, spec.kwargs)
        references.append(str(spec.entry_point))
        arguments.append(spec.kwargs)
    if with_policy and settings.policy.startswith(USER_MODELS) and not settings.warm_start:
        references.append(settings.policy.partition(":")[2])
    objects = objects if creator is None else {**objects, "env": creator}
    return take_snapshot(env_factory.folders, references=references, objects=objects, arguments=arguments)


def warn_if_env_changed(file: Tree, path: Path, settings: Settings, env_factory: EnvFactory) -> None:
    """For a saved policy that is put back into its own environment. `file` is the tree of the policy at `path`."""
    record = CodeRecord.of(file)
    if record is None:
        return
    with_policy = needs_users_code(PolicySet.from_tree(file[keys.POLICIES]))
    if changes := changes_since(record, snapshot_of(settings, env_factory, {}, with_policy=with_policy)):
        message = f"{changes_text(changes)} since {path} was trained, and the changed code is used"
        copy = record.copy_in(_run_folder_of(path))
        if copy.is_dir():
            message += f". The run's own version is in {copy}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def map_texts(change: Callable[[str], str], value: Any) -> Any:
    """Nested arguments, with each string and path changed."""
    if type(value) is str:
        return change(value)
    if isinstance(value, Path):
        return Path(change(str(value)))
    if type(value) is dict:
        return {key: map_texts(change, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_texts(change, item) for item in value)
    return value


def _run_folder_of(path: Path) -> Path:
    return path if path.is_dir() else path.parent
