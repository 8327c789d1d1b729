"""Builds all that a run needs before it writes anything, so that bad settings leave no files behind."""

from collections.abc import Mapping
from dataclasses import dataclass

from es_engine.cluster import current_launch
from es_engine.rollouts.simd.choice import announce_on_stderr
from es_engine.search.folder import RunFolder
from es_engine.storage import Tree, keys
from es_engine.storage.config_text import commented_toml_text
from es_engine.training.algorithms import Algorithm
from es_engine.training.config.layers import Origin
from es_engine.training.config.naming import default_folder
from es_engine.training.config.parse import Request
from es_engine.training.config.resolve import resolve_new, resolve_stored, with_choices
from es_engine.training.config.schema import Settings
from es_engine.training.evolution import PolicyEvolution
from es_engine.training.problem import Problem, env_factory_of, new_problem, stored_problem
from es_engine.training.stops import passed_stops_note, without_passed_stops
from es_engine.training.trainer import PolicyTrainer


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

    def config_text(self) -> str:
        """The text of config.toml."""
        return commented_toml_text(self.settings.tree(), self.origin_texts())

    def origin_texts(self) -> dict[str, str]:
        """Each origin as config.toml and the checkpoint store it."""
        return {key: str(origin) for key, origin in self.origins.items()}


def prepare(request: Request) -> Prepared:
    """Resume the run in the request's folder, or else set up a new one."""
    folder = RunFolder(request.out or default_folder(request, resolve_new(request).settings))
    checkpoint = folder.load_checkpoint()
    if checkpoint is None:
        resolved = resolve_new(request)
        raw_options = resolved.settings.optimizer
    else:
        resolved = resolve_stored(request, checkpoint, folder.name)
        raw_options = checkpoint.get(keys.RAW_OPTIONS, {})

    problem = _build_problem(request, resolved.settings, resolved.folders, checkpoint)
    trainer = _build_trainer(resolved.algorithm, problem, resolved.settings)
    requested = resolved.settings
    if checkpoint is not None:
        trainer.load_state(checkpoint["trainer"])
        resolved = without_passed_stops(resolved, checkpoint, problem)

    resolved = with_choices(resolved, trainer.options, problem.physics)
    notes = resolved.notes() + passed_stops_note(requested, resolved.settings) + _ignored_workers_note(request)
    return Prepared(
        settings=resolved.settings,
        origins=resolved.origins,
        notes=notes,
        folder=folder,
        problem=problem,
        trainer=trainer,
        checkpoint=checkpoint,
        raw_options=raw_options,
    )


def _build_problem(request: Request, settings: Settings, folders: tuple[str, ...], checkpoint: Tree | None) -> Problem:
    env_factory = env_factory_of(settings, folders, request.objects.get("env"))
    announce = None if request.quiet else announce_on_stderr
    if checkpoint is None:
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
