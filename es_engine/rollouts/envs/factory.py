"""Making the environment that a run's settings name."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from es_engine.errors import UsageError, unknown
from es_engine.references import is_loadable, load_module, load_reference, search_in
from es_engine.rollouts.envs.arguments import call_with_arguments, check_arguments, copied, with_tuples
from es_engine.rollouts.envs.box2d import renew_world_at_reset
from es_engine.rollouts.envs.episode_function import EpisodeFunction, bind_arguments, is_episode_function
from es_engine.rollouts.envs.interface import close_env
from es_engine.rollouts.envs.registry import make_registered, registered_id
from es_engine.rollouts.envs.shared import SharedEnv
from es_engine.user_code import call_user_code

_STEP_LIMIT = "max_episode_steps"
_ATARI_WRAPPER = "AtariPreprocessing"


@dataclass(frozen=True)
class EnvFactory:
    """A description of the environment, from which any worker can make its own copy."""

    name: str  # a registered id, `module:id`, or `module:factory`
    arguments: dict[str, Any] = field(default_factory=dict)
    wrappers: tuple[dict[str, Any], ...] = ()  # each has a `name`, and that wrapper's keyword arguments
    factory: Callable[..., Any] | None = None  # a function given from Python, so that the name is not looked up
    folders: tuple[str, ...] = ()  # where the user's modules are, if not in the current folder
    agents: dict[str, Any] = field(default_factory=dict)  # the name of the policy for each agent or pattern
    atari_limit_counts_frames: bool = False  # as it does in the runs that release 0.1.0 began
    shared: SharedEnv = field(default_factory=SharedEnv, init=False, repr=False, compare=False)

    def shared_env(self) -> Any:
        """The copy that the inspection and all runners of this process use. It lasts until `shared.close()`."""
        return self.shared.get(self.make)

    def make(self, **more: Any) -> Any:
        """A new environment inside its wrappers. `more` are further keyword arguments for the environment."""
        return call_user_code(lambda: f"the constructor of {self.name}", self._make, more)

    def _make(self, more: dict[str, Any]) -> Any:
        arguments = self.arguments | more
        wrappers = copied(list(self.wrappers))
        self._move_atari_limit(arguments, wrappers)
        env = self._make_unwrapped(arguments)
        renew_world_at_reset(env)
        for wrapper in wrappers:
            name = wrapper.pop("name")
            try:
                env = self._wrap(env, name, wrapper)
            except BaseException:
                close_env(env)
                raise
        return env

    def find_factory(self) -> Callable[..., Any] | None:
        """The user's factory, or None for a registered environment."""
        if self.factory is not None:
            return self.factory
        if ":" not in self.name:
            return None
        if not is_loadable(self.name):
            raise UsageError(
                f"this run's environment, {self.name}, was an object in a Python session. Pass it to es.train again, "
                "or give the command an importable factory with --env module:factory"
            )
        if self._names_registered_id():
            return None
        factory: Callable[..., Any] = self.find(self.name)
        return factory

    def find(self, reference: str) -> Any:
        """Load the user's object `module:name`, from the current folder or from one of `folders`."""
        return search_in(self.folders, load_reference, reference)

    def _names_registered_id(self) -> bool:
        """Whether the name is `module:id` and not `module:factory`. Importing the module registers its ids."""
        location, _, name = self.name.rpartition(":")
        module = search_in(self.folders, load_module, location)
        if hasattr(module, name.partition(".")[0]):
            return False
        could_be_attribute = name.replace(".", "").isidentifier()
        return name in gymnasium.registry or not could_be_attribute

    def _move_atari_limit(self, arguments: dict[str, Any], wrappers: list[dict[str, Any]]) -> None:
        """Put the step limit outside the wrapper that skips frames. `gymnasium.make` would put it inside."""
        names = [wrapper["name"].rpartition(":")[2] for wrapper in wrappers]
        if self.atari_limit_counts_frames or _ATARI_WRAPPER not in names or self.find_factory() is not None:
            return
        limit = arguments.get(_STEP_LIMIT)
        if limit is None:
            limit = gymnasium.registry[registered_id(self.name)].max_episode_steps
        if limit not in (None, -1):  # -1 means no limit.
            wrappers.insert(names.index(_ATARI_WRAPPER) + 1, {"name": "TimeLimit", _STEP_LIMIT: limit})
            arguments[_STEP_LIMIT] = -1

    def _make_unwrapped(self, arguments: dict[str, Any]) -> Any:
        factory = self.find_factory()
        if factory is None:
            return self._in_own_folder(functools.partial(make_registered, self.name), arguments)
        if is_episode_function(factory):
            check_arguments(factory, self.name, arguments, "policy", "seed")
            return bind_arguments(factory, arguments)
        env = self._in_own_folder(functools.partial(call_with_arguments, factory, self.name), arguments)
        if is_episode_function(env):
            return bind_arguments(env, {})
        return env

    def _in_own_folder(self, make: Callable[[Any], Any], arguments: dict[str, Any]) -> Any:
        """The user's code may open a file by a relative path. MuJoCo reports a missing one as a `ValueError`."""
        return search_in(self.folders, lambda given: make(copied(given)), arguments, not_found=(OSError, ValueError))

    def _wrap(self, env: Any, name: str, arguments: dict[str, Any]) -> Any:
        if isinstance(env, EpisodeFunction):
            raise UsageError(f"{self.name} is an episode function, which takes no wrappers, got {name}")
        if ":" in name:
            wrapper = self.find(name)
            return call_with_arguments(wrapper, name, with_tuples(wrapper, arguments), env)
        wrapper = _gymnasium_wrapper(name, env)
        try:
            return call_with_arguments(wrapper, name, with_tuples(wrapper, arguments), env)
        except UsageError:
            raise
        except Exception as error:  # Gymnasium's wrappers refuse a space or an argument in many ways.
            reason = str(error) or type(error).__name__
            raise UsageError(f"cannot put the wrapper {name} around {self.name}: {reason}") from error


def _gymnasium_wrapper(name: str, env: Any) -> Any:
    """Gymnasium's wrapper class of that name, for this kind of environment."""
    module: Any
    if isinstance(env, VectorEnv):
        module = gymnasium.wrappers.vector
        kind = "vector wrapper"
    elif isinstance(env, gymnasium.Env):
        module = gymnasium.wrappers
        kind = "wrapper"
    else:
        raise UsageError(f"{name} needs a Gymnasium environment; name any other kind of wrapper as module:name")
    class_names = [each for each in module.__all__ if each[0].isupper()]
    if name not in class_names:
        raise unknown(kind, name, class_names)
    return getattr(module, name)
