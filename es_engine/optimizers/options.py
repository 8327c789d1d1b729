"""An optimizer's options are the parameters of its constructor, and of the constructors that it passes keywords to."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from es_engine.errors import UsageError, unknown

_Constructor = TypeVar("_Constructor", bound=Callable[..., None])

_NOT_OPTIONS = ("seed", "direction")  # the search loop sets these
_IN_OTHER_LIBRARIES = {
    "population": ("popsize", "pop_size", "population_size"),
    "sigma": ("sigma0", "std", "stdev", "stdev_init", "std_init"),
    "learning_rate": ("lr", "stepsize", "center_learning_rate"),
    "algorithm": ("method",),
    "max_evaluations": ("maxfev", "maxfevals", "maxfun", "budget"),
    "target": ("ftarget",),
}
_forwarding_constructors: set[Callable[..., None]] = set()


class _Declaration(NamedTuple):
    """An option's default, which is None if it has none, and the constructor that declares the option."""

    default: Any
    constructor: Callable[..., None]


def forwards_options(constructor: _Constructor) -> _Constructor:
    """Mark a constructor that accepts every inherited option, and fixes none of them itself.

    If all constructors of a class have this mark, its `options` include the inherited defaults. Without the mark they
    cannot: a constructor that calls `super().__init__(x0, sigma=0.3, **options)` fails when it is given `sigma` too.
    """
    _forwarding_constructors.add(constructor)
    return constructor


def option_names(cls: type) -> list[str]:
    """The keywords that `cls` takes, other than `seed`, `direction` and `overlap`."""
    return list(_declarations(cls))


def unknown_option(kind: str, name: str, known: list[str]) -> UsageError:
    """The error for an option that is misspelt, or named as SciPy, pycma, EvoTorch or evosax name it."""
    for ours, theirs in _IN_OTHER_LIBRARIES.items():
        if name in theirs and ours in known:
            return UsageError(f"unknown {kind} {name!r}; did you mean {ours!r}?")
    return unknown(kind, name, known)


def options_of_call(cls: type, positional: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    """The options that repeat the call `cls(*positional, **keywords)`: those given, and the defaults that are safe."""
    constructors = _constructors(cls)
    given = keywords
    if len(positional) > 1:
        names = [parameter.name for parameter in _parameters_after_x0(constructors[0])]
        given = dict(zip(names, positional[1:], strict=False)) | keywords

    unmarked = [constructor for constructor in constructors if constructor not in _forwarding_constructors]
    options = {}
    for name, declaration in _declarations(cls).items():
        if name in given:
            options[name] = plain(given[name])
        elif not unmarked or declaration.constructor in unmarked:
            options[name] = plain(declaration.default)
    return options


def plain(value: Any) -> Any:
    """A copy of an option's value that TOML and JSON can hold."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value


@functools.cache
def _declarations(cls: type) -> dict[str, _Declaration]:
    """The options of `cls`. Where a subclass declares an option again, its declaration wins."""
    declarations: dict[str, _Declaration] = {}
    for constructor in _constructors(cls):
        for parameter in _parameters_after_x0(constructor):
            is_keyword = parameter.kind in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD)
            # The search loop sets the engine's `overlap` too. A user's class may have an option of that name.
            is_lag = parameter.name == "overlap" and constructor in _forwarding_constructors
            if is_keyword and parameter.name not in _NOT_OPTIONS and not is_lag:
                default = None if parameter.default is parameter.empty else parameter.default
                declarations.setdefault(parameter.name, _Declaration(default, constructor))
        if not _takes_any_keyword(constructor):
            break
    return declarations


def _constructors(cls: type) -> list[Callable[..., None]]:
    """The constructors of `cls` and of its base classes, its own first."""
    return [vars(owner)["__init__"] for owner in cls.__mro__ if owner is not object and "__init__" in vars(owner)]


def _parameters_after_x0(constructor: Callable[..., None]) -> list[inspect.Parameter]:
    return list(inspect.signature(constructor).parameters.values())[2:]  # the first two are self and x0


def _takes_any_keyword(constructor: Callable[..., None]) -> bool:
    parameters = inspect.signature(constructor).parameters.values()
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
