"""An optimizer's options are the parameters of its constructor, and of those that it passes keywords on to."""

import functools
import inspect
from typing import Any

import numpy as np

from es_engine.errors import UsageError, unknown

_IN_OTHER_LIBRARIES = {
    "population": ("popsize", "pop_size", "population_size"),
    "sigma": ("sigma0", "std", "stdev", "stdev_init", "std_init"),
    "learning_rate": ("lr", "stepsize", "center_learning_rate"),
    "algorithm": ("method",),
    "max_evaluations": ("maxfev", "maxfevals", "maxfun", "budget"),
    "target": ("ftarget",),
}


def option_names(cls: type) -> list[str]:
    """The keywords that `cls` takes, other than `seed` and `direction`."""
    return list(_declared(cls))


def unknown_option(kind: str, name: str, known: list[str]) -> UsageError:
    """The error for an option that is misspelt, or named as SciPy, pycma, EvoTorch or evosax name it."""
    for ours, theirs in _IN_OTHER_LIBRARIES.items():
        if name in theirs and ours in known:
            return UsageError(f"unknown {kind} {name!r}; did you mean {ours!r}?")
    return unknown(kind, name, known)


def call_options(cls: Any, positional: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    """The options of the call `cls(*positional, **keywords)`, with defaults for the rest."""
    given = keywords
    if len(positional) > 1:
        given = dict(zip(list(inspect.signature(cls.__init__).parameters)[2:], positional[1:], strict=False)) | keywords
    # A user's constructor may set an inherited option itself, and would then refuse to be given it as well.
    users = any(_is_users(each) and "__init__" in vars(each) for each in cls.__mro__[:-1])
    return {
        name: plain(given.get(name, default))
        for name, (default, owner) in _declared(cls).items()
        if name in given or _is_users(owner) or not users
    }


def plain(value: Any) -> Any:
    """A copy of an option's value that TOML and JSON can hold."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return [plain(each) for each in value] if isinstance(value, list | tuple) else value


@functools.cache
def _declared(cls: type) -> dict[str, tuple[Any, type]]:
    """For each option, its default (None where it has none) and the class that declares it."""
    options: dict[str, tuple[Any, type]] = {}
    for owner in cls.__mro__[:-1]:
        if "__init__" not in vars(owner):
            continue
        parameters = list(inspect.signature(vars(owner)["__init__"]).parameters.values())
        for each in parameters[2:]:  # after self and x0
            if each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD) and each.name not in ("seed", "direction"):
                options.setdefault(each.name, (None if each.default is each.empty else each.default, owner))
        if not any(each.kind is each.VAR_KEYWORD for each in parameters):
            break
    return options


def _is_users(cls: type) -> bool:
    return not cls.__module__.startswith("es_engine.")
