"""`es.from_gym`: an environment with the interface of OpenAI's Gym, as one of Gymnasium's."""

import inspect
from typing import Any

import gymnasium
from gymnasium import spaces, wrappers

from es_engine.errors import UsageError

_ADDED_BY_MAKE = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)


def from_gym(env: Any) -> gymnasium.Env[Any, Any]:
    """Adapt an environment whose `step` returns four values, whose `reset` takes no seed, or whose spaces are Gym's."""
    limit = getattr(env, "_max_episode_steps", None)
    while type(env) in _ADDED_BY_MAKE:  # these expect the new interface inside them
        env = env.env
    return wrappers.TimeLimit(_Adapter(env), limit) if limit else _Adapter(env)


def old_style(name: str) -> UsageError:
    """The error for an environment with the interface of Gym before 0.26."""
    return UsageError(
        f"{name} has the old Gym interface, where step() returns four values and reset() takes no seed. Adapt it with "
        "--set wrappers=es_engine:from_gym, or es.from_gym(env) in your factory (like shimmy's GymV21CompatibilityV0), "
        "or have step() return (observation, reward, terminated, truncated, info) and reset(seed=None) return "
        "(observation, info)"
    )


def has_info(start: Any) -> bool:
    """Whether `reset` returned an observation and its info, and not the observation alone."""
    return isinstance(start, tuple) and len(start) == 2 and isinstance(start[1], dict)


class _Adapter(gymnasium.Env[Any, Any]):
    def __init__(self, old: Any) -> None:
        self.old = old
        self.observation_space, self.action_space = _space(old.observation_space), _space(old.action_space)
        self._takes_seed = "seed" in inspect.signature(getattr(old, "unwrapped", old).reset).parameters

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if self._takes_seed:
            start = self.old.reset(seed=seed)
        else:
            if seed is not None and hasattr(self.old, "seed"):
                self.old.seed(seed)
            elif isinstance(self.old, gymnasium.Env):
                gymnasium.Env.reset(self.old, seed=seed)  # seeds its np_random
            start = self.old.reset()
        return start if has_info(start) and not self._is_observation(start) else (start, {})

    def step(self, action: Any) -> Any:
        result = self.old.step(action)
        if len(result) == 5:
            return result
        observation, reward, done, info = result
        truncated = bool(done and info and info.get("TimeLimit.truncated"))
        return observation, reward, bool(done) and not truncated, truncated, info or {}

    def close(self) -> None:
        if hasattr(self.old, "close"):
            self.old.close()

    def _is_observation(self, pair: tuple[Any, dict[str, Any]]) -> bool:
        space = self.observation_space
        second = space[1] if isinstance(space, spaces.Tuple) and len(space) == 2 else None
        return isinstance(second, spaces.Dict) and second.keys() == pair[1].keys()


def _space(old: Any) -> Any:
    """By the name of its class, as Gym itself need not be installed. Any other kind is left to be refused."""
    match None if isinstance(old, spaces.Space) else type(old).__name__:
        case "Box":
            return spaces.Box(old.low, old.high, old.shape, old.dtype)
        case "Discrete":
            return spaces.Discrete(old.n, start=getattr(old, "start", 0))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(old.nvec)
        case "MultiBinary":
            return spaces.MultiBinary(old.n)
        case "Tuple":
            return spaces.Tuple(map(_space, old.spaces))
        case "Dict":
            return spaces.Dict([(key, _space(child)) for key, child in old.spaces.items()])
        case _:
            return old
