"""Making the environment that a run's settings name."""

import contextlib
import functools
import importlib
import inspect
import numbers
import traceback
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from gymnasium.vector.async_vector_env import AsyncState

from es_engine.errors import EngineError, UsageError, missing_extra, require, unknown
from es_engine.references import is_loadable, load_module, load_reference, search_in
from es_engine.rollouts.envs import mujoco_library
from es_engine.rollouts.envs.episode_function import EpisodeFunction, bound, is_episode_function
from es_engine.rollouts.envs.old_gym import has_info, old_style

_EXTRAS = {"mujoco": "mujoco", "box2d": "box2d"}  # by a word in Gymnasium's complaint


@dataclass(frozen=True)
class EnvFactory:
    """Enough to make the environment on any rank."""

    name: str  # a registered id, `module:id`, or `module:factory`
    arguments: dict[str, Any] = field(default_factory=dict)
    wrappers: tuple[dict[str, Any], ...] = ()  # each has a `name`, and that wrapper's keyword arguments
    factory: Callable[..., Any] | None = None  # given from Python, in place of looking the name up
    folders: tuple[str, ...] = ()  # where the user's modules are, if not in the current folder
    agents: dict[str, Any] = field(default_factory=dict)  # the policy for each agent or pattern

    def make(self, **more: Any) -> Any:
        """A new environment. `more` are further keyword arguments for it."""
        factory = self.find_factory()
        arguments = self.arguments | more
        env: Any
        if factory is None:
            env = search_in(self.folders, functools.partial(_make_registered, self.name), arguments)  # ./robot.xml
        elif is_episode_function(factory):
            _check_call(factory, self.name, arguments, "policy", "seed")
            env = bound(factory, arguments)
        else:
            env = _call(factory, self.name, arguments)
            env = bound(env, {}) if is_episode_function(env) else env
        for wrapper in self.wrappers:
            try:
                env = self._wrap(env, wrapper["name"], {key: wrapper[key] for key in wrapper if key != "name"})
            except BaseException:
                close(env)
                raise
        return env

    def find_factory(self) -> Callable[..., Any] | None:
        """The user's factory, or None for a registered environment."""
        if self.factory is not None or ":" not in self.name:
            return self.factory
        if not is_loadable(self.name):
            raise UsageError(
                f"this run's environment, {self.name}, was an object in a Python session. Pass it to es.train again, "
                "or give the command an importable factory with --env module:factory"
            )
        location, _, name = self.name.rpartition(":")
        if not hasattr(self.find(location, load_module), name.partition(".")[0]) and (
            name in gymnasium.registry or not name.replace(".", "").isidentifier()
        ):
            return None
        found: Callable[..., Any] = self.find(self.name)
        return found

    def find(self, reference: str, load: Callable[[str], Any] = load_reference) -> Any:
        """Load something of the user's."""
        return search_in(self.folders, load, reference)

    def _wrap(self, env: Any, name: str, arguments: dict[str, Any]) -> Any:
        if isinstance(env, EpisodeFunction):
            raise UsageError(f"{self.name} is an episode function, which takes no wrappers, got {name}")
        if ":" in name:
            return _call(self.find(name), name, arguments, env)
        if not isinstance(env, gymnasium.Env | VectorEnv):
            raise UsageError(f"{name} needs a Gymnasium environment; name any other kind of wrapper as module:name")
        module = gymnasium.wrappers.vector if isinstance(env, VectorEnv) else gymnasium.wrappers
        if name not in (names := [each for each in module.__all__ if each[0].isupper()]):
            raise unknown("vector wrapper" if isinstance(env, VectorEnv) else "wrapper", name, names)
        try:
            return _call(getattr(module, name), name, arguments, env)
        except UsageError:
            raise
        except Exception as error:  # Gymnasium's wrappers refuse a space or an argument in many ways
            reason = str(error) or type(error).__name__
            raise UsageError(f"cannot put the wrapper {name} around {self.name}: {reason}") from error


def registered_id(name: str) -> str:
    """The id with its version, or an error that suggests one."""
    if name.lower().startswith("ale/") or "NoFrameskip" in name:
        ale = require("ale_py", "atari")  # registers the games
        ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)  # every rank would print a banner
    if name in gymnasium.registry:
        return name
    versions = [spec for spec in gymnasium.registry.values() if spec.id.rpartition("-v")[0] == name]
    if not versions:
        newest_first = sorted(gymnasium.registry.values(), key=lambda spec: -(spec.version or 0))
        stem = name.lower().rpartition("-v")[0] or name.lower()
        same = [spec.id for spec in newest_first if spec.id.lower().rpartition("-v")[0] == stem]
        if same and name.lower() not in map(str.lower, same):
            raise UsageError(f"unknown environment {name!r}; did you mean {same[0]!r}?")
        raise unknown("environment", name, gymnasium.registry)
    return max(versions, key=lambda spec: spec.version or 0).id


