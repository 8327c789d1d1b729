"""Telling a user's variant of one of Gymnasium's tasks from the task itself.

An entry point or a script can replace a constant or a method: on the environment, on its class, or in its module. So
all three are compared with a second copy of Gymnasium's module, which no other code has seen.
"""

import functools
import importlib.util
import inspect
import numbers
import sys
from collections.abc import Collection, Mapping
from types import FunctionType, MethodType, ModuleType
from typing import Any

import gymnasium
import numpy as np

_CONSTANT_TYPES = (numbers.Number, str, list, tuple, np.ndarray, gymnasium.Space)
# No reward or observation depends on these.
_HARMLESS = {"observation_space", "render", "close", "isopen", "screen_dim", "screen_width", "screen_height"}


def stock_class(cls: type) -> type:
    """The class as Gymnasium defines it. Any other class is its own original."""
    if not _is_gymnasiums(cls):
        return cls
    original: type = getattr(_stock_module(cls.__module__), cls.__name__)
    return original


def changed_member(env: Any, original: Any, arguments: Collection[str] = ()) -> str | None:
    """The name of a constant or a method that has been replaced in this environment or wrapper, if there is one.

    `original` is its `stock_class`, or an instance of that. `arguments` are the attributes that may have any value.
    """
    pairs: list[tuple[Mapping[str, Any], Any]] = [(_members(env, original), original)]
    for cls in filter(_is_gymnasiums, type(env).__mro__):
        pairs.append((vars(cls), stock_class(cls)))
        pairs.append((vars(sys.modules[cls.__module__]), _stock_module(cls.__module__)))
    for found, expected in pairs:
        for name, value in found.items():
            if name.startswith("__") or name in _HARMLESS or name in arguments:
                continue
            if _differs(value, inspect.getattr_static(expected, name, None)):
                return str(name)
    return None


def _members(env: Any, original: Any) -> dict[str, Any]:
    """The attributes and methods that the original has too. After `vars(env)`, Python 3.11 would step it 12% slower."""
    members = {}
    for name in dir(original):
        is_property = isinstance(inspect.getattr_static(type(env), name, None), property)
        if name.startswith("__") or is_property or not hasattr(env, name):
            continue
        member = getattr(env, name)
        is_own_method = isinstance(member, MethodType) and member.__self__ is env
        members[name] = member.__func__ if is_own_method else member
    return members


def _is_gymnasiums(cls: type) -> bool:
    return cls.__module__.startswith("gymnasium.")


@functools.cache
def _stock_module(name: str) -> ModuleType:
    spec = sys.modules[name].__spec__
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _differs(found: Any, expected: Any) -> bool:
    """What is neither code nor a constant in the original, such as the state or an import, is not compared."""
    if isinstance(expected, property):
        return not isinstance(found, property) or _differs(found.fget, expected.fget)
    if isinstance(expected, FunctionType):
        return not isinstance(found, FunctionType) or found.__code__ != expected.__code__
    if isinstance(expected, gymnasium.Space):
        return bool(expected != found)
    if isinstance(expected, _CONSTANT_TYPES):
        return not np.array_equal(np.array(found, object), np.array(expected, object))
    return False
