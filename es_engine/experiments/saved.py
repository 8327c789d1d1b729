"""A saved policy back in its environment."""

import dataclasses
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from es_engine import validation
from es_engine.cluster import Pool
from es_engine.errors import UsageError
from es_engine.experiments.film import film_path
from es_engine.experiments.video import record
from es_engine.policies.files import read_policy_file
from es_engine.policies.policy_set import PolicySet
from es_engine.references import reference_to
from es_engine.rollouts.evaluation import Evaluation, evaluate
from es_engine.rollouts.worker import RolloutWorker
from es_engine.storage import Tree
from es_engine.training.config.schema import flatten, validate
from es_engine.training.problem import Problem, env_factory_of, problem_for

MOST_EPISODES = 1_000_000


@dataclass(frozen=True)
class Report:
    env: str
    seed: int
    evaluation: Evaluation

    def tree(self) -> Tree:
        found, returns = self.evaluation, self.evaluation.returns
        return {
            "env": self.env,
            "episodes": found.episodes,
            "seed": self.seed,
            "return_mean": found.mean,
            "return_std": found.std,
            "return_min": min(returns, default=None),
            "return_max": max(returns, default=None),
            "length_mean": found.steps / found.episodes,
            "failed_episodes": found.failed,
            **{f"return_mean/{name}": mean for name, mean in found.by_policy.items()},
            "returns": returns,
        }

    def __str__(self) -> str:
        found = self.evaluation
        lines = [f"{self.env}: return {found}" if found.returns else f"{self.env}: {found}"]
        if found.returns:
            low, middle, high = np.percentile(found.returns, [0, 50, 100])
            lengths = f"{found.steps / found.episodes:,.1f} steps an episode"
            lines.append(f"min {low:,.2f}, median {middle:,.2f}, max {high:,.2f}; {lengths}")
        return "\n".join(lines + [f"policy {name}: {mean:,.2f}" for name, mean in found.by_policy.items()])


def load_problem(path: str | os.PathLike[str], env: Any = None, arguments: dict[str, Any] | None = None) -> Problem:
    """The policy in a run folder or file, with its own environment or with `env`, and any further arguments."""
    tree = read_policy_file(path)
    settings = validate(flatten(tree["settings"]))
    if not (env is None or isinstance(env, str) or callable(env)):
        raise UsageError(f"env must be a name or a function that makes the environment, got a {type(env).__name__}")
    env, factory = (reference_to(env), env) if callable(env) else (env, None)
    kept = settings.env_args if env in (None, settings.env) else {}
    settings = dataclasses.replace(settings, env=env or settings.env, env_args=kept | (arguments or {}))
    return problem_for(
        PolicySet.from_tree(tree["team"]), settings, env_factory_of(settings, tuple(tree["folders"]), factory)
    )


def evaluate_saved(pool: Pool, problem: Problem, episodes: int, seed: int, video: Any = None) -> Report:
    """The episodes begin with `reset(seed=seed)`, `reset(seed=seed + 1)` and so on."""
    episodes, seed = validation.whole("episodes", episodes, 1, MOST_EPISODES), validation.whole("seed", seed, 0, 2**62)
    if video is not None:
        record(problem, seed, film_path(video))
    pool.install(RolloutWorker(problem.runner_spec))
    found = evaluate(pool, problem.runner_spec, problem.runner, problem.policies, episodes, problem.limit, seed, None)
    return Report(problem.runner_spec.env_factory.name, seed, found)