def own_step_limit(env: Any) -> int | None:
    """The environment's time limit, if it states one."""
    inner = getattr(env, "unwrapped", env)
    if isinstance(inner, SyncVectorEnv | AsyncVectorEnv):
        limited = all(inner.call("has_wrapper_attr", "_max_episode_steps"))
        stated = max(inner.get_attr("_max_episode_steps")) if limited else None
    elif isinstance(inner, VectorEnv):  # make_vec passes the registered limit as an argument
        stated = getattr(inner, "max_episode_steps", inner.spec and inner.spec.kwargs.get("max_episode_steps"))
    elif isinstance(env, EpisodeFunction):
        stated = env.max_steps
    elif has_agents(env):
        stated = getattr(inner, "max_cycles", None)
    else:
        limits = [each._max_episode_steps for each in layers(env) if isinstance(each, gymnasium.wrappers.TimeLimit)]
        stated = min(limits, default=None)
    return int(float(stated)) if isinstance(stated, numbers.Real) and 1 <= float(stated) <= 1e15 else None


def layers(env: Any) -> Iterator[Any]:
    """Gymnasium's wrappers around an environment, outermost first."""
    while isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        yield env
        env = env.env


def has_agents(env: Any) -> bool:
    """Whether it has PettingZoo's interface, in which each agent has spaces of its own."""
    return callable(getattr(env, "observation_space", None))


def begin_episode(env: Any, seed: Any, name: str) -> Any:
    """Reset, and return the first observation."""
    try:
        start = env.reset(seed=seed)
    except (TypeError, ValueError) as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        in_wrapper = frame.f_globals.get("__name__", "").startswith("gymnasium.")
        unpacked = in_wrapper and "values to unpack (expected 2" in str(error)
        if unpacked or "reset() got an unexpected keyword argument 'seed'" in str(error):
            raise old_style(name) from error
        raise
    if not has_info(start):
        raise old_style(name)
    return start[0]


def as_number(reward: Any) -> float:
    """A copy of the reward, which may be an array of one number that the environment reuses."""
    try:
        return float(reward.item() if getattr(reward, "ndim", 0) else reward)
    except (TypeError, ValueError):
        raise EngineError(f"a reward must be one number, got {reward!r:.80}; see what step() returns") from None


def close(env: Any) -> None:
    """Close whatever can be closed. The work is done by then, so a failure is of no account."""
    with contextlib.suppress(Exception):
        inner = getattr(env, "unwrapped", env)
        if isinstance(inner, AsyncVectorEnv) and inner._state is not AsyncState.DEFAULT:
            # Its own close waits for the abandoned step, and its processes have inherited a handler for SIGTERM.
            inner.closed = True
            for process in inner.processes:
                process.kill()
                process.join()
        env.close()


def is_mujoco_task(spec: EnvSpec) -> bool:
    """Whether one of Gymnasium's own MuJoCo classes makes this environment."""
    return str(spec.entry_point).startswith("gymnasium.envs.mujoco.")


def _make_registered(name: str, arguments: dict[str, Any]) -> Any:
    spec = gymnasium.registry[registered_id(name.rpartition(":")[2])]
    try:
        if is_mujoco_task(spec):
            importlib.import_module("gymnasium.envs.mujoco")
            mujoco_library.silence()  # Gymnasium's own models draw warnings as they load
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # every rank would say that a newer version exists
            return gymnasium.make(spec.id, **{"disable_env_checker": True, **arguments})
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        for word, extra in _EXTRAS.items():
            if word in str(error).lower() and "not installed" in str(error):
                raise missing_extra(word, extra) from error
        raise UsageError(f"cannot make {name}: {error}") from error
    except Exception as error:
        if "Gym is incompatible with Gymnasium" in str(error):
            way_out = "write a factory that returns es.from_gym(TheClass()), and name it as module:factory"
            raise UsageError(f"{name} is a class of the old Gym, which Gymnasium cannot make; {way_out}") from error
        if not arguments:
            raise
        if isinstance(error, TypeError) and isinstance(spec.entry_point, str):
            accepted = [*inspect.signature(load_reference(spec.entry_point)).parameters, "max_episode_steps"]
            for key in arguments:
                if key not in accepted and f"argument '{key}'" in str(error):
                    raise unknown(f"argument of {name}", key, set(accepted) - {"kwargs"}) from error
        raise UsageError(f"cannot make {name} with {arguments}: {error}") from error


def _call(function: Any, name: str, arguments: dict[str, Any], *first: Any) -> Any:
    _check_call(function, name, arguments, *first)
    try:
        return function(*first, **arguments)
    except TypeError as error:  # it may pass its keywords on
        if any(f"unexpected keyword argument '{key}'" in str(error) for key in arguments):
            raise UsageError(f"cannot call {name}: {error}") from error
        raise


def _check_call(function: Any, name: str, arguments: dict[str, Any], *first: Any) -> None:
    if not callable(function):
        raise UsageError(f"{name} must be a function or a class, got a {type(function).__name__}")
    try:
        signature = inspect.signature(function)
    except ValueError:  # written in C
        return
    try:
        signature.bind(*first, **arguments)
    except TypeError as error:
        for key in arguments:
            if f"unexpected keyword argument '{key}'" in str(error) and len(signature.parameters) > len(first):
                raise unknown(f"argument of {name}", key, list(signature.parameters)[len(first) :]) from None
        unmarked = not first and list(signature.parameters)[:1] == ["policy"]
        hint = ". If it is an episode function, mark it with @es.episode(observation_space, action_space)" * unmarked
        raise UsageError(f"cannot call {name}: {error}{hint}") from None
