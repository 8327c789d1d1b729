"""Calling a user's environment, and checking that it answers as Gymnasium's interface says."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

from gymnasium.vector import AsyncVectorEnv
from gymnasium.vector.async_vector_env import AsyncState

from es_engine.cluster import reclaim_contested_signals
from es_engine.rollouts.envs.old_gym import OLD_STEP_LENGTH, is_observation_and_info, old_interface_error
from es_engine.rollouts.envs.properties import has_agents, has_env_per_slot, unwrapped, wrappers_of
from es_engine.user_code import call_user_code


def episode_subject(seed: object) -> Callable[[], str]:
    """How `call_user_code` names an episode that tries to end the process."""
    return lambda: f"the episode with seed {seed}"


def begin_episode(env: Any, seed: Any, name: str) -> Any:
    """Reset, and return the first observation. Errors call the environment `name`."""
    start = env.reset(seed=seed)
    reclaim_contested_signals()
    if not is_observation_and_info(start):
        raise old_interface_error(name)
    return start[0]


def close_env(env: Any) -> None:
    """Close the environment if it can be closed. A failure does not matter, because its work is done."""
    with contextlib.suppress(Exception):
        inner = unwrapped(env)
        # Gymnasium has no public way to ask whether a call is pending.
        if isinstance(inner, AsyncVectorEnv) and inner._state is not AsyncState.DEFAULT:
            _kill_slots(inner)
        call_user_code(lambda: "close()", env.close)


def has_old_interface(env: Any) -> bool:
    """Whether the environment has the interface of Gym before 0.26. This resets it and takes one step.

    A wrapper of Gymnasium fails around such an environment. So where a call fails, the next layer inside is tried.
    The search ends at a wrapper with the user's own `step` or `reset`, because that may be an adapter with a fault.
    """
    if has_env_per_slot(env):
        return _slot_has_old_interface(unwrapped(env))
    layers = [env, *(wrapper.env for wrapper in wrappers_of(env))]
    for layer in layers:
        with contextlib.suppress(Exception):
            return _answers_in_old_form(layer)
        if not _has_gymnasiums_methods(layer):
            break
    return False


def _kill_slots(env: AsyncVectorEnv) -> None:
    """The environment's own `close` would wait for the pending call."""
    env.closed = True
    for process in env.processes:
        process.kill()
        process.join()


def _slot_has_old_interface(vector_env: Any) -> bool:
    """Try a new copy of the first slot, because the slots of an `AsyncVectorEnv` are in other processes."""
    slot = vector_env.env_fns[0]()
    try:
        return has_old_interface(slot)
    finally:
        close_env(slot)


def _has_gymnasiums_methods(env: Any) -> bool:
    methods = [getattr(env, name, None) for name in ("reset", "step")]
    modules = [getattr(method, "__module__", None) or "" for method in methods]
    return all(module.startswith("gymnasium.") for module in modules)


def _answers_in_old_form(env: Any) -> bool:
    parameters = inspect.signature(env.reset).parameters.values()
    takes_seed = any(each.name == "seed" or each.kind is each.VAR_KEYWORD for each in parameters)
    if not takes_seed:
        return True
    if not is_observation_and_info(env.reset(seed=0)):
        return True
    return len(env.step(_random_action(env))) == OLD_STEP_LENGTH


def _random_action(env: Any) -> Any:
    if has_agents(env):
        return {agent: env.action_space(agent).sample() for agent in env.agents}
    return env.action_space.sample()
