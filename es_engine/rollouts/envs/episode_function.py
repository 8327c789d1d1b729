"""`es.episode`: a user's own function from a policy and a seed to a return, in place of an environment."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import gymnasium

from es_engine import validation
from es_engine.errors import UsageError
from es_engine.rollouts.envs.arguments import copied
from es_engine.rollouts.settings import MOST_STEPS

Function = TypeVar("Function", bound=Callable[..., Any])
_MARK = "_es_episode"  # `episode` stores the spaces and the limit in this attribute of the function.


@dataclass(frozen=True)
class EpisodeFunction:
    """The user's function with its spaces. A runner holds it in place of an environment."""

    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    max_steps: int | None
    run: Callable[..., Any]  # (policy, seed) -> return


def episode(
    observation_space: gymnasium.Space[Any], action_space: gymnasium.Space[Any], *, max_steps: int | None = None
) -> Callable[[Function], Function]:
    """Mark `function(policy, seed, **env_args) -> return` as something to train on. It can still be called as before.

    Each `policy.act(observation)` is one step, of at most `max_steps`. `policy.reset()` clears a recurrent memory.
    """
    _check_space("observation_space", observation_space)
    _check_space("action_space", action_space)
    if max_steps is not None:
        max_steps = validation.whole("max_steps", max_steps, 1, MOST_STEPS)

    def decorate(function: Function) -> Function:
        @functools.wraps(function)  # It stays a plain function with the same name, so that a run can find it again.
        def marked(*arguments: Any, **keywords: Any) -> Any:
            return function(*arguments, **keywords)

        setattr(marked, _MARK, EpisodeFunction(observation_space, action_space, max_steps, function))
        return cast(Function, marked)

    return decorate


def is_episode_function(thing: Any) -> bool:
    """Whether `episode` has marked it. This reads `__dict__`, because a user's environment may answer any `getattr`."""
    if not callable(thing):  # Reading an environment's `__dict__` would slow its steps.
        return False
    attributes = getattr(thing, "__dict__", {})
    return isinstance(attributes.get(_MARK), EpisodeFunction)


def bind_arguments(function: Any, arguments: dict[str, Any]) -> EpisodeFunction:
    """A marked function, with its keyword arguments filled in. Each episode gets a copy of them."""
    unbound: EpisodeFunction = getattr(function, _MARK)

    def run(policy: Any, seed: int) -> Any:
        # Call `function` and not `unbound.run`, because another decorator may lie around the marked function.
        return function(policy, seed, **copied(arguments))

    return dataclasses.replace(unbound, run=run)


def _check_space(name: str, space: Any) -> None:
    if not isinstance(space, gymnasium.Space):
        raise UsageError(f"es.episode needs a Gymnasium space as its {name}, got {space!r:.80}")
