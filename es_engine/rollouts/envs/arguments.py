"""The arguments of a user's factory or wrapper: copying them, and a clear error for one that it does not take."""

import copy
import dis
import inspect
from collections.abc import Mapping
from types import FrameType
from typing import Any

import gymnasium
import numpy as np

from es_engine.errors import UsageError, unknown

_CALL_WITH_UNPACKING = "CALL_FUNCTION_EX"  # Python's instruction for `function(*args, **kwargs)`
_EPISODE_HINT = ". If it is an episode function, mark it with @es.episode(observation_space, action_space)"


def copied(value: Any) -> Any:
    """A copy that the user's code may change. An object that is no container may be a live one, so it is not copied."""
    if isinstance(value, dict):
        result = copy.copy(value)
        for key, item in value.items():
            result[key] = copied(item)
        return result
    if type(value) in (list, tuple):
        return type(value)(map(copied, value))
    if isinstance(value, set) or (type(value) is np.ndarray and value.flags.writeable):
        return copy.copy(value)
    return value


def with_tuples(wrapper: Any, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Turn a list into a tuple where one of Gymnasium's wrappers asks for a tuple. TOML's arrays arrive as lists."""
    result = dict(keywords)
    if not (inspect.isclass(wrapper) and wrapper.__module__.startswith("gymnasium.")):
        return result
    for name, parameter in inspect.signature(wrapper).parameters.items():
        if isinstance(result.get(name), list) and "tuple" in str(parameter.annotation).lower():
            result[name] = tuple(result[name])
    return result


def call_with_arguments(function: Any, name: str, keywords: Mapping[str, Any], *positional: Any) -> Any:
    """Return `function(*positional, **keywords)`. Errors call the function `name`."""
    check_arguments(function, name, keywords, *positional)
    try:
        return function(*positional, **keywords)
    except TypeError as error:
        if keywords and _arose_in_passing_on(error):
            raise UsageError(f"cannot call {name}: {error}") from error
        raise


def check_arguments(function: Any, name: str, keywords: Mapping[str, Any], *positional: Any) -> None:
    """Raise a `UsageError` if the function's signature does not allow this call."""
    if not callable(function):
        raise UsageError(f"{name} must be a function or a class, got a {type(function).__name__}")
    try:
        signature = inspect.signature(function)
    except ValueError:  # A function written in C may have no signature.
        return
    try:
        signature.bind(*positional, **keywords)
    except TypeError as error:
        raise _refusal(signature, name, keywords, len(positional), error) from None


def accepted_keywords(creator: Any) -> set[str] | None:
    """The names of all the arguments that a class or a function takes, or None if its signature does not tell.

    A class with `**kwargs` is taken to pass them to its base class, as Gymnasium's MuJoCo tasks do.
    """
    functions = [creator]
    if inspect.isclass(creator):
        functions = [vars(base)["__init__"] for base in creator.__mro__ if "__init__" in vars(base)]
    names: set[str] = set()
    for function in functions:
        signature = inspect.signature(function)
        names.update(signature.parameters)
        if not _takes_any_keyword(signature):
            return names
    return None


def failed_instruction(error: BaseException) -> tuple[FrameType, dis.Instruction | None]:
    """Where the error arose: the last frame of its traceback, and the instruction if that frame is Python's."""
    entry = error.__traceback__
    assert entry is not None
    while entry.tb_next is not None:
        entry = entry.tb_next
    by_offset = {each.offset: each for each in dis.get_instructions(entry.tb_frame.f_code)}
    return entry.tb_frame, by_offset.get(entry.tb_lasti)


def _refusal(
    signature: inspect.Signature, name: str, keywords: Mapping[str, Any], positional_count: int, error: TypeError
) -> UsageError:
    parameters = list(signature.parameters)
    choices = parameters[positional_count:]
    unknown_keywords = [keyword for keyword in keywords if keyword not in parameters]
    if unknown_keywords and choices and not _takes_any_keyword(signature):
        return unknown(f"argument of {name}", unknown_keywords[0], choices)
    message = f"cannot call {name}: {error}"
    if positional_count == 0 and parameters[:1] == ["policy"]:
        message += _EPISODE_HINT
    return UsageError(message)


def _takes_any_keyword(signature: inspect.Signature) -> bool:
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values())


def _arose_in_passing_on(error: BaseException) -> bool:
    """Whether the error arose at a call such as `Env(**kwargs)`, and not inside the function that it calls.

    Python raises the error for a wrong keyword in the caller, so this is how it looks when a factory passes a wrong
    keyword on. Any other `TypeError` is a fault in the user's code, and keeps its traceback.
    """
    frame, instruction = failed_instruction(error)
    if frame.f_code is gymnasium.make.__code__ and error.__context__ is not None:
        _, instruction = failed_instruction(error.__context__)  # `gymnasium.make` catches the error and raises a copy.
    return instruction is not None and instruction.opname == _CALL_WITH_UNPACKING
