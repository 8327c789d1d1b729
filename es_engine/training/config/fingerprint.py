"""A hash that tells apart Python objects with the same name, such as two lambdas.

It is part of the name of the default run folder. If it changes, the same script no longer finds its run. So it
is not what notices edited code: that is `take_snapshot`, which looks further and is free to change.
"""

import hashlib
import os
from collections.abc import Iterable
from typing import Any

from es_engine.forms.arrays import is_module, to_numpy
from es_engine.policies.model_names import is_keras_model
from es_engine.references import is_loadable, reference_to
from es_engine.rollouts.tasks.custom import Task
from es_engine.rollouts.user_robots.robot import Robot


def fingerprint(objects: Iterable[Any]) -> str:
    """The hashes of the objects that cannot be imported by name. A name is enough for the others."""
    import cloudpickle

    nameless = [thing for thing in objects if not is_loadable(reference_to(thing))]
    try:
        pickles = [cloudpickle.dumps(_defining_parts(thing)) for thing in nameless]
    except Exception:  # A user's object can fail to pickle in any way. Its name must then be enough.
        return ""
    return "".join(hashlib.sha256(content).hexdigest() for content in pickles)


def _defining_parts(thing: Any) -> Any:
    """What decides how an object behaves, without the file and line where it was typed."""
    thing = getattr(thing, "__wrapped__", thing)
    if is_keras_model(thing):
        return [array.tobytes() for array in thing.get_weights()]
    if is_module(thing):
        return [to_numpy(each).tobytes() for each in thing.parameters()]
    if hasattr(thing, "co_code"):  # It is a code object.
        return thing.co_code, thing.co_names, [_defining_parts(constant) for constant in thing.co_consts]
    if hasattr(thing, "__code__"):  # It is a function or a method.
        return _defining_parts(thing.__code__), thing.__defaults__, _captured_data(thing)
    if isinstance(thing, Task):
        spaces = repr((thing.observation_space, thing.action_space))
        return _defining_parts(thing.reset), _defining_parts(thing.step), thing.state_size, thing.max_steps, spaces
    if isinstance(thing, Robot):
        arguments = vars(thing) | {"model": os.path.basename(thing.model)}
        return [_defining_parts(value) if callable(value) else repr(value) for value in arguments.values()]
    if hasattr(thing, "func"):  # It is a `functools.partial`.
        return _defining_parts(thing.func), thing.args, thing.keywords
    if isinstance(thing, int | float | str | tuple):
        return thing
    return None


def _captured_data(function: Any) -> list[Any]:
    """The plain values that a function reads from its closure and its module."""
    from_closure = [cell.cell_contents for cell in function.__closure__ or ()]
    from_module = [function.__globals__.get(name) for name in function.__code__.co_names]
    captured = from_closure + from_module
    return [value for value in captured if isinstance(value, int | float | str | tuple | list | dict)]
