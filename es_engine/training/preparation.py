"""All that happens before a run writes anything, so that bad settings leave no trace."""

import dataclasses
import sys
from dataclasses import dataclass

import es_engine
from es_engine.rollouts.simd.choice import announce_on_stderr
from es_engine.storage import Tree
from es_engine.training.folder import RunFolder
from es_engine.training.problem import Problem, new_problem, source_of, stored_problem
from es_engine.training.request import Request
from es_engine.training.resolution import default_folder, resolve, resolve_stored
from es_engine.training.settings import Settings
from es_engine.training.trainer import Trainer

_LIBRARIES = ("numpy", "numba", "gymnasium", "mujoco", "h5py", "tensorflow")


@dataclass(frozen=True)
class Prepared:
    settings: Settings
    folder: RunFolder
    problem: Problem
    trainer: Trainer
    checkpoint: Tree | None  # from which the run resumes
    asked: Tree  # the optimizer's options before it resolved them, so that the same command is known again


def prepare(request: Request) -> Prepared:
    folder = RunFolder(request.out or default_folder(request, resolve(request)[0]))
    checkpoint = folder.load_checkpoint()
    announce = None if request.quiet else announce_on_stderr
    if checkpoint is None:
        settings, algorithm = resolve(request)
        asked = settings.optimizer
        source = source_of(settings, request.folders, request.objects.get("env"))
        problem = new_problem(settings, source, request.objects.get("policy"), announce)
    else:
        request.folders = tuple(dict.fromkeys([*checkpoint["folders"], *request.folders]))
        asked = checkpoint.get("asked", {})
        settings, algorithm = resolve_stored(request, checkpoint["settings"], asked, folder.name)
        source = source_of(settings, request.folders, request.objects.get("env"))
        problem = stored_problem(settings, source, checkpoint["problem"], announce)
    trainer = algorithm.trainer(problem, settings)
    if checkpoint is not None:
        trainer.load_state(checkpoint["trainer"])
    settings = dataclasses.replace(settings, optimizer=trainer.options, physics=problem.physics)
    return Prepared(settings, folder, problem, trainer, checkpoint, asked)


def library_versions() -> dict[str, str]:
    """Of those that the run has loaded."""
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    return {"es-engine": es_engine.__version__} | {name: str(version) for name, version in loaded.items() if version}
