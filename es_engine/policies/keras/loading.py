"""Getting the user's Keras model: from a file, from a factory function, or as the object itself."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from es_engine.errors import UsageError, unknown
from es_engine.forms import is_module
from es_engine.policies.keras.safety import load_model_file
from es_engine.policies.messages import one_line
from es_engine.policies.model_names import is_keras_model
from es_engine.policies.network_names import KERAS
from es_engine.policies.spaces import Space
from es_engine.policies.user_models import call_factory, require_loadable
from es_engine.references import load_reference, search_in

_FILE_SUFFIXES = (".keras", ".h5", ".hdf5")


def get_model(name: str, given: Any, folders: Sequence[str], observation_space: Space, action_space: Space) -> Any:
    """The model of the policy `name`.

    `given` is the model or its factory if the user passed a Python object. If it is None, the file or module in `name`
    is looked for in the current folder, and then in `folders`.
    """
    if given is None:
        require_loadable(name)
        given = search_in(folders, _load, name.removeprefix(KERAS))
    if is_keras_model(given):
        return given

    model = call_factory(name, given, "keras.Model", observation_space, action_space)
    if is_module(model):
        raise UsageError(f"policy {name} returned a PyTorch module; pass that module itself, or torch:module:factory")
    if not is_keras_model(model):
        raise UsageError(f"policy {name} must return a keras.Model, got a {type(model).__name__}")
    return model


def _load(reference: str) -> Any:
    """The model in a Keras file, or the object that `module:name` refers to."""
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
