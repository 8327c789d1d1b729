"""Making the environment that a run's settings name."""

import contextlib
import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium

from es_engine.errors import UsageError, missing_extra, require, unknown
from es_engine.references import is_loadable, load_module, load_reference, search_in

_EXTRAS = {"mujoco": "mujoco", "box2d": "box2d"}  # by a word in Gymnasium's complaint


@dataclass(frozen=True)
class Source:
    """Enough to make the environment on any rank."""

    name: str  # a registered id, `module:id`, or `module:factory`
    arguments: dict[str, Any] = field(default_factory=dict)
    wrappers: tuple[dict[str, Any], ...] = ()  # each has a `name`, and that wrapper's keyword arguments
    factory: Callable[..., Any] | None = None  # given from Python, in place of looking the name up
    folders: tuple[str, ...] = ()  # where the user's modules are, if not in the current folder

    def make(self, **more: Any) -> Any:
        """A new environment. `more` are further keyword arguments for it."""
        factory = self.find_factory()
        arguments = self.arguments | more
        env = _make_registered(self.name, arguments) if factory is None else _call(factory, self.name, arguments)
        for wrapper in self.wrappers:
            name = wrapper["name"]
            env = _call(self._wrapper(name), name, {key: wrapper[key] for key in wrapper if key != "name"}, env)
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

    def _wrapper(self, name: str) -> Any:
        if ":" in name:
            return self.find(name)
        if name not in gymnasium.wrappers.__all__:
            raise unknown("wrapper", name, gymnasium.wrappers.__all__)
        return getattr(gymnasium.wrappers, name)


def registered_id(name: str) -> str:
    """The id with its version, or an error that suggests one."""
    if name.lower().startswith("ale/") or "NoFrameskip" in name:
        require("ale_py", "atari")  # registers the games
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
    limits = []
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min(limits, default=None)


def close(env: Any) -> None:
    """Close whatever can be closed. The work is done by then, so a failure is of no account."""
    with contextlib.suppress(Exception):
        env.close()


def _make_registered(name: str, arguments: dict[str, Any]) -> Any:
    spec = gymnasium.registry[registered_id(name.rpartition(":")[2])]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # every rank would say that a newer version exists
            return gymnasium.make(spec.id, **{"disable_env_checker": True, **arguments})
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        for word, extra in _EXTRAS.items():
            if word in str(error).lower() and "not installed" in str(error):
                raise missing_extra(word, extra) from error
        raise UsageError(f"cannot make {name}: {error}") from error
    except Exception as error:
        if "Gym" in str(error) and "Env class" in str(error):
            raise old_style(name) from error
        if not arguments:
            raise
        if isinstance(error, TypeError) and isinstance(spec.entry_point, str):
            accepted = [*inspect.signature(load_reference(spec.entry_point)).parameters, "max_episode_steps"]
            for key in arguments:
                if key not in accepted and f"argument '{key}'" in str(error):
                    raise unknown(f"argument of {name}", key, set(accepted) - {"kwargs"}) from error
        raise UsageError(f"cannot make {name} with {arguments}: {error}") from error


def _call(function: Any, name: str, arguments: dict[str, Any], *first: Any) -> Any:
    if not callable(function):
        raise UsageError(f"{name} must be a function or a class, got a {type(function).__name__}")
    try:
        signature = inspect.signature(function)
    except ValueError:  # written in C
        return function(*first, **arguments)
    try:
        signature.bind(*first, **arguments)
    except TypeError as error:
        for key in arguments:
            if f"unexpected keyword argument '{key}'" in str(error) and len(signature.parameters) > len(first):
                raise unknown(f"argument of {name}", key, list(signature.parameters)[len(first) :]) from None
        raise UsageError(f"cannot call {name}: {error}") from None
    return function(*first, **arguments)


def old_style(name: str) -> UsageError:
    """The error for an environment with the interface of Gym before 0.26."""
    return UsageError(
        f"{name} has the old Gym interface, where step() returns four values and reset() takes no seed. Adapt it with "
        "shimmy.GymV21CompatibilityV0(env=...) from `pip install 'shimmy[gym-v21]'`, or have step() return "
        "(observation, reward, terminated, truncated, info) and reset(seed=None) return (observation, info)"
    )
