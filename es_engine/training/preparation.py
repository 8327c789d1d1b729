"""Builds all that a run needs before it writes anything, so that bad settings leave no files behind."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from es_engine.cluster import current_launch
from es_engine.errors import UsageError
from es_engine.policies.files import read_policy_file
from es_engine.policies.model_names import definition_of
from es_engine.rollouts.envs.factory import EnvFactory
from es_engine.rollouts.simd.choice import announce_on_stderr
from es_engine.search.checkpoints import is_from_before_requeue, shown_path
from es_engine.search.code_record import CODE_KEY, CodeRecord
from es_engine.search.code_snapshot import CodeSnapshot, changes_since
from es_engine.search.folder import CHECKPOINT_FILE, PREVIOUS_FILE, RunFolder
from es_engine.storage import Tree, keys, load_tree
from es_engine.storage.config_text import commented_toml_text
from es_engine.training.algorithms import Algorithm, trainer_class
from es_engine.training.config.layers import Origin
from es_engine.training.config.naming import default_folders
from es_engine.training.config.parse import Request
from es_engine.training.config.resolve import ORIGINS_KEY, Resolved, resolve_new, resolve_stored, with_choices
from es_engine.training.config.schema import Settings
from es_engine.training.evolution import PolicyEvolution
from es_engine.training.problem import Problem, new_problem, stored_problem
from es_engine.training.run_code import CodePlace, own_place, snapshot_of, warn_if_env_changed
from es_engine.training.stops import passed_stops_note, without_passed_stops
from es_engine.training.task_defaults import task_defaults
from es_engine.training.trainer import PolicyTrainer
from es_engine.training.warm_start import warm_start_path


@dataclass(frozen=True)
class Prepared:
    """A new or resumed run that is ready to start."""

    settings: Settings
    origins: Mapping[str, Origin]
    """Where each setting came from, by dotted key."""
    notes: list[str]
    """A line for each rule that changed or dropped a value that the user wrote. The run's summary prints them."""
    folder: RunFolder
    problem: Problem
    trainer: PolicyTrainer
    checkpoint: Tree | None
    """The checkpoint from which the run resumes. None for a new run."""
    raw_options: Tree
    """The optimizer's options as they were first given. A resume compares the user's options with these too."""
    code: CodeSnapshot
    changes: list[str]
    """The names of the user's files and objects that have changed since the checkpoint."""

    def config_text(self) -> str:
        """The text of config.toml."""
        return commented_toml_text(self.settings.tree(), self.origin_texts())

    def origin_texts(self) -> dict[str, str]:
        """Each origin as config.toml and the checkpoint store it."""
        return {key: str(origin) for key, origin in self.origins.items()}


def prepare(request: Request) -> Prepared:
    """Resume the run in the request's folder, or else set up a new one."""
    folder = _run_folder(request)
    checkpoint = folder.load_checkpoint(request.overwrite)
    if checkpoint is not None and is_from_before_requeue(checkpoint) and "env" not in request.objects:
        # An edit was not meant for a job that is requeued. But the run's copy may lack a file, and fail in any way.
        with contextlib.suppress(Exception):
            place = own_place(checkpoint, folder.path, as_trained=True).before(request.folders)
            return _prepare(request, folder, checkpoint, place)
    return _prepare(request, folder, checkpoint, _code_place(request, folder, checkpoint))


def with_preset_table(request: Request) -> Request:
    """The request with its preset's table in it, so that it resolves alike in any release, and without the task."""
    resolved = resolve_new(request)
    table = resolved.preset.table
    if resolved.preset.needs_task:
        env_factory = new_env_factory(request, resolved)
        table = _task_table(env_factory, resolved)
        env_factory.shared.close()
    return replace(request, preset_table=table)


def new_env_factory(request: Request, resolved: Resolved) -> EnvFactory:
    """For a request that has no run folder."""
    return _env_factory(request, resolved, CodePlace(request.folders), is_new=True)


def with_warm_start_path(settings: Settings, request: Request) -> Settings:
    """The settings, with the absolute path of any warm start."""
    if not settings.warm_start:
        return settings
    return replace(settings, warm_start=str(warm_start_path(settings.warm_start, request.folders)))


