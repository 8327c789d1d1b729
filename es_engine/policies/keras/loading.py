"""Getting the user's Keras model: from a file, from a factory function, or as the object itself."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from es_engine.errors import UsageError, unknown
from es_engine.policies.keras.messages import one_line
from es_engine.policies.keras.naming import is_model
from es_engine.policies.keras.safety import load_model_file
from es_engine.policies.network_names import KERAS
from es_engine.policies.spaces import Space
from es_engine.references import is_loadable, load_reference, search_in
from es_engine.user_code import call_user_code

_FILE_SUFFIXES = (".keras", ".h5", ".hdf5")


def get_model(name: str, given: Any, folders: Sequence[str], observation_space: Space, action_space: Space) -> Any:
    """The model of the policy `name`.

    `given` is the model or its factory if the user passed a Python object. If it is None, the file or module in `name`
    is looked for in the current folder, and then in `folders`.
    """
    if given is None:
        given = search_in(folders, _load, name.removeprefix(KERAS))
    if is_model(given):
        return given

    if _accepts(given):
        model = call_user_code(lambda: f"policy {name}", given)
    elif _accepts(given, observation_space, action_space):
        model = call_user_code(lambda: f"policy {name}", given, observation_space, action_space)
    else:
        raise UsageError(
            f"policy {name} must be a keras.Model, or a function of () or (observation_space, action_space)"
        )
    if not is_model(model):
        raise UsageError(f"policy {name} must return a keras.Model, got a {type(model).__name__}")
    return model


def _load(reference: str) -> Any:
    """The model in a Keras file, or the object that `module:name` refers to."""
    if not is_loadable(reference):
        raise UsageError(
            f"this run's policy, {KERAS}{reference}, was an object in a Python session; pass it to es.train"
        )
    path = Path(reference).expanduser()
    if path.suffix.lower() in _FILE_SUFFIXES:
        return _load_file(path)
    if ":" not in reference:
        raise UsageError(f"expected keras:FILE.keras or keras:module:factory, got {KERAS}{reference}")
    return load_reference(reference)


def _load_file(path: Path) -> Any:
    if not path.is_file():
        raise unknown("Keras file", path, map(str, path.parent.glob("*.keras")))
    try:
        return load_model_file(path.resolve())
    except Exception as error:
        raise UsageError(
            f"Keras cannot load {path} in safe mode: {one_line(error)}. For a model with layers or functions of your "
            "own, name a function that returns it, as in keras:module:factory"
        ) from error


def _accepts(factory: Callable[..., Any], *arguments: Any) -> bool:
    """Whether `factory` can be called with these arguments."""
    try:
        inspect.signature(factory).bind(*arguments)
    except TypeError:  # `signature` raises it too, for an object that is not callable
        return False
    return True
