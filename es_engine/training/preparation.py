"""All that happens before a run writes anything, so that bad settings leave no trace."""

import dataclasses
import sys
from dataclasses import dataclass

import es_engine
from es_engine.rollouts.simd.choice import announce_on_stderr
from es_engine.search.folder import RunFolder
from es_engine.storage import Tree
from es_engine.training.config.files import toml_text, upgraded
from es_engine.training.config.parse import Request
from es_engine.training.config.resolve import default_folder, resolve, resolve_stored
from es_engine.training.config.schema import Settings
from es_engine.training.problem import Problem, env_factory_of, new_problem, stored_problem
from es_engine.training.trainer import PolicyTrainer

_LIBRARIES = ("numpy", "numba", "gymnasium", "mujoco", "h5py", "tensorflow")


@dataclass(frozen=True)
class Prepared:
    settings: Settings
    folder: RunFolder
    problem: Problem
    trainer: PolicyTrainer
    checkpoint: Tree | None  # from which the run resumes
    asked: Tree  # the optimizer's options before it resolved them, so that the same command is known again

    def config_text(self, settings: Settings) -> str:
        """The text of config.toml. `settings` are this run's, perhaps with the stops of the stored run put back."""
        return toml_text(settings.tree())


def prepare(request: Request) -> Prepared:
    folder = RunFolder(request.out or default_folder(request, resolve(request)[0]))
    checkpoint = folder.load_checkpoint()
    announce = None if request.quiet else announce_on_stderr
    if checkpoint is None:
        settings, algorithm = resolve(request)
        asked = settings.optimizer
        env_factory = env_factory_of(settings, request.folders, request.objects.get("env"))
        problem = new_problem(settings, env_factory, request.objects.get("policy"), announce)
    else:
        checkpoint = upgraded(checkpoint)
        request.folders = tuple(dict.fromkeys([*checkpoint["folders"], *request.folders]))
        asked = checkpoint.get("asked", {})
        settings, algorithm = resolve_stored(request, checkpoint["settings"], asked, folder.name)
        env_factory = env_factory_of(settings, request.folders, request.objects.get("env"))
        problem = stored_problem(settings, env_factory, checkpoint["problem"], announce)
    trainer = algorithm.trainer(problem, settings)
    if checkpoint is not None:
        trainer.load_state(checkpoint["trainer"])
    settings = dataclasses.replace(settings, optimizer=trainer.options, physics=problem.physics)
    return Prepared(settings, folder, problem, trainer, checkpoint, asked)


def library_versions() -> dict[str, str]:
    """Of those that the run has loaded."""
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    return {"es-engine": es_engine.__version__} | {name: str(version) for name, version in loaded.items() if version}
