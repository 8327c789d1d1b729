"""`es.from_gym`: an environment with the interface of OpenAI's Gym, as one of Gymnasium's."""

import inspect
from typing import Any

import gymnasium
from gymnasium import spaces, wrappers

from es_engine.errors import UsageError
from es_engine.rollouts.envs.properties import TIME_LIMIT_ATTRIBUTE, unwrapped

OLD_STEP_LENGTH = 4  # The old `step` returns the observation, the reward, `done` and the info.
_ADDED_BY_MAKE = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)


def from_gym(env: Any) -> gymnasium.Env[Any, Any]:
    """Adapt an environment whose `step` returns four values, whose `reset` takes no seed, or whose spaces are Gym's."""
    limit = getattr(env, TIME_LIMIT_ATTRIBUTE, None)
    while type(env) in _ADDED_BY_MAKE:  # These wrappers expect the new interface inside them.
        env = env.env
    adapted = _OldGymAdapter(env)
    return wrappers.TimeLimit(adapted, limit) if limit else adapted


def old_interface_error(name: str) -> UsageError:
    """The error for an environment with the interface of Gym before 0.26."""
    return UsageError(
        f"{name} has the old Gym interface, where step() returns four values and reset() takes no seed. Adapt it with "
        "--set wrappers=es_engine:from_gym, or es.from_gym(env) in your factory (like shimmy's GymV21CompatibilityV0), "
        "or have step() return (observation, reward, terminated, truncated, info) and reset(seed=None) return "
        "(observation, info)"
    )


def is_observation_and_info(start: Any) -> bool:
    """Whether `reset` returned an observation and its info, and not the observation alone."""
    return isinstance(start, tuple) and len(start) == 2 and isinstance(start[1], dict)


class _OldGymAdapter(gymnasium.Env[Any, Any]):
    """Gives Gymnasium's interface to an environment that has the old one, wholly or in part."""

    def __init__(self, old: Any) -> None:
        self.old = old
        self.observation_space = _gymnasium_space(old.observation_space)
        self.action_space = _gymnasium_space(old.action_space)
        self._takes_seed = "seed" in inspect.signature(unwrapped(old).reset).parameters

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if self._takes_seed:
            start = self.old.reset(seed=seed)
        else:
            self._seed_old(seed)
            start = self.old.reset()
        if is_observation_and_info(start) and not self._is_observation(start):
            observation, info = start
            return observation, info
        return start, {}

    def step(self, action: Any) -> Any:
        result = self.old.step(action)
        if len(result) != OLD_STEP_LENGTH:
            return result
        observation, reward, done, info = result
        info = info or {}
        truncated = bool(done) and bool(info.get("TimeLimit.truncated"))
        terminated = bool(done) and not truncated
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        if hasattr(self.old, "close"):
            self.old.close()

    def _seed_old(self, seed: int | None) -> None:
        if seed is not None and hasattr(self.old, "seed"):
            self.old.seed(seed)
        elif isinstance(self.old, gymnasium.Env):
            gymnasium.Env.reset(self.old, seed=seed)  # The base class only seeds `np_random`.

    def _is_observation(self, pair: tuple[Any, dict[str, Any]]) -> bool:
        """Whether the pair is itself an observation, of a Tuple space whose second part is a Dict."""
        space = self.observation_space
        if not isinstance(space, spaces.Tuple) or len(space) != 2:
            return False
        second = space[1]
        return isinstance(second, spaces.Dict) and second.keys() == pair[1].keys()


def _gymnasium_space(old: Any) -> Any:
    """Convert a space of the old Gym by the name of its class, because Gym itself need not be installed."""
    if isinstance(old, spaces.Space):
        return old
    match type(old).__name__:
        case "Box":
            return spaces.Box(old.low, old.high, old.shape, old.dtype)
        case "Discrete":
            return spaces.Discrete(old.n, start=getattr(old, "start", 0))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(old.nvec)
        case "MultiBinary":
            return spaces.MultiBinary(old.n)
        case "Tuple":
            return spaces.Tuple([_gymnasium_space(child) for child in old.spaces])
        case "Dict":
            return spaces.Dict([(key, _gymnasium_space(child)) for key, child in old.spaces.items()])
        case _:
            return old  # The policy refuses it later, with a message that names the space.
