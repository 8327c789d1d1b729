"""An optimizer's options are the keyword parameters of its constructor, and of those that it passes keywords on to."""

import functools
import inspect
from typing import Any

import numpy as np


@functools.cache
def option_defaults(cls: type) -> dict[str, Any]:
    """Each option's default, or None where it has none."""
    defaults: dict[str, Any] = {}
    for each in cls.__mro__[:-1]:
        if "__init__" not in vars(each):
            continue
        parameters = list(inspect.signature(vars(each)["__init__"]).parameters.values())[2:]  # after self and x0
        for parameter in parameters:
            if parameter.kind in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD):
                defaults.setdefault(parameter.name, None if parameter.default is parameter.empty else parameter.default)
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            break
    return {name: default for name, default in defaults.items() if name not in ("seed", "direction")}


def option_names(cls: type) -> list[str]:
    """The keywords that `cls` takes, other than `seed` and `direction`."""
    return list(option_defaults(cls))


def plain(value: Any) -> Any:
    """A copy of an option's value that TOML and JSON can hold."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return [plain(each) for each in value] if isinstance(value, list | tuple) else value
