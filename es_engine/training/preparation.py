"""Builds all that a run needs before it writes anything, so that bad settings leave no files behind."""

from collections.abc import Mapping
from dataclasses import dataclass

from es_engine.cluster import current_launch
from es_engine.rollouts.simd.choice import announce_on_stderr
from es_engine.search.folder import RunFolder
from es_engine.storage import Tree, keys
from es_engine.storage.config_text import commented_toml_text
from es_engine.training.algorithms import Algorithm
from es_engine.training.config.files import upgraded
from es_engine.training.config.layers import DEFAULT, ConfigLayer, Origin
from es_engine.training.config.naming import default_folder
from es_engine.training.config.parse import Request
from es_engine.training.config.resolve import resolve_new, resolve_stored, stored_layer, with_choices
from es_engine.training.config.schema import STOPS, Flat, Settings
from es_engine.training.evolution import PolicyEvolution
from es_engine.training.problem import Problem, env_factory_of, new_problem, stored_problem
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

    def config_text(self, settings: Settings) -> str:
        """The text of config.toml. `settings` are as for `origin_texts`."""
        return commented_toml_text(settings.tree(), self.origin_texts(settings))

    def origin_texts(self, settings: Settings) -> dict[str, str]:
        """Each origin as config.toml and the checkpoint store it.

        `settings` are this run's. They have other stops if a resumed run had passed the requested ones already.
        """
        origins = dict(self.origins)
        if self.checkpoint is not None and _stops(settings) != _stops(self.settings):
            origins |= _origins_of_restored_stops(settings, stored_layer(self.checkpoint))
        return {key: str(origins[key]) for key in settings.flat()}


def prepare(request: Request) -> Prepared:
    """Resume the run in the request's folder, or else set up a new one."""
    folder = RunFolder(request.out or default_folder(request, resolve_new(request).settings))
    checkpoint = folder.load_checkpoint()
    if checkpoint is None:
        resolved = resolve_new(request)
        raw_options = resolved.settings.optimizer
    else:
        checkpoint = upgraded(checkpoint)
        resolved = resolve_stored(request, checkpoint, folder.name)
        raw_options = checkpoint.get(keys.RAW_OPTIONS, {})

    problem = _build_problem(request, resolved.settings, resolved.folders, checkpoint)
    trainer = _build_trainer(resolved.algorithm, problem, resolved.settings)
    if checkpoint is not None:
        trainer.load_state(checkpoint["trainer"])

    resolved = with_choices(resolved, trainer.options, problem.physics)
    notes = resolved.notes() + _ignored_workers_note(request)
    if checkpoint is not None:
        notes += _passed_stop_notes(resolved.settings, checkpoint)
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


def _passed_stop_notes(settings: Settings, checkpoint: Tree) -> list[str]:
    """A resumed run ends at once at a new stop that it has passed, and does not store that stop (see stops.py)."""
    latest = checkpoint["latest"]
    totals = {"generations": latest.get("generation", 0), "timesteps": latest.get("timesteps", 0)}
    notes = []
    for key, stop in _stops(settings).items():
        is_new = stop != checkpoint["settings"].get(key)
        if is_new and key in totals and stop < totals[key]:
            notes.append(f"{key} = {stop}: not used, because the run has {totals[key]:,} already and keeps them all")
    return notes


def _origins_of_restored_stops(settings: Settings, stored: ConfigLayer) -> dict[str, Origin]:
    origins = {}
    for key, stop in _stops(settings).items():
        if stop == stored.get(key):
            origins[key] = stored.origin(key)
        else:
            origins[key] = DEFAULT.because("where the run ended, as it had passed the stop that a resume asked for")
    return origins


def _stops(settings: Settings) -> Flat:
    return {key: value for key, value in settings.flat().items() if key in STOPS}
