"""`es.episode`: a user's own function from a policy and a seed to a return, in place of an environment."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import gymnasium

from es_engine import validation
from es_engine.errors import UsageError

Function = TypeVar("Function", bound=Callable[..., Any])
_MARK = "_es_episode"


@dataclass(frozen=True)
class EpisodeFunction:
    """What stands where an environment would."""

    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    max_steps: int | None
    run: Callable[[Any, int], Any]


def episode(
    observation_space: gymnasium.Space[Any], action_space: gymnasium.Space[Any], *, max_steps: int | None = None
) -> Callable[[Function], Function]:
    """Mark `function(policy, seed, **env_args) -> return` as something to train on. It can still be called as before.

    Each `policy.act(observation)` is one step, of at most `max_steps`. `policy.reset()` clears a recurrent memory.
    """
    for name, space in (("observation_space", observation_space), ("action_space", action_space)):
        if not isinstance(space, gymnasium.Space):
            raise UsageError(f"es.episode needs a Gymnasium space as its {name}, got {space!r:.80}")
    limit = None if max_steps is None else validation.whole("max_steps", max_steps, 1, 10**15)

    def decorate(function: Function) -> Function:
        @functools.wraps(function)  # a plain function with the same name, so that a run can find it again
        def marked(*arguments: Any, **keywords: Any) -> Any:
            return function(*arguments, **keywords)

        setattr(marked, _MARK, (observation_space, action_space, limit))
        return cast(Function, marked)

    return decorate


def is_episode_function(thing: Any) -> bool:
    return isinstance(getattr(thing, "__dict__", {}).get(_MARK), tuple)


def bound(function: Any, arguments: dict[str, Any]) -> EpisodeFunction:
    observation_space, action_space, max_steps = getattr(function, _MARK)
    return EpisodeFunction(observation_space, action_space, max_steps, functools.partial(function, **arguments))