def _prepare(request: Request, folder: RunFolder, checkpoint: Tree | None, place: CodePlace) -> Prepared:
    if checkpoint is None:
        resolved = resolve_new(replace(request, folders=place.folders))
    else:
        resolved = resolve_stored(request, checkpoint | {"folders": place.folders}, folder.name)

    env_factory = _env_factory(request, resolved, place, is_new=checkpoint is None)
    if resolved.preset.needs_task:
        table = _task_table(env_factory, resolved)
        resolved = resolve_new(replace(request, folders=place.folders, preset_table=table))
    raw_options = resolved.settings.optimizer if checkpoint is None else checkpoint.get(keys.RAW_OPTIONS, {})
    objects: dict[str, object] = {"algorithm": resolved.algorithm.cls}
    if "policy" in request.objects:
        objects["policy"] = definition_of(request.objects["policy"])
    code = snapshot_of(resolved.settings, env_factory, objects, with_policy=True)
    problem = _build_problem(request, resolved.settings, env_factory, checkpoint)
    trainer = _build_trainer(resolved.algorithm, problem, resolved.settings)
    requested = resolved.settings
    if checkpoint is not None:
        trainer.load_state(checkpoint["trainer"])
        trainer.load_files(folder.path)
        resolved = without_passed_stops(resolved, checkpoint, problem)

    resolved = with_choices(resolved, trainer.options, trainer.learner_table, problem.physics)
    notes = resolved.notes() + passed_stops_note(requested, resolved.settings) + _ignored_workers_note(request)
    if request.overwrite and checkpoint is not None:
        notes.append("overwrite: the run resumes, because this job has been requeued")
    return Prepared(
        settings=resolved.settings,
        origins=resolved.origins,
        notes=notes,
        folder=folder,
        problem=problem,
        trainer=trainer,
        checkpoint=checkpoint,
        raw_options=raw_options,
        code=code,
        changes=changes_since(CodeRecord.of(checkpoint), code),
    )


def _task_table(env_factory: EnvFactory, resolved: Resolved) -> Tree:
    users_policy = resolved.settings.policy if resolved.origins["policy"].is_users else None
    return task_defaults(env_factory, users_policy)


def _run_folder(request: Request) -> RunFolder:
    if request.out is not None:
        return RunFolder(request.out)
    start = Path.cwd()  # importing the user's optimizer may change it
    current, first_release = (RunFolder(shown_path(name, start / name)) for name in default_folders(request))
    if first_release.path != current.path and _has_run_with_default_algorithm(first_release):
        return first_release
    return current


def _has_run_with_default_algorithm(folder: RunFolder) -> bool:
    """A command that names the algorithm has the same folder, and its run is another one."""
    try:
        origins = load_tree(folder.path / CHECKPOINT_FILE, kind="checkpoint").get(ORIGINS_KEY, {})
    except UsageError:  # If the checkpoint is damaged, the resume says so, or takes the one before it.
        return (folder.path / PREVIOUS_FILE).exists() or (folder.path / CHECKPOINT_FILE).exists()
    return not Origin.from_text(origins.get("algorithm", "")).is_users


def _code_place(request: Request, folder: RunFolder, checkpoint: Tree | None) -> CodePlace:
    """A command that names only a run means that run's own files. Any other means those where it is given."""
    names_env = "env" in request.flags or ("env" in request.file and not request.complete)
    if checkpoint is not None and CODE_KEY in checkpoint and not names_env:
        return own_place(checkpoint, folder.path).before(request.folders)
    place = CodePlace(request.folders)
    if checkpoint is not None or request.overwrite:
        with contextlib.suppress(UsageError):  # the run to overwrite may be missing or damaged
            stored = checkpoint or read_policy_file(folder.path)
            return place.before(own_place(stored, folder.path, quiet=True).folders)
    return place


def _env_factory(request: Request, resolved: Resolved, place: CodePlace, is_new: bool) -> EnvFactory:
    """A new run that takes its environment from a warm start uses that run's own files."""
    settings = resolved.settings
    if not (is_new and settings.warm_start) or "env" in request.flags or "env" in request.file:
        return place.before(resolved.folders).env_factory(settings, request.objects.get("env"))
    path = warm_start_path(settings.warm_start, request.folders)
    saved = read_policy_file(path)
    env_factory = own_place(saved, path).before(resolved.folders).env_factory(settings)
    warn_if_env_changed(saved, path, settings, env_factory)
    return env_factory


def _build_problem(request: Request, settings: Settings, env_factory: EnvFactory, checkpoint: Tree | None) -> Problem:
    announce = None if request.quiet else announce_on_stderr
    if checkpoint is None:
        settings = with_warm_start_path(settings, request)
        return new_problem(settings, env_factory, request.objects.get("policy"), announce)
    return stored_problem(settings, env_factory, checkpoint["problem"], request.objects.get("policy"), announce)


def _build_trainer(algorithm: Algorithm, problem: Problem, settings: Settings) -> PolicyTrainer:
    if not algorithm.is_learner:
        return PolicyEvolution(algorithm.cls, problem, settings)
    learner: PolicyTrainer = trainer_class(algorithm.name)(problem, settings)
    return learner


def _ignored_workers_note(request: Request) -> list[str]:
    """Under a launcher, the pool opens before the file is read. So one file serves a laptop and a cluster."""
    if request.workers_from_file and current_launch() is not None:
        return [f"workers = {request.workers}: the file's value is ignored, because a launcher started the ranks"]
    return []
