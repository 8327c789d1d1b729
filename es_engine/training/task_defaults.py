"""The defaults for a task that has no preset. They go by the size of its policy and the kind of its actions."""

from es_engine.rollouts.envs.factory import EnvFactory
from es_engine.storage import Tree


def task_defaults(env_factory: EnvFactory) -> Tree:
    return {}
