"""Reading an environment's kind, wrappers and step limit, without running it."""

import numbers
from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from es_engine.rollouts.envs.episode_function import EpisodeFunction
from es_engine.rollouts.settings import MOST_STEPS

# Gymnasium's TimeLimit has no public attribute for its limit: `spec` is None around an unregistered environment.
TIME_LIMIT_ATTRIBUTE = "_max_episode_steps"


def unwrapped(env: Any) -> Any:
    """The environment inside all wrappers. A user's own class need not have the attribute `unwrapped`."""
    return getattr(env, "unwrapped", env)


def wrappers_of(env: Any) -> Iterator[Any]:
    """Gymnasium's wrappers around an environment, outermost first."""
    while isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        yield env
        env = env.env


def has_agents(env: Any) -> bool:
    """Whether it has PettingZoo's interface, in which each agent has spaces of its own."""
    return callable(getattr(env, "observation_space", None))


def has_env_per_slot(env: Any) -> bool:
    """Whether it is a vector environment with a plain environment in each slot.

    Only such a one takes a seed for each slot. The vector interface itself promises one seed for all slots.
    """
    return isinstance(unwrapped(env), SyncVectorEnv | AsyncVectorEnv)


def own_step_limit(env: Any) -> int | None:
    """The most steps of an episode, if the environment states a usable limit."""
    stated = _stated_step_limit(env)
    if not isinstance(stated, numbers.Real):
        return None
    limit = float(stated)
    return int(limit) if 1 <= limit <= MOST_STEPS else None


def _stated_step_limit(env: Any) -> Any:
    inner = unwrapped(env)
    if has_env_per_slot(env):
        if not all(inner.call("has_wrapper_attr", TIME_LIMIT_ATTRIBUTE)):
            return None
        return max(inner.get_attr(TIME_LIMIT_ATTRIBUTE))
    if isinstance(inner, VectorEnv):
        if hasattr(inner, "max_episode_steps"):
            return inner.max_episode_steps
        # `gymnasium.make_vec` passes the registered limit as an argument.
        return inner.spec.kwargs.get("max_episode_steps") if inner.spec else None
    if isinstance(env, EpisodeFunction):
        return env.max_steps
    if has_agents(env):
        return getattr(inner, "max_cycles", None)
    time_limits = [wrapper for wrapper in wrappers_of(env) if isinstance(wrapper, gymnasium.wrappers.TimeLimit)]
    return min((getattr(wrapper, TIME_LIMIT_ATTRIBUTE) for wrapper in time_limits), default=None)
