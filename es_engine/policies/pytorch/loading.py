"""Getting PyTorch, and the user's module: from a factory function, or as the object itself."""

import importlib
from collections.abc import Sequence
from typing import Any

from es_engine.errors import UsageError
from es_engine.forms import is_module
from es_engine.policies.network_names import TORCH
from es_engine.policies.spaces import Space
from es_engine.policies.user_models import call_factory, require_loadable
from es_engine.references import load_reference, search_in


def torch() -> Any:
    """The `torch` module. No extra installs it, because only the user knows which build fits the machine."""
    try:
        return importlib.import_module("torch")
    except ModuleNotFoundError as error:
        raise UsageError("this needs PyTorch, which is not installed: pip install torch") from error


def get_module(
    name: str, given: Any, folders: Sequence[str], observation_space: Space, action_space: Space, seed: int
) -> Any:
    """The module of the policy `name`. `seed` decides the weights that a factory draws.

    `given` is the module or its factory if the user passed a Python object. If it is None, the factory in `name` is
    looked for in `folders`.
    """
    with torch().random.fork_rng(devices=[]):
        torch().default_generator.manual_seed(seed)  # for a module that is built as its file is imported
        if given is None:
            require_loadable(name)
            given = search_in(folders, load_reference, name.removeprefix(TORCH))
        if is_module(given):
            return given
        torch().default_generator.manual_seed(seed)  # again, as the file may have been imported before
        module = call_factory(name, given, "torch.nn.Module", observation_space, action_space)
    if not is_module(module):
        raise UsageError(f"policy {name} must return a torch.nn.Module, got a {type(module).__name__}")
    return module
