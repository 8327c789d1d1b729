"""Putting a saved policy back into its environment, and measuring it there."""

import dataclasses
import functools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from es_engine import validation
from es_engine.cluster import Pool
from es_engine.errors import UsageError
from es_engine.importing import forget_edited_modules
from es_engine.policies.files import read_policy_file
from es_engine.policies.policy_set import PolicySet
from es_engine.references import reference_to
from es_engine.rollouts.evaluation import Evaluation, evaluate
from es_engine.rollouts.step_info import checked_names
from es_engine.rollouts.worker import RolloutWorker
from es_engine.search.folder import CONFIG_FILE, POLICY_FILE
from es_engine.storage import Tree, keys
from es_engine.storage.toml_files import read_toml
from es_engine.training.config.files import require_training_config
from es_engine.training.config.schema import Settings, flatten
from es_engine.training.config.validate import validate
from es_engine.training.display import info_lines
from es_engine.training.problem import Problem, problem_for
from es_engine.training.run_code import CodePlace, map_texts, own_place, warn_if_env_changed

MOST_EPISODES = 1_000_000
_HIGHEST_SEED = 2**62  # the episodes' seeds count up from it, and must fit in 64 bits


@dataclass(frozen=True)
class EvaluationReport:
    """What `es-eval` prints about a saved policy: as text with `str`, or as JSON with `tree`."""

    env: str
    seed: int  # of the first episode
    evaluation: Evaluation
    limit: int | None  # the most steps of an episode, if the environment or the settings state that

    @property
    def ended_early(self) -> float | None:
        """The fraction of the episodes that ended before the step limit, if there is one."""
        if self.limit is None:
            return None
        return sum(length < self.limit for length in self.evaluation.lengths) / self.evaluation.episodes

    @property
    def has_returns(self) -> bool:
        return bool(self.evaluation.returns)

    @property
    def mean_length(self) -> float:
        return self.evaluation.steps / self.evaluation.episodes

    def tree(self) -> Tree:
        evaluation = self.evaluation
        return {
            "env": self.env,
            "episodes": evaluation.episodes,
            "seed": self.seed,
            "return_mean": evaluation.mean,
            "return_std": evaluation.std,
            "return_min": min(evaluation.returns, default=None),
            "return_max": max(evaluation.returns, default=None),
            "length_mean": self.mean_length,
            "ended_early": self.ended_early,
            "failed_episodes": evaluation.failed,
            **{f"return_mean/{name}": mean for name, mean in evaluation.by_policy.items()},
            **evaluation.info,
            "returns": evaluation.returns,
        }

    def __str__(self) -> str:
        evaluation = self.evaluation
        if not evaluation.returns:
            return f"{self.env}: {evaluation}"
        low, median, high = np.percentile(evaluation.returns, [0, 50, 100])
        lines = [
            f"{self.env}: return {evaluation}",
            f"min {low:,.2f}, median {median:,.2f}, max {high:,.2f}; {self.mean_length:,.1f} steps an episode",
        ]
        lines += [f"policy {name}: {mean:,.2f}" for name, mean in evaluation.by_policy.items()]
        return "\n".join(lines + info_lines(evaluation.info))


class SavedPolicy:
    """The policy in a run folder or file, for its own environment or for `env`. The file is read once."""

    def __init__(self, path: str | os.PathLike[str], env: Any = None, module: Any = None) -> None:
        forget_edited_modules()
        self._path = Path(path).expanduser().absolute()  # the user's code may change the current folder
        self._user_folder = os.getcwd()
        _refuse_minimize_folder(Path(path).expanduser())
        self._tree = read_policy_file(path)
        self._settings = validate(flatten(self._tree["settings"]))
        self._module = module
        self._make_env = None
        if callable(env):
            self._make_env = env
            env = reference_to(env)
        elif not isinstance(env, str | None):
            raise UsageError(f"env must be a name or a function that makes the environment, got a {type(env).__name__}")
        if env is None and "env" not in self._tree["settings"]:
            raise UsageError(f"{path} holds a policy that was made without an environment; name one with --env")
        self._env = env or self._settings.env
        self._place = own_place(self._tree, self._path, quiet=env is not None)
        if env is not None:
            self._place = CodePlace((self._user_folder,)).before(self._place.folders)

    def info_names(self, given: Any) -> tuple[str, ...]:
        """The keys of the steps' info to report: those that the user gave, or with None the run's own."""
        return self._settings.info if given is None else checked_names(given)

    def problem(self, env_args: dict[str, Any]) -> Problem:
        """The policy in its environment, which gets these further arguments."""
        if self._place.folders[:1] != (self._user_folder,):
            env_args = map_texts(self._path_from_user_folder, env_args)
        settings = _with_env(self._settings, self._env, env_args)
        env_factory = self._place.env_factory(settings, self._make_env)
        if self._env == self._settings.env:
            warn_if_env_changed(self._tree, self._path, settings, env_factory)
        return problem_for(self._policies, settings, env_factory, self._module)

    @functools.cached_property
    def _policies(self) -> PolicySet:
        return PolicySet.from_tree(self._tree[keys.POLICIES])

    def _path_from_user_folder(self, text: str) -> str:
        """A path that the user has just given starts in the user's current folder, and not in the run's."""
        path = os.path.normpath(os.path.join(self._user_folder, text))
        return path if Path(text).suffix and os.path.isfile(path) else text


def load_problem(path: str | os.PathLike[str], env: Any = None) -> Problem:
    """The policy in a run folder or file, with its own environment or with `env`."""
    return SavedPolicy(path, env).problem({})


def _refuse_minimize_folder(folder: Path) -> None:
    """The folder of `es.minimize` looks like a run that has saved no policy yet. Its config says what it is."""
    config_file = folder / CONFIG_FILE
    if os.path.isfile(config_file) and not os.path.exists(folder / POLICY_FILE):
        require_training_config(read_toml(config_file), config_file)


def _with_env(settings: Settings, env: str, env_args: dict[str, Any]) -> Settings:
    """The run's own arguments apply only to the run's own environment."""
    if env == settings.env:
        env_args = settings.env_args | env_args
    return dataclasses.replace(settings, env=env, env_args=env_args)


def evaluate_saved(
    pool: Pool, problem: Problem, episodes: int, seed: int, info: tuple[str, ...] = ()
) -> EvaluationReport:
    """The episodes begin with `reset(seed=seed)`, `reset(seed=seed + 1)` and so on."""
    episodes = validation.whole("episodes", episodes, 1, MOST_EPISODES)
    seed = validation.whole("seed", seed, 0, _HIGHEST_SEED)
    spec = problem.runner_spec
    pool.install(RolloutWorker(spec))
    evaluation = evaluate(
        pool, spec, problem.runner, problem.policies, episodes, problem.limit, seed, None, info, problem.frozen
    )
    spec.env_factory.shared.close()  # The simulator may allow only one running copy.
    limit = None if problem.has_default_limit else problem.limit
    return EvaluationReport(spec.env_factory.name, seed, evaluation, limit)
