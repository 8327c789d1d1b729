"""Builds all that a run needs before it writes anything, so that bad settings leave no files behind."""

import contextlib
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from es_engine.cluster import current_launch
from es_engine.errors import UsageError
from es_engine.policies.files import read_policy_file
from es_engine.rollouts.envs.factory import EnvFactory
from es_engine.rollouts.simd.choice import announce_on_stderr
from es_engine.search.checkpoints import is_from_before_requeue, shown_path
from es_engine.search.code_record import CodeRecord
from es_engine.search.code_watch import CodeWatch, listed
from es_engine.search.folder import RunFolder
from es_engine.storage import Tree, keys
from es_engine.storage.config_text import commented_toml_text
from es_engine.training import run_code
from es_engine.training.algorithms import Algorithm
from es_engine.training.config.layers import Origin
from es_engine.training.config.naming import default_folder
from es_engine.training.config.parse import Request
from es_engine.training.config.resolve import Resolved, resolve_new, resolve_stored, with_choices
from es_engine.training.config.schema import Settings
from es_engine.training.evolution import PolicyEvolution
from es_engine.training.problem import Problem, new_problem, stored_problem
from es_engine.training.run_code import CodePlace
from es_engine.training.stops import passed_stops_note, without_passed_stops
from es_engine.training.trainer import PolicyTrainer
from es_engine.training.warm_start import warm_start_path
from es_engine.user_modules import users_modules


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
    code: CodeWatch
    """The user's files and objects, and which of them have changed since the checkpoint."""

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
    if checkpoint is None:
        return _prepare(request, folder, None, *_resolve_new(request))
    if is_from_before_requeue(checkpoint) and (prepared := _resume_on_copy(request, folder, checkpoint)):
        return prepared
    return _resume(request, folder, checkpoint, _stored_place(request, checkpoint, folder.path))


def _resume(request: Request, folder: RunFolder, checkpoint: Tree, place: CodePlace) -> Prepared:
    resolved = resolve_stored(request, checkpoint | {"folders": place.folders}, folder.name)
    return _prepare(request, folder, checkpoint, resolved, place)


def _resume_on_copy(request: Request, folder: RunFolder, checkpoint: Tree) -> Prepared | None:
    """A requeued job keeps the code with which it began, because an edit meanwhile was not meant for it."""
    found = None if "env" in request.objects else run_code.copy_if_edited(checkpoint, folder.path)
    if found is None:
        return None
    copy, edited = found
    try:
        prepared = _resume(request, folder, checkpoint, copy.before(request.folders))
    except Exception:  # the user's code may need a file that the copy lacks, and fail in any way
        return None
    if not prepared.code.changes:
        message = f"{listed(edited)} changed while this job was requeued, so it goes on with the run's copy"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return prepared


def _prepare(
    request: Request, folder: RunFolder, checkpoint: Tree | None, resolved: Resolved, place: CodePlace
) -> Prepared:
    raw_options = resolved.settings.optimizer if checkpoint is None else checkpoint.get(keys.RAW_OPTIONS, {})
    code = run_code.watch_arguments(resolved.settings, place)
    modules_before = users_modules()
    env_factory = place.env_factory(resolved.settings, request.objects.get("env"))
    problem = _build_problem(request, resolved.settings, env_factory, checkpoint)
    trainer = _build_trainer(resolved.algorithm, problem, resolved.settings)
    imported = [file for name, file in users_modules().items() if name not in modules_before]
    run_code.watch_search(code, resolved.settings, resolved.algorithm.cls, request.objects.get("policy"))
    run_code.watch_env(code, resolved.settings, env_factory, imported)
    code.compare(CodeRecord.of(checkpoint))
    if checkpoint is None and (warm_start := _inherited_from(request, resolved)):
        run_code.warn_if_env_changed(read_policy_file(warm_start), warm_start, resolved.settings, env_factory)

    requested = resolved.settings
    if checkpoint is not None:
        trainer.load_state(checkpoint["trainer"])
        resolved = without_passed_stops(resolved, checkpoint, problem)

    resolved = with_choices(resolved, trainer.options, problem.physics)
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
    )


def _run_folder(request: Request) -> RunFolder:
    if request.out is not None:
        return RunFolder(request.out)
    start = Path.cwd()  # importing the user's optimizer may change it
    name = default_folder(request, resolve_new(request).settings)
    return RunFolder(shown_path(name, start / name))


def _resolve_new(request: Request) -> tuple[Resolved, CodePlace]:
    """An environment that comes from a stored run, through its config.toml or a warm start, is that run's own."""
    place = CodePlace(request.folders)
    if request.complete and not _names_env(request):
        beside_config = Path(request.folders[-1])
        with contextlib.suppress(UsageError):  # the run may be damaged, or the file a copy without its run
            place = run_code.present_place(read_policy_file(beside_config), beside_config).before(request.folders)
    resolved = resolve_new(replace(request, folders=place.folders))
    if warm_start := _inherited_from(request, resolved):
        place = run_code.own_place(read_policy_file(warm_start), run_code.run_folder_of(warm_start), [run_code.ENV])
    return resolved, place.before(resolved.folders)


def _stored_place(request: Request, checkpoint: Tree, run_folder: Path) -> CodePlace:
    """A command that names the environment means the files where it is given. One that names the run means its own."""
    roles = [run_code.ENV, run_code.ALGORITHM]
    if _names_env(request) or CodeRecord.of(checkpoint) is None:
        own = run_code.own_place(checkpoint, run_folder, roles, quiet=True)
        return CodePlace(request.folders).before(own.folders)
    return run_code.own_place(checkpoint, run_folder, roles).before(request.folders)


def _names_env(request: Request) -> bool:
    return "env" in request.flags or ("env" in request.file and not request.complete)


def _inherited_from(request: Request, resolved: Resolved) -> Path | None:
    """The warm start, if the environment is taken from there."""
    if not resolved.settings.warm_start or "env" in request.flags or "env" in request.file:
        return None
    return warm_start_path(resolved.settings.warm_start, request.folders)


def _build_problem(request: Request, settings: Settings, env_factory: EnvFactory, checkpoint: Tree | None) -> Problem:
    announce = None if request.quiet else announce_on_stderr
    if checkpoint is None:
        if settings.warm_start:
            settings = replace(settings, warm_start=str(warm_start_path(settings.warm_start, request.folders)))
        return new_problem(settings, env_factory, request.objects.get("policy"), announce)
    return stored_problem(settings, env_factory, checkpoint["problem"], announce)


def _build_trainer(algorithm: Algorithm, problem: Problem, settings: Settings) -> PolicyTrainer:
    if not algorithm.is_learner:
        return PolicyEvolution(algorithm.cls, problem, settings)
    learner: PolicyTrainer = algorithm.cls(problem, settings)
    return learner


def _ignored_workers_note(request: Request) -> list[str]:
    """Under a launcher, the pool opens before the file is read. So one file serves a laptop and a cluster."""
    if request.workers_from_file and current_launch() is not None:
        return [f"workers = {request.workers}: the file's value is ignored, because a launcher started the ranks"]
    return []
