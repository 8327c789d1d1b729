"""Evolution strategies on compiled kernels, from one core to an MPI cluster.

Each name is imported on first use, so that `import es_engine` costs nothing and starts neither MPI nor Numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from es_engine.errors import EngineError as EngineError
    from es_engine.errors import UsageError as UsageError
    from es_engine.experiments.comparing.compare import compare as compare
    from es_engine.experiments.evaluate import evaluate as evaluate
    from es_engine.experiments.export import export as export
    from es_engine.experiments.plots.plot import plot as plot
    from es_engine.experiments.tuning.tune import tune as tune
    from es_engine.optimizers import ARS as ARS
    from es_engine.optimizers import CMAES as CMAES
    from es_engine.optimizers import GA as GA
    from es_engine.optimizers import LMMAES as LMMAES
    from es_engine.optimizers import PGPE as PGPE
    from es_engine.optimizers import SNES as SNES
    from es_engine.optimizers import Choice as Choice
    from es_engine.optimizers import Integer as Integer
    from es_engine.optimizers import OpenAIES as OpenAIES
    from es_engine.optimizers import Optimizer as Optimizer
    from es_engine.optimizers import Real as Real
    from es_engine.optimizers import SepCMAES as SepCMAES
    from es_engine.optimizers import load_optimizer as load_optimizer
    from es_engine.policies.files import load_policy as load_policy
    from es_engine.policies.policy import Policy as Policy
    from es_engine.rl.sampling.batch import Batch as Batch
    from es_engine.rl.sampling.recorder import Recorder as Recorder
    from es_engine.rl.sampling.sampler import Sampler as Sampler
    from es_engine.rollouts.envs.episode_function import episode as episode
    from es_engine.rollouts.envs.old_gym import from_gym as from_gym
    from es_engine.rollouts.simd.vector_env import make_vec as make_vec
    from es_engine.rollouts.tasks.custom import Task as Task
    from es_engine.rollouts.user_robots.robot import Robot as Robot
    from es_engine.search.callbacks import Callback as Callback
    from es_engine.search.metrics_reader import load_metrics as load_metrics
    from es_engine.search.minimize import minimize as minimize
    from es_engine.training.run import Run as Run
    from es_engine.training.train import train as train
    from es_engine.training.user_evaluator.evaluator import Evaluator as Evaluator

__version__ = "0.1.0"

_EXPORTS = {
    "errors": ["EngineError", "UsageError"],
    "experiments.comparing.compare": ["compare"],
    "experiments.export": ["export"],
    "experiments.evaluate": ["evaluate"],
    "experiments.plots.plot": ["plot"],
    "experiments.tuning.tune": ["tune"],
    "optimizers": ["ARS", "CMAES", "GA", "LMMAES", "PGPE", "SNES", "OpenAIES", "Optimizer", "SepCMAES"],
    "optimizers.registry": ["load_optimizer"],
    "optimizers.parameters": ["Choice", "Integer", "Real"],
    "policies.files": ["load_policy"],
    "policies.policy": ["Policy"],
    "rollouts.envs.episode_function": ["episode"],
    "rl.sampling.batch": ["Batch"],
    "rl.sampling.recorder": ["Recorder"],
    "rl.sampling.sampler": ["Sampler"],
    "rollouts.envs.old_gym": ["from_gym"],
    "rollouts.simd.vector_env": ["make_vec"],
    "rollouts.tasks.custom": ["Task"],
    "rollouts.user_robots.robot": ["Robot"],
    "search.callbacks": ["Callback"],
    "search.metrics_reader": ["load_metrics"],
    "training.user_evaluator.evaluator": ["Evaluator"],
    "training.run": ["Run"],
    "search.minimize": ["minimize"],
    "training.train": ["train"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'es_engine' has no attribute {name!r}")
    return getattr(import_module(f"es_engine.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
